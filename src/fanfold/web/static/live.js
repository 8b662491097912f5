// One conversation, kept current. The page decides nothing: it shows what the server last said.

import { subscribe } from "./stream.js";
import { ask, isPassing, useEffect, useMemo, useReducer } from "./ui.js";

const PAGE = 100;
const RETRY_MS = 1000;

const START = {
  known: new Map(), // Every message that the page holds, by id.
  first: Infinity, // The transcript shows those from this id,
  last: Infinity, // up to this one. It is infinite while the transcript reaches the end.
  more: false,
  commits: [],
  window: null,
  status: {},
  online: true,
  error: null,
  purges: 0,
};

const learn = (known, messages) => new Map([...known, ...messages.map((m) => [m.id, m])]);

const CHANGES = {
  set: (state, values) => ({ ...state, ...values }),
  window: (state, window) => ({ ...state, window, online: true }),
  status: (state, status) => ({ ...state, status }),
  found: (state, { messages }) => ({ ...state, known: learn(state.known, messages) }),

  earlier: (state, { messages, more }) => ({
    ...CHANGES.found(state, { messages }),
    first: messages[0]?.id ?? 0,
    more,
  }),

  later: (state, { messages, more }) => ({
    ...CHANGES.found(state, { messages }),
    last: more ? messages.at(-1).id : Infinity,
  }),

  /** Show another stretch of the log in place of this one. */
  moved: (state, [earlier, later]) => CHANGES.later(CHANGES.earlier(state, earlier), later),

  purged: (state) => ({ ...state, known: new Map(), purges: state.purges + 1 }),

  backlog(state, { commits }) {
    const older = commits.filter(({ seq }) => seq < (state.commits[0]?.seq ?? Infinity));
    return { ...state, commits: [...older, ...state.commits] };
  },

  commit(state, commit) {
    const kept = [...state.known].filter(([id]) => id <= (commit.rewound_to ?? Infinity));
    const known = learn(kept, commit.messages);
    const amend = (id, values) =>
      known.has(+id) && known.set(+id, { ...known.get(+id), ...values });
    for (const [id, importance] of Object.entries(commit.importance)) amend(id, { importance });
    for (const [id, marks] of Object.entries(commit.marks)) amend(id, marks);
    const older = state.commits.filter(({ seq }) => seq < commit.seq).slice(-PAGE);
    return { ...state, known, commits: [...older, commit] };
  },

  /** Let go of old messages, so that a page left open for days stays light. */
  forget(state, first) {
    const shown = new Set(state.window?.shown);
    const known = new Map([...state.known].filter(([id]) => id >= first || shown.has(id)));
    return { ...state, known, first, more: true };
  },
};

const THE_END = { messages: [], more: false };

function follow(api, change) {
  let unsubscribe, timer, after, stopped;

  async function start() {
    try {
      const page = await ask(`${api}/messages`);
      if (stopped) return;
      change("moved", [page, THE_END]);
      after = page.commit;
      unsubscribe = subscribe({
        address: () => `${api}/events?after=${after}`,
        onEvent,
        onFailure,
      });
    } catch (error) {
      change("set", isPassing(error) ? { online: false } : { error });
      if (isPassing(error)) timer = setTimeout(start, RETRY_MS);
    }
  }

  function onEvent(name, data) {
    if (data.action === "purge") {
      unsubscribe();
      change("purged");
      return start();
    }
    after = data.seq ?? after;
    change(name, data);
  }

  /** A stream does not tell why it failed, so a plain request finds out. */
  function onFailure() {
    change("set", { online: false });
    ask(`${api}/messages?ids=0`).catch((error) => {
      if (isPassing(error)) return;
      unsubscribe();
      change("set", { error });
    });
  }

  start();
  return () => {
    stopped = true;
    unsubscribe?.();
    clearTimeout(timer);
  };
}

export function useLive(api) {
  const [state, dispatch] = useReducer((old, [name, data]) => CHANGES[name](old, data), START);
  const change = (name, data) => dispatch([name, data]);
  const read = (query) => ask(`${api}/messages?${query}`);
  const load = (name, query) => read(query).then((data) => change(name, data));
  useEffect(() => follow(api, change), [api]);

  // The window may hold messages from far outside the transcript's stretch.
  const { window, known, first, last } = state;
  const missing = window?.shown
    .filter((id) => (id < first || id > last) && !known.has(id))
    .slice(-PAGE)
    .join();
  useEffect(() => {
    if (missing) load("found", `ids=${missing}`).catch(() => {}); // The blocks only lack previews.
  }, [missing]);

  const messages = useMemo(
    () =>
      [...known.values()].filter(({ id }) => id >= first && id <= last).sort((a, b) => a.id - b.id),
    [known, first, last],
  );

  /** Bring a message into the transcript. Says whether the conversation has it. */
  async function loadAround(id, isStillWanted) {
    if (messages.some((message) => message.id === id)) return true;
    const pages = await Promise.all([read(`before=${id}`), read(`after=${id - 1}`)]);
    const isThere = pages[1].messages[0]?.id === id;
    if (isThere && isStillWanted()) change("moved", pages);
    return isThere;
  }

  return {
    ...state,
    api,
    messages,
    loadAround,
    loadEarlier: () => load("earlier", `before=${first}`),
    loadLater: () => load("later", `after=${last}`),
    loadEnd: () => read("").then((page) => change("moved", [page, THE_END])),
    loadCommits: () => ask(`${api}/commits`).then((data) => change("backlog", data)),
    forgetBefore: (id) => change("forget", id),
  };
}

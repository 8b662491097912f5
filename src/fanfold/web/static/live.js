// One conversation, kept current. The page decides nothing: it shows what the server last said.

import { ask, useEffect, useReducer } from "./ui.js";

const PAGE = 100;
const RETRY_MS = 1000;
const PASSING = ["offline", "unavailable", "connections"]; // Failures that waiting may cure.

const START = {
  known: new Map(), // Every message that the page holds, by id.
  first: Infinity, // The transcript shows those from this id on.
  more: false,
  commits: [],
  window: null,
  status: {},
  online: true,
  error: null,
};

const learn = (known, messages) => new Map([...known, ...messages.map((m) => [m.id, m])]);

const CHANGES = {
  set: (state, values) => ({ ...state, ...values }),
  window: (state, window) => ({ ...state, window, online: true }),
  status: (state, status) => ({ ...state, status }),
  found: (state, { messages }) => ({ ...state, known: learn(state.known, messages) }),

  page: (state, { messages, more }) => ({
    ...CHANGES.found(state, { messages }),
    first: messages[0]?.id ?? 0,
    more,
  }),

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

function follow(api, change) {
  let source, timer, after, stopped;

  async function connect() {
    try {
      if (after === undefined) {
        const page = await ask(`${api}/messages`);
        change("page", page);
        after = page.commit;
      }
    } catch (error) {
      return PASSING.includes(error.rule) ? retry() : change("set", { error });
    }
    if (stopped) return;
    source = new EventSource(`${api}/events?after=${after}`);
    for (const name of ["commit", "window", "status"]) {
      source.addEventListener(name, (event) => {
        const data = JSON.parse(event.data);
        if (data.action === "purge") return startAfresh();
        after = data.seq ?? after;
        change(name, data);
      });
    }
    source.onerror = retry; // A browser gives up by itself once a gateway answers with an error.
  }

  function startAfresh() {
    source.close();
    after = undefined;
    change("set", { known: new Map() });
    connect();
  }

  function retry() {
    source?.close();
    change("set", { online: false });
    timer = setTimeout(connect, RETRY_MS * (0.5 + Math.random()));
  }

  connect();
  return () => {
    stopped = true;
    source?.close();
    clearTimeout(timer);
  };
}

export function useLive(api) {
  const [state, dispatch] = useReducer((old, [name, data]) => CHANGES[name](old, data), START);
  const change = (name, data) => dispatch([name, data]);
  const load = (name, path) => ask(api + path).then((data) => change(name, data));
  useEffect(() => follow(api, change), [api]);

  // The window may hold messages from long before the transcript's first page.
  const { window, known, first } = state;
  const missing = window?.shown
    .filter((id) => id < first && !known.has(id))
    .slice(-PAGE)
    .join();
  useEffect(() => {
    if (missing) load("found", `/messages?ids=${missing}`);
  }, [missing]);

  return {
    ...state,
    api,
    messages: [...known.values()].filter(({ id }) => id >= first).sort((a, b) => a.id - b.id),
    loadEarlier: () => load("page", `/messages?before=${first}`),
    loadCommits: () => load("backlog", "/commits"),
    forgetBefore: (id) => change("forget", id),
  };
}

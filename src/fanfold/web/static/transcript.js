// The log, a stretch at a time. The reader's place moves only when the reader moves it.

import { Markdown, Plain } from "./markdown.js";
import { Message, Speaker, placeOf } from "./message.js";
import {
  Notice,
  dayOf,
  duration,
  html,
  useLayoutEffect,
  useMemo,
  useNow,
  useRef,
  useState,
} from "./ui.js";

const MOST_KEPT = 300;
const NEAR_END = 12;
const QUIET_SECONDS = 8;

function Pending({ live, owed }) {
  const { bot = "assistant", state, writing } = live.status;
  const text = writing?.[owed.task];
  const changed = useMemo(Date.now, [text]);
  const quiet = (useNow() - changed) / 1000;
  const doing = text ? "writing to" : text === "" ? "reading, to answer" : "will answer";
  const notice = ["loading", "downloading"].includes(state) && live.known.get(owed.message)?.notice;
  return html`<article class="message reply pending" aria-busy="true">
    <header>
      <${Speaker} message=${{ role: "assistant", name: bot }} />
      <span class="when">${doing} #${owed.message}</span>
    </header>
    ${notice ? html`<${Notice} notice=${notice} />` : html`<${Markdown} text=${text ?? ""} />`}
    ${
      text !== undefined &&
      live.online &&
      quiet > QUIET_SECONDS &&
      html`<p class="notice" data-rule="quiet">The model has been quiet for ${duration(quiet)}.</p>`
    }
  </article>`;
}

function Unsent({ post, outbox, edit }) {
  const { name, text, delayed, refusal } = post;
  const state = refusal
    ? "not sent"
    : delayed
      ? "still sending; it is saved in this browser"
      : "sending";
  function takeBack() {
    edit(text);
    outbox.drop(post);
  }
  return html`<article class="message unsent" aria-busy=${!refusal}>
    <header>
      <${Speaker} message=${{ role: "user", name }} />
      <span class="when">${state}</span>
    </header>
    <${Plain} text=${text} />
    ${refusal && html`<${Notice} notice=${refusal}><button class="quiet" onClick=${takeBack}>Edit</button><//>`}
  </article>`;
}

/** The stream may bring a post before its own answer does. It is then not shown twice. */
export function unsent({ messages }, outbox, edit) {
  const first = outbox.posts.find(({ refusal }) => !refusal);
  const hasArrived = messages.some(
    ({ id, name, text }) => id > first?.after && name === first.name && text === first.text,
  );
  return outbox.posts
    .filter((post) => post !== first || !hasArrived)
    .map((post) => html`<${Unsent} key=${post.key} ...${{ post, outbox, edit }} />`);
}

function Welcome({ bot }) {
  return html`<div class="welcome">
    <h2>A chat where you can see what the model sees</h2>
    <ol>
      <li>Tell the room something worth remembering.</li>
      <li>Keep talking, or drag the budget down, until it folds into a summary.</li>
      <li>Ask <b>@${bot}</b> about it, and watch it come back.</li>
    </ol>
  </div>`;
}

const Note = ({ label, text }) =>
  html`<aside class="message note">
    <header>${label}</header>
    <${Plain} text=${text} />
  </aside>`;

/** Each result goes with its call, each day gets a heading, and notes go in by their time. */
function entries(live, actions) {
  const { messages } = live;
  const callers = new Set(messages.filter(({ calls }) => calls).map(({ id }) => id));
  const joined = Map.groupBy(messages, ({ result_of }) => callers.has(result_of) && result_of);
  const notes = [...(actions.notes ?? [])];
  function notesBefore(time) {
    const count = notes.filter(({ at }) => new Date(at) < time).length;
    return notes.splice(0, count).map((note) => html`<${Note} key=${note.at} ...${note} />`);
  }
  if (live.more && messages.length) notesBefore(new Date(messages[0].at));

  let day = new Date().toDateString();
  const listed = (joined.get(false) ?? []).flatMap((message) => {
    const { id, at } = message;
    const isNewDay = at && new Date(at).toDateString() !== day;
    if (isNewDay) day = new Date(at).toDateString();
    const place = placeOf(message, live);
    return [
      ...notesBefore(new Date(at)),
      isNewDay && html`<h3 class="day" key="day ${id}">${dayOf(at)}</h3>`,
      html`<${Message}
        key=${id}
        results=${joined.get(id)}
        ...${{ message, place, live, actions }}
      />`,
    ].filter(Boolean);
  });
  return live.last === Infinity ? [...listed, ...notesBefore(Infinity)] : listed;
}

const elementOf = (box, id) => box.querySelector(`[data-message="${id}"]`);

/** `focus` is the latest wish to be somewhere: {id} for a message, and {} for the end. */
export function Transcript({ live, actions, focus, children }) {
  const { messages, window, status } = live;
  const scroller = useRef();
  const reader = useRef({ following: true, top: 0 }).current;
  const [seen, setSeen] = useState(null); // The newest message when the reader left the end.
  const reachesEnd = live.last === Infinity;

  function keepPlace() {
    const box = scroller.current;
    const wanted = reader.wanted && box && elementOf(box, reader.wanted);
    const anchor = reader.anchor && box && elementOf(box, reader.anchor.id);
    if (wanted?.offsetParent) {
      reader.wanted = null;
      wanted.scrollIntoView({ block: wanted.offsetHeight < box.clientHeight ? "center" : "start" });
      wanted.animate({ backgroundColor: ["var(--highlight)", "transparent"] }, 2400);
    } else if (anchor && reader.anchor.first !== live.first) {
      box.scrollTop += anchor.getBoundingClientRect().top - reader.anchor.top;
      reader.anchor = null;
    } else if (reader.following) box?.scrollTo(0, box.scrollHeight);
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => reader.keepPlace());
    observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    if (!focus) return;
    Object.assign(reader, { wanted: focus.id, following: !focus.id });
    setSeen(focus.id ? (window?.newest ?? Infinity) : null);
  }, [focus]);
  useLayoutEffect(() => {
    (reader.keepPlace = keepPlace)();
    if (reader.following && messages.length > MOST_KEPT)
      live.forgetBefore(messages.at(-MOST_KEPT / 2).id);
  });

  // Only scrolling up lets go of the end. A phone's keyboard moves the end, but not the reader.
  function scrolled({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) {
    const atEnd = reachesEnd && scrollHeight - scrollTop - clientHeight < NEAR_END;
    reader.following = atEnd || (reader.following && scrollTop >= reader.top);
    reader.top = scrollTop;
    setSeen((was) => (reader.following ? null : (was ?? window?.newest ?? Infinity)));
  }

  function loadEarlier() {
    const first = scroller.current.querySelector("[data-message]");
    const { top } = first.getBoundingClientRect();
    reader.anchor = { id: first.dataset.message, top, first: live.first };
    reader.following = false;
    live.loadEarlier().catch(actions.complain);
  }

  const listed = useMemo(
    () => entries(live, actions),
    [
      messages,
      window,
      status.bot,
      window?.owed.some(({ without }) => without) && status,
      actions.notes,
      live.past,
    ],
  );
  const owed = (window?.owed ?? []).filter(
    ({ message, without }) => !without && !messages.some(({ asked }) => asked === message),
  );
  return html`<div
      class="transcript"
      ref=${scroller}
      onScroll=${scrolled}
      tabindex="0"
      role="log"
      aria-label="Messages"
    >
      ${live.more && html`<button class="quiet earlier" onClick=${loadEarlier}>Earlier messages</button>`}
      ${status.bot && !messages.length && html`<${Welcome} bot=${status.bot} />`} ${listed}
      ${
        reachesEnd
          ? [
              owed.map((task) => html`<${Pending} key=${task.task} live=${live} owed=${task} />`),
              children,
            ]
          : html`<button
              class="quiet earlier"
              onClick=${() => live.loadLater().catch(actions.complain)}
            >
              Later messages
            </button>`
      }
    </div>
    ${
      (seen !== null || !reachesEnd) &&
      html`<div class="to-end">
        <button class="quiet" onClick=${actions.goToEnd}>
          ${window?.newest > seen ? "New messages" : "Latest"} ↓
        </button>
      </div>`
    }`;
}

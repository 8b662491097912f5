// The transcript and the composer. What someone has typed is never dropped before it is stored.

import { Markdown } from "./markdown.js";
import { Alternative, Message, Speaker, placeOf } from "./message.js";
import { Notice, ask, classes, html, useLayoutEffect, useRef, useState } from "./ui.js";

const MOST_KEPT = 300;
const NEAR_END = 12;
const NAMES = ["Heron", "Wren", "Otter", "Juniper", "Alder", "Lark", "Marten", "Sorrel", "Pika"];

/** Alternatives to this reply that are still being written. */
export function pendingAlternatives({ window, status }, reply) {
  return (window?.owed ?? [])
    .filter(({ message, without }) => without && message === reply)
    .map(({ task, without }) => {
      const text = status.writing?.[task] ?? "";
      return html`<${Alternative} key=${without} without=${without} text=${text} pending />`;
    });
}

function Pending({ live, owed }) {
  const { bot = "assistant", state, writing } = live.status;
  const text = writing?.[owed.task];
  const doing = text ? "writing to" : text === "" ? "reading, to answer" : "will answer";
  const notice = state !== "ready" && live.known.get(owed.message)?.notice;
  return html`<article class="message reply pending" aria-busy="true">
    <header>
      <${Speaker} message=${{ role: "assistant", name: bot }} />
      <span class="when">${doing} #${owed.message}</span>
    </header>
    ${notice ? html`<${Notice} notice=${notice} />` : html`<${Markdown} text=${text ?? ""} />`}
  </article>`;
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

export function Transcript({ live, setPinned, openReceipt }) {
  const { messages, window, status } = live;
  const scroller = useRef();
  const following = useRef(true);
  const lastTop = useRef(0);
  const keepUp = () =>
    following.current && scroller.current.scrollTo(0, scroller.current.scrollHeight);
  useLayoutEffect(() => new ResizeObserver(keepUp).observe(scroller.current), []);
  useLayoutEffect(() => {
    keepUp();
    if (following.current && messages.length > MOST_KEPT)
      live.forgetBefore(messages.at(-MOST_KEPT / 2).id);
  });
  // Only scrolling up lets go of the end. A phone's keyboard moves the end, but not the reader.
  const scrolled = ({ target: { scrollHeight, scrollTop, clientHeight } }) => {
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END;
    following.current = atEnd || (following.current && scrollTop >= lastTop.current);
    lastTop.current = scrollTop;
  };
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
    ${live.more && html`<button class="quiet earlier" onClick=${live.loadEarlier}>Earlier messages</button>`}
    ${status.bot && !messages.length && html`<${Welcome} bot=${status.bot} />`}
    ${messages.map(
      (message) =>
        html`<${Message}
          key=${message.id}
          place=${placeOf(message, window)}
          ...${{ message, status, setPinned, openReceipt }}
        >
          ${pendingAlternatives(live, message.id)}
        <//>`,
    )}
    ${owed.map((task) => html`<${Pending} key=${`owed ${task.task}`} live=${live} owed=${task} />`)}
  </div>`;
}

function ModelState({ status: { state, model, downloaded } }) {
  const text = {
    ready: model,
    absent: "No model is connected",
    loading: `Loading ${model}`,
    downloading: `Downloading ${model}: ${Math.round(downloaded * 100)}%`,
    unreachable: `${model} cannot be reached`,
  }[state];
  return html`<span class=${classes("model-state", state)}>${text}</span>`;
}

/** `deliver` sends a text, and `footer` is given what has been typed so far. */
export function MessageBox({ placeholder, deliver, complain, footer }) {
  const [text, setText] = useState("");
  const queue = useRef(Promise.resolve()); // So that quick messages arrive in order.

  function send(event) {
    event.preventDefault();
    if (!text.trim()) return;
    setText("");
    queue.current = queue.current
      .then(() => deliver(text))
      .catch((error) => {
        if (error.id) return; // It was stored, and the refusal of its reply shows beneath it.
        setText((since) => (since ? `${text}\n${since}` : text));
        complain(error);
      });
  }

  const keyed = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event);
  return html`<form class="composer" onSubmit=${send}>
    <textarea
      aria-label="Message"
      rows="1"
      dir="auto"
      autofocus
      enterkeyhint="send"
      value=${text}
      placeholder=${placeholder}
      onInput=${({ target }) => setText(target.value)}
      onKeyDown=${keyed}
    />
    <footer>
      ${footer(text)}
      <button class="primary" disabled=${!text.trim()}>Send</button>
    </footer>
  </form>`;
}

export function Composer({ live, complain }) {
  const { bot = "bot", message_size: most } = live.status;
  const [name, setName] = useState(
    () => (localStorage.name ||= NAMES[Math.floor(Math.random() * NAMES.length)]),
  );
  const renamed = ({ target }) => setName((localStorage.name = target.value));
  const footer = (text) =>
    html`<label>
        as <input aria-label="Your name" maxlength="40" value=${name} onInput=${renamed} />
      </label>
      ${
        text.length > most * 0.9
          ? html`<span class="model-state unreachable">${text.length} of ${most} characters</span>`
          : html`<${ModelState} status=${live.status} />`
      }`;
  return html`<${MessageBox}
    placeholder="Say something, or ask @${bot}"
    deliver=${(text) => ask(`${live.api}/messages`, "POST", { name, text })}
    ...${{ complain, footer }}
  />`;
}

// One message, with its quiet marks: importance, judgment, and where it stands in the window.

import { Markdown } from "./markdown.js";
import { Notice, classes, clock, html, useId } from "./ui.js";

const LEVELS = ["filler", "chatter", "ordinary", "specific", "essential"];
const DECISIONS = {
  reply: "Replied",
  silent: "Stayed quiet",
  no_model: "Would have replied, but there is no model",
  cooldown: "Held back: it had only just spoken",
  room_tank: "Held back: no unprompted replies left",
  daily_cap: "Held back: the daily cap",
};

/** A steady colour for each name, from those that do not look like the model's green. */
function hueOf(name) {
  const hash = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 0);
  return 215 + (hash % 8) * 30;
}

export function Speaker({ message }) {
  return message.role === "assistant"
    ? html`<bdi class="speaker model">${message.name}<span class="badge">model</span></bdi>`
    : html`<bdi class="speaker" style=${{ "--hue": hueOf(message.name) }}>${message.name}</bdi>`;
}

function Dots({ importance }) {
  const label = `Importance ${importance} of 4: ${LEVELS[importance]}`;
  return html`<span class="dots" role="img" aria-label=${label} title=${label}>
    ${[1, 2, 3, 4].map((level) => html`<i class=${classes(level <= importance && "on")} />`)}
  </span>`;
}

function Judged({ judgment, bot = "model", thresholds }) {
  const id = useId();
  const odds = (name, label) =>
    html`<span>
      ${label} <b>${judgment[name].toFixed(2)}</b>
      ${thresholds && html`<small>needs ${thresholds[name].toFixed(2)}</small>`}
    </span>`;
  return html`<span
    class="judged"
    data-decision=${judgment.decision}
    tabindex="0"
    aria-describedby=${id}
  >
    → ${bot} ${judgment.addressed.toFixed(2)}
    <span class="tip" role="tooltip" id=${id}>
      ${odds("addressed", `Meant for ${bot}`)} ${odds("welcome", "Reply welcome")}
      <em>${DECISIONS[judgment.decision]}</em>
    </span>
  </span>`;
}

function PinButton({ message, pinned, setPinned }) {
  const label = `${pinned ? "Unpin" : "Pin"} message ${message.id}`;
  return html`<button
    class="pin"
    aria-label=${label}
    title=${label}
    onClick=${() => setPinned(message.id, !pinned)}
  >
    <svg viewBox="0 0 16 16" aria-hidden="true"><path d="M5.5 2h5v4.5l2 3h-9l2-3zM8 9.5V14" /></svg>
  </button>`;
}

export function Alternative({ without, text, pending }) {
  return html`<aside class=${classes("alternative", pending && "pending")}>
    <small>Without ${nameOfSegment(without)} · not in the window</small>
    <${Markdown} text=${text} />
  </aside>`;
}

function nameOfSegment(id) {
  const [, kind, number] = id.match(/^([ms])(\d+)$/) ?? [];
  if (kind) return kind === "m" ? `#${number}` : `summary ${number}`;
  return { system: "the system prompt", request: "the repeated request" }[id] ?? id;
}

/** `place` is "pinned", "next to go", "in a summary" or nothing. */
export function Message({ message, place, status = {}, setPinned, openReceipt, children }) {
  const { id, role, judgment, notice } = message;
  const isReply = role === "assistant";
  const text = message.text + (message.cut ? " […]" : "");
  return html`<article
    class=${classes("message", isReply && "reply")}
    data-message=${id}
    data-place=${place}
  >
    <header>
      <${Speaker} message=${message} />
      <span class="when">
        #${id}${message.at && html` · <time datetime=${message.at}>${clock(message.at)}</time>`}
      </span>
      ${message.asked && message.asked !== id - 1 && html`<span class="when">to #${message.asked}</span>`}
      ${place && html`<span class="place">${place}</span>`}
      <span class="marks">
        ${judgment && html`<${Judged} judgment=${judgment} ...${status} />`}
        <${Dots} importance=${message.importance} />
        ${setPinned && html`<${PinButton} pinned=${place === "pinned"} ...${{ message, setPinned }} />`}
      </span>
    </header>
    ${isReply ? html`<${Markdown} text=${text} />` : html`<p class="said" dir="auto">${text}</p>`}
    ${message.receipt && html`<a class="saw" href="?reply=${id}" onClick=${openReceipt}>What it saw</a>`}
    ${message.alternatives.map((other) => html`<${Alternative} key=${other.without} ...${other} />`)}
    ${notice && notice.rule !== "waiting" && html`<${Notice} notice=${notice} />`} ${children}
  </article>`;
}

export function placeOf({ id, role, name }, window) {
  if (!window || id > window.newest) return undefined;
  if (window.pinned.includes(id)) return "pinned";
  if (!window.shown.includes(id)) {
    return role === "tool" && name === "batch" ? "outside the window" : "in a summary";
  }
  return window.next_to_go.includes(id) ? "next to go" : undefined;
}

// One message, with its quiet marks: importance, judgment, and where it stands in the window.

import { plainClick } from "./address.js";
import { Call, Verbatim, paired } from "./calls.js";
import { Markdown, Plain } from "./markdown.js";
import { Notice, classes, clock, html, moment, useAnswer, useId, useState } from "./ui.js";

const LEVELS = ["filler", "chatter", "ordinary", "specific", "essential"];
const DECISIONS = {
  reply: "Replied",
  replying: "Replying",
  failed: "Tried to reply, but failed",
  silent: "Stayed quiet",
  overtaken: "Held back, and then the talk moved on",
  no_model: "Would have replied, but there is no model",
  cooldown: "Held back until the cooldown ends",
  room_tank: "Held back: no unprompted replies left",
  daily_cap: "Held back: the daily cap",
};
const CUT_OFF = {
  length: "This reply was cut off at the limit on its length.",
  interrupted: "This reply was interrupted.",
  content_filter: "This reply was cut off by the model's content filter.",
};

export function decisionOf({ decision, message }, window) {
  const isOwed = window?.owed.some((task) => task.message === message);
  return decision === "reply" && isOwed ? "replying" : decision;
}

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

function Judged({ judgment, live }) {
  const id = useId();
  const { bot = "model", thresholds } = live.status;
  const decision = decisionOf(judgment, live.window);
  const odds = (name, label) =>
    html`<span>
      ${label} <b>${judgment[name].toFixed(2)}</b>
      ${thresholds && html`<small>needs ${thresholds[name].toFixed(2)}</small>`}
    </span>`;
  return html`<span class="judged" data-decision=${decision} tabindex="0" aria-describedby=${id}>
    → ${bot} ${judgment.addressed.toFixed(2)}
    <span class="tip" role="tooltip" id=${id}>
      ${odds("addressed", `Meant for ${bot}`)} ${odds("welcome", "Reply welcome")}
      <em>${DECISIONS[decision]}</em>
    </span>
  </span>`;
}

function PinButton({ id, pinned, setPinned }) {
  const label = `${pinned ? "Unpin" : "Pin"} message ${id}`;
  return html`<button
    class="pin"
    aria-label=${label}
    title=${label}
    onClick=${() => setPinned(id, !pinned)}
  >
    <svg viewBox="0 0 16 16" aria-hidden="true"><path d="M5.5 2h5v4.5l2 3h-9l2-3zM8 9.5V14" /></svg>
  </button>`;
}

export function Alternative({ without, text, finish, pending }) {
  return html`<aside class=${classes("alternative", pending && "pending")}>
    <small>Without ${nameOfSegment(without)} · not in the window</small>
    <${Markdown} text=${text} />
    ${CUT_OFF[finish] && html`<p class="notice" data-rule="cut_off">${CUT_OFF[finish]}</p>`}
  </aside>`;
}

export const alternativeFailure = (notice) =>
  notice && { ...notice, message: `the last "Without this" failed: ${notice.message}` };

/** Alternatives to this reply that are still being written. */
export function pendingAlternatives({ window, status }, reply) {
  return (window?.owed ?? [])
    .filter(({ message, without }) => without && message === reply)
    .map(({ task, without }) => {
      const text = status.writing?.[task] ?? "";
      return html`<${Alternative} key=${without} without=${without} text=${text} pending />`;
    });
}

function nameOfSegment(id) {
  const [, kind, number] = id.match(/^([ms])(\d+)$/) ?? [];
  if (kind) return kind === "m" ? `#${number}` : `summary ${number}`;
  return { system: "the system prompt", request: "the repeated request" }[id] ?? id;
}

/** Servers spell thinking in several ways. What has no readable text is shown as JSON. */
function thinkingText(fields) {
  const text = (part) =>
    typeof part === "string"
      ? part
      : part?.thinking || part?.text || part?.summary || JSON.stringify(part);
  return [...new Set(Object.values(fields).flat().map(text))].join("\n\n");
}

function Attachments({ message, api }) {
  return message.attachments.map((type, number) => {
    const url = `${api}/messages/${message.id}/attachments/${number}`;
    return html`<a class="attachment" href=${url} target="_blank">
      ${type === "image" ? html`<img src=${url} alt="Image ${number + 1}" loading="lazy" />` : `Attachment: ${type}`}
    </a>`;
  });
}

function Body({ message, results, live, actions, source }) {
  const [wanted, setWanted] = useState(false);
  const { isOperator } = actions;
  const path = wanted && `${live.api}/messages/${message.id}/whole`;
  const { answer: whole, error } = useAnswer(path, live.purges);
  const { content = message.text, calls = [] } = whole ?? message;
  const loadRest = isOperator && message.cut && !whole ? () => setWanted(true) : undefined;
  const isProse = ["user", "assistant"].includes(message.role) && !source && !message.cut;
  const Prose = message.role === "assistant" ? Markdown : Plain;
  const [answers, strays] = paired(calls, results);
  const result = (found) =>
    found &&
    html`<${Message}
      key=${found.id}
      message=${found}
      place=${placeOf(found, live)}
      joined
      ...${{ live, actions }}
    />`;
  return html`
    ${
      isOperator &&
      message.has_thinking &&
      html`<details class="thinking" onToggle=${() => setWanted(true)}>
        <summary>Thinking</summary>
        <p dir="auto">${whole ? thinkingText(whole.thinking) : "…"}</p>
      </details>`
    }
    ${content && (isProse ? html`<${Prose} text=${content} />` : html`<${Verbatim} text=${content} loadRest=${loadRest} />`)}
    ${isOperator && message.attachments && html`<${Attachments} message=${message} api=${live.api} />`}
    ${calls.map((call, n) => html`<${Call} key=${n} ...${{ call, loadRest }}>${result(answers[n])}<//>`)}
    ${strays.map(result)} ${error && html`<${Notice} notice=${error} />`}
  `;
}

/**
 * `place` is what `placeOf` gives. `results` answer its calls, and
 * `joined` is true of such a result. `actions` holds what this reader may do.
 */
export function Message({ message, results = [], place, joined, live, actions }) {
  const { id, role, at, judgment, notice, asked, result_of, step } = message;
  const [source, setSource] = useState(false);
  const link = (to, label) =>
    html`<a class="when" href="?message=${to}" onClick=${plainClick(() => actions.reveal(to))}
      >${label}</a
    >`;
  const unlikely = place === "next to go" && !live.window.first_to_go.includes(id);
  const retry = notice?.can_retry && actions.retry;
  return html`<article
    class=${classes("message", role === "assistant" && "reply", joined && "result")}
    data-message=${id}
    data-place=${place}
  >
    <header>
      ${joined ? html`<span class="when">result</span>` : html`<${Speaker} message=${message} />`}
      ${link(id, `#${id}`)}
      ${at && !joined && html`<time class="when" datetime=${at} title=${moment(at)}>${clock(at)}</time>`}
      ${asked && asked !== id - 1 && link(asked, `to #${asked}`)}
      ${result_of && !joined && link(result_of, `result of #${result_of}`)}
      ${step && html`<span class="step">step ${step}</span>`}
      ${place && html`<span class=${classes("place", unlikely && "unlikely")}>${place}${unlikely && ", if a long message comes"}</span>`}
      <span class="marks">
        ${judgment && html`<${Judged} ...${{ judgment, live }} />`}
        ${
          actions.isOperator &&
          ["user", "assistant"].includes(role) &&
          (message.content ?? message.text) &&
          html`<button
            class="link source"
            aria-pressed=${source}
            onClick=${() => setSource(!source)}
          >
            Source
          </button>`
        }
        <${Dots} importance=${message.importance} />
        <${PinButton} id=${id} pinned=${live.window?.pinned.includes(id)} setPinned=${actions.setPinned} />
      </span>
    </header>
    <${Body} ...${{ message, results, live, actions, source }} />
    ${CUT_OFF[message.finish] && html`<p class="notice" data-rule="cut_off">${CUT_OFF[message.finish]}</p>`}
    ${message.receipt && html`<a class="saw" href="?reply=${id}" onClick=${plainClick(() => actions.openReceipt(id))}>What it saw</a>`}
    ${message.alternatives.map((other) => html`<${Alternative} key=${other.without} ...${other} />`)}
    ${pendingAlternatives(live, id)}
    ${message.alternative_failure && html`<${Notice} notice=${alternativeFailure(message.alternative_failure)} />`}
    ${
      notice &&
      notice.rule !== "waiting" &&
      html`<${Notice}
        notice=${notice.rule === "turn_failed" ? { ...notice, message: `a turn failed: ${notice.message}` } : notice}
      >
        ${retry && html`<button class="quiet" onClick=${() => retry(id)}>Retry</button>`}
      <//>`
    }
  </article>`;
}

/** Where a message stands in the next prompt, or in the `past` one that the timeline is at. */
export function placeOf({ id, role, name }, { window, past }) {
  if (!window || id > window.newest) return undefined;
  if (past && id >= past.reply) return id === past.reply ? "this reply" : "said later";
  const { pinned, shown, recalled = [], set_aside = [], next_to_go = [] } = past ?? window;
  if (pinned.includes(id)) return "pinned";
  if (set_aside.includes(id)) return "set aside for recall";
  if (!shown.includes(id)) {
    if (recalled.includes(id)) return "recalled";
    return role === "tool" && name === "batch" ? "outside the window" : "in a summary";
  }
  return next_to_go.includes(id) ? "next to go" : undefined;
}

// Tool calls and their results, character for character. Nothing here goes through Markdown.

import { counted, figure, html, useMemo, useState } from "./ui.js";

const LINES = 8;
const DIFF_LINES = 24;
const LINE_LENGTH = 80;
// What each family of clients calls the two sides of an edit.
const SIDES = [
  ["old_string", "new_string"],
  ["oldText", "newText"],
  ["old_text", "new_text"],
  ["old_str", "new_str"],
  ["old", "new"],
];

/** Exact text that shows only its start while it is long. `loadRest` fetches what a page omits. */
export function Verbatim({ text, loadRest, lines = LINES, render = (shown) => shown }) {
  const [open, setOpen] = useState(false);
  const start = text
    .slice(0, lines * LINE_LENGTH)
    .split("\n")
    .slice(0, lines)
    .join("\n");
  const isLong = text.length > start.length + 80;
  function toggle() {
    if (!open) loadRest?.();
    setOpen(!open);
  }
  const size = loadRest
    ? `more than ${figure(text.length)} characters`
    : `${counted(text.split("\n").length, "line")}, ${figure(text.length)} characters`;
  return html`<div class="verbatim">
    <pre tabindex=${open ? 0 : null}>${render(open || !isLong ? text : start)}</pre>
    ${isLong && html`<button class="link" aria-expanded=${open} onClick=${toggle}>${open ? "Show less" : `Show all (${size})`}</button>`}
  </div>`;
}

/** Lines that start with +, - or a space, as in a unified diff. */
export function Diff({ text }) {
  const line = (shown) =>
    html`<span class=${{ "+": "added", "-": "removed", "@": "hunk" }[shown[0]]}>${shown}</span>`;
  const render = (shown) => shown.split("\n").map(line);
  return html`<div class="diff">
    <${Verbatim} text=${text} lines=${DIFF_LINES} render=${render} />
  </div>`;
}

/** An edit replaces one stretch of a file, so the lines that it shares at each end are context. */
function diffOf(before, after) {
  const [old, now] = [before, after].map((text) => (text ? text.split("\n") : []));
  const most = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === now[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const marked = (sign, lines) => lines.map((line) => sign + line);
  return [
    ...marked(" ", old.slice(0, head)),
    ...marked("-", old.slice(head, old.length - tail)),
    ...marked("+", now.slice(head, now.length - tail)),
    ...marked(" ", old.slice(old.length - tail)),
  ].join("\n");
}

const isObject = (value) => value?.constructor === Object;
const sidesOf = (value) =>
  isObject(value) && SIDES.find((names) => names.every((name) => typeof value[name] === "string"));

function Fields({ values }) {
  const sides = sidesOf(values) || [];
  const field = ([name, value]) => {
    const areEdits = Array.isArray(value) && value.length > 0 && value.every(sidesOf);
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 1);
    return html`<dt>${name}</dt>
      <dd>
        ${areEdits ? value.map((edit) => html`<${Fields} values=${edit} />`) : html`<${Verbatim} text=${text} />`}
      </dd>`;
  };
  return html`<dl>
      ${Object.entries(values)
        .filter(([name]) => !sides.includes(name))
        .map(field)}
    </dl>
    ${sides.length > 0 && html`<${Diff} text=${diffOf(...sides.map((name) => values[name]))} />`}`;
}

function parsed(text) {
  // A number keeps its own digits, where the browser can say what they were.
  const exactly = (name, value, context) =>
    typeof value === "number" && context ? JSON.rawJSON(context.source) : value;
  try {
    const values = JSON.parse(text, exactly);
    return isObject(values) ? values : null;
  } catch {
    return null; // A model may write anything, and it is then shown as it is.
  }
}

/** `children` is its result. */
export function Call({ call, loadRest, children }) {
  const [raw, setRaw] = useState(false);
  const values = useMemo(() => parsed(call.arguments), [call.arguments]);
  return html`<section class="call" aria-label="Call of ${call.name}">
    <header>
      <b>${call.name}</b>
      ${values && html`<button class="link" aria-pressed=${raw} onClick=${() => setRaw(!raw)}>JSON</button>`}
    </header>
    ${values && !raw ? html`<${Fields} values=${values} />` : html`<${Verbatim} text=${call.arguments} loadRest=${loadRest} />`}
    ${children}
  </section>`;
}

/** By call, its result. Ids may be missing or repeated, so what is left over is paired in order. */
export function paired(calls, results) {
  const left = [...results];
  const take = (index) => (index < 0 ? undefined : left.splice(index, 1)[0]);
  const byId = calls.map(({ id }) => take(left.findIndex((result) => result.call_id === id)));
  return [byId.map((result) => result ?? left.shift()), left];
}

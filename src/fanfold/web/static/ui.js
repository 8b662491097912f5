// What every view shares. Text reaches the page only as text nodes, never as markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";
import { useEffect, useState } from "./vendor/hooks.js";

export * from "./vendor/hooks.js";
export const html = htm.bind(h);

export const classes = (...names) => names.filter(Boolean).join(" ");
export const figure = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${noun}${number === 1 ? "" : "s"}`;
export const counted = (number, noun) => `${figure(number)} ${plural(number, noun)}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const clock = (time, timeStyle = "short") =>
  new Date(time).toLocaleTimeString([], { timeStyle });

/** Ask the server. A failure is thrown as its {rule, message, lifts}, and any `id` beside it. */
export async function ask(path, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  let response, answer;
  try {
    response = await fetch(path, { method, headers, body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw { rule: "offline", message: "the server cannot be reached" };
  }
  if (!response.ok) throw { ...answer.error, id: answer.id };
  return answer;
}

/** What a route answers, asked again whenever `version` changes. The last answer stays meanwhile. */
export function useAnswer(path, version) {
  const [state, setState] = useState({});
  const [busy, setBusy] = useState(false);
  useEffect(() => {
    if (busy || (state.path === path && state.version === version)) return;
    setBusy(true);
    ask(path)
      .then((answer) => ({ answer }))
      .catch((error) => ({ error }))
      .then((outcome) => {
        setState({ ...outcome, path, version });
        setBusy(false);
      });
  }, [path, version, busy]);
  return state.path === path ? state : {};
}

export function Table({ headings, children }) {
  return html`<table>
    <thead>
      <tr>
        ${headings.map((heading) => html`<th>${heading}</th>`)}
      </tr>
    </thead>
    <tbody>
      ${children}
    </tbody>
  </table>`;
}

/** A refusal or a note, with a countdown to when it lifts. */
export function Notice({ notice }) {
  const [, tick] = useState();
  const seconds = notice.lifts ? Math.ceil((new Date(notice.lifts) - Date.now()) / 1000) : 0;
  useEffect(() => {
    if (seconds <= 0) return;
    const timer = setInterval(() => tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, [seconds > 0]);
  const when = seconds > 0 && seconds < 100 ? `in ${seconds} s` : `at ${clock(notice.lifts)}`;
  const lifts = notice.lifts ? ` ${seconds > 0 ? "Lifts" : "Lifted"} ${when}.` : "";
  return html`<p class="notice" data-rule=${notice.rule}>${sentence(notice.message)}${lifts}</p>`;
}

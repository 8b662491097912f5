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

export const dayOf = (time) => new Date(time).toLocaleDateString([], { dateStyle: "full" });
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds < 100) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800
    ? `${Math.round(seconds / 3600)} h`
    : `${Math.round(seconds / 86400)} days`;
}

const TIMEOUT_MS = 30000;
const PASSING = ["offline", "unavailable", "connections"];

/** Whether waiting may cure a failure. */
export const isPassing = (error) => PASSING.includes(error.rule);

/** Ask the server. A failure is thrown as its {rule, message, lifts}, and any `id` beside it. */
export async function ask(path, method = "GET", body = undefined, timeout = TIMEOUT_MS) {
  const headers = { "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(timeout);
  let response, answer;
  try {
    response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw { rule: "offline", message: "the server cannot be reached" };
  }
  if (response.ok) return answer;
  if (!answer.error?.rule) throw { rule: "offline", message: "a gateway refused the request" };
  if (answer.error.rule === "operator") dispatchEvent(new Event("signedout"));
  throw { ...answer.error, id: answer.id };
}

/**
 * What a route answers, asked again whenever `version` changes, one request at a time. The last
 * answer stays meanwhile, and with `keep` it does so even when the path changes.
 */
export function useAnswer(path, version, { keep = false } = {}) {
  const [state, setState] = useState({});
  const [busy, setBusy] = useState(false);
  useEffect(() => {
    if (!path || busy || (state.path === path && state.version === version)) return;
    setBusy(true);
    ask(path)
      .then((answer) => ({ answer }))
      .catch((error) => ({
        error,
        answer: isPassing(error) && state.path === path ? state.answer : undefined,
      }))
      .then((outcome) => {
        setState({ ...outcome, path, version });
        setBusy(false);
      });
  }, [path, version, busy]);
  return path && (keep || state.path === path) ? state : {};
}

/** The time, which moves on at that interval while the tab is visible. */
export function useNow(interval = 1000) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || setNow(Date.now()), interval);
    return () => clearInterval(timer);
  }, []);
  return now;
}

export function Since({ time }) {
  return duration((useNow() - new Date(time)) / 1000);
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
export function Notice({ notice, children }) {
  const [, tick] = useState();
  const seconds = notice.lifts ? Math.ceil((new Date(notice.lifts) - Date.now()) / 1000) : 0;
  useEffect(() => {
    if (seconds <= 0) return;
    const timer = setInterval(() => tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, [seconds > 0]);
  const when = seconds > 0 && seconds < 100 ? `in ${seconds} s` : `at ${clock(notice.lifts)}`;
  const lifts = notice.lifts ? ` ${seconds > 0 ? "Lifts" : "Lifted"} ${when}.` : "";
  return html`<p class="notice" data-rule=${notice.rule}>
    ${sentence(notice.message)}${lifts} ${children}
  </p>`;
}

// What prompts hold: where their room goes, and which of them showed a given text.

import { plainClick } from "./address.js";
import { Notice, counted, figure, html, useAnswer } from "./ui.js";

const TONES = { call: "assistant" };

/** `room` has a prompt's totals by kind. */
export function Where({ room, budget }) {
  const row = ({ name, tokens }) =>
    html`<span class="name" title=${name}>${name}</span>
      <span class="meter"><i style=${{ width: `${Math.min(100, (tokens / budget) * 100)}%` }} /></span>
      <span class="tokens">${figure(tokens)}</span>`;
  const kind = (total) =>
    html`<li key=${total.kind} data-kind=${total.kind} data-tone=${TONES[total.kind] ?? total.kind}>
      <div>${row(total)}</div>
      ${total.parts.map((part) => html`<div class="part">${row(part)}</div>`)}
    </li>`;
  return html`<details class="where">
    <summary>Where the room goes</summary>
    <ul>
      ${room.toSorted((a, b) => a.parts.length - b.parts.length).map(kind)}
    </ul>
  </details>`;
}

/** `choose` shows the window at a reply. */
export function Sightings({ query, live, reveal, choose }) {
  const path = `${live.api}/seen?q=${encodeURIComponent(query)}`;
  const { answer, error } = useAnswer(path, live.purges);
  const message = (id) =>
    html` <a href="?message=${id}" onClick=${plainClick(() => reveal(id))}>#${id}</a>`;
  const reply = (id) => html`<a href="?at=${id}" onClick=${plainClick(() => choose(id))}>#${id}</a>`;

  function stretch({ first, last, replies, places, messages }, index) {
    const absent = index ? "no longer in the prompt" : "not in the prompt";
    return html`<li key=${first} data-seen=${places.length > 0}>
      <b>${replies > 1 ? html`Replies ${reply(first)} to ${reply(last)}` : html`Reply ${reply(first)}`}</b
      >${" "}${places.length ? `in ${places.join("; ")}` : absent}${messages.map(message)}
    </li>`;
  }

  if (!answer) {
    return html`<section class="hits sightings" aria-label="Did it see this?">
      ${error ? html`<${Notice} notice=${error} />` : html`<h2>Reading every prompt…</h2>`}
    </section>`;
  }
  const total = (stretches) => stretches.reduce((sum, { replies }) => sum + replies, 0);
  const held = total(answer.stretches.filter(({ places }) => places.length));
  const logged = answer.logged_in;
  return html`<section class="hits sightings" aria-label="Did it see this?">
    <h2>
      It was in ${figure(held)} of ${counted(total(answer.stretches), "prompt")}.${" "}
      ${logged.length ? html`The log has it in${logged.map(message)}.` : "No message in the log has it."}
    </h2>
    <ol>
      ${held > 0 && answer.stretches.map(stretch)}
    </ol>
  </section>`;
}

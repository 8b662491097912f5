// A prompt's segments: what to call each, and their exact text.

import { counted, figure, html } from "./ui.js";

const TITLES = {
  system: "System prompt",
  tools: "Tools",
  summary: "Summary",
  record: "Work record",
  recall: "Recall",
  directive: "Directives",
  batch: "Batch",
  gauge: "Gauge",
  state: "State",
  repair: "Added by fanfold",
};

const numbered = (ids) => ids.map((id) => `#${id}`).join(" ");

/** The colour family: a message takes its speaker's role. */
export const toneOf = ({ kind, role }) => (kind === "message" ? role : kind);

/** A short title and a line of detail. */
export function describe({ id, kind, role, sources, covers, author, preview, label }, known) {
  if (kind === "message" || kind === "pin") {
    const message = known.get(sources[0]);
    const title = `${kind === "pin" ? "Pinned " : ""}${numbered(sources)} ${message?.name ?? role}`;
    if (label) return [`${numbered(sources)} ${role === "tool" ? "result" : "call"}`, label];
    return [title, preview ?? message?.text.slice(0, 400) ?? ""];
  }
  if (kind === "summary" && author === "record") return [TITLES.record, "standing context"];
  if (kind === "summary") {
    const title = author ? `Note by the ${author === "user" ? "user" : "model"}` : TITLES.summary;
    return [
      title,
      covers ? `${author ? "for" : "of"} ${counted(covers, "message")}` : (preview ?? ""),
    ];
  }
  if (["state", "gauge", "record"].includes(kind)) return [TITLES[kind], preview ?? ""];
  if (id === "request") return ["The request, said again", numbered(sources)];
  return [TITLES[kind] ?? kind, sources.length ? `from ${numbered(sources)}` : ""];
}

export function Exact({ segment, known, children }) {
  const fields = Object.keys(segment.fields).length ? JSON.stringify(segment.fields, null, 1) : "";
  return html`<section class="exact" data-tone=${toneOf(segment)} data-segment=${segment.id}>
    <header>
      <b><bdi>${describe(segment, known)[0]}</bdi></b>
      <span>${segment.label ?? segment.role} · ${figure(segment.tokens)} tokens</span>
      ${segment.since && html`<span class="place">since ${segment.since}</span>`} ${children}
    </header>
    <pre>${segment.text}</pre>
    ${segment.attachments.map((type) => html`<p class="when">With an attachment: ${type}</p>`)}
    ${fields && html`<pre>${fields}</pre>`}
  </section>`;
}

// The operator's tools for one conversation: its title, search, and its directives.

import { pathOf, plainClick, useRemembered } from "./address.js";
import { Sightings } from "./contents.js";
import {
  Notice,
  Since,
  ask,
  counted,
  html,
  useAnswer,
  useLayoutEffect,
  useRef,
  useState,
} from "./ui.js";

const STATES = { unanswered: "awaiting reply", limited: "at a limit", asking: "needs approval" };

/** A User-Agent's product, without its version and platform. */
export const clientOf = ({ client }) => client.split(/[/(]/)[0].trim();

export const State = ({ state }) =>
  html`<span class="state" data-state=${state}>${STATES[state] ?? state}</span>`;

/** `children` show the title while it is not being edited. */
export function Title({ about, renamed, children }) {
  const [editing, setEditing] = useState(false);
  const [error, setError] = useState(null);
  const field = useRef();
  useLayoutEffect(() => {
    if (editing) Object.assign(field.current, { value: about.title }).select();
  }, [editing]);

  async function save(event) {
    event.preventDefault();
    try {
      await ask(`/api${pathOf("conversations", about.name)}/title`, "PUT", {
        title: field.current.value,
      });
      setEditing(false);
      setError(null);
      renamed?.();
    } catch (refused) {
      setError(refused);
    }
  }

  if (!editing) {
    return html`<div class="title">
      ${children}
      <button class="link" onClick=${() => setEditing(true)}>Rename</button>
    </div>`;
  }
  return html`<form
    class="title"
    onSubmit=${save}
    onKeyDown=${({ key }) => key === "Escape" && setEditing(false)}
  >
    <input ref=${field} aria-label="Title" maxlength="200" />
    <button class="quiet">Save</button>
    ${error && html`<${Notice} notice=${error} />`}
  </form>`;
}

function marked(text, query) {
  const words = query.split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pieces = text.split(new RegExp(`(${words.join("|")})`, "i"));
  return pieces.map((piece, index) => (index % 2 ? html`<mark>${piece}</mark>` : piece));
}

/** With `reveal`, the hits are in this page's own conversation. */
export function Hits({ path, query, version, reveal }) {
  const { answer, error } = useAnswer(path, version);
  const hit = ({ id, name, snippet, conversation, title }) =>
    html`<li key="${conversation} ${id}">
      <a
        href="${conversation ? pathOf("conversations", conversation) : ""}?message=${id}"
        onClick=${reveal && plainClick(() => reveal(id))}
      >
        <small>${title && html`<b dir="auto">${title}</b> `}#${id} <bdi>${name}</bdi></small>
        <span dir="auto">${marked(snippet, query)}</span>
      </a>
    </li>`;
  return html`<section class="hits" aria-label="Search results">
    ${error ? html`<${Notice} notice=${error} />` : html`<h2>${answer ? `${counted(answer.hits.length, "result")}, best first` : "Searching…"}</h2>`}
    <ol>
      ${answer?.hits.map(hit)}
    </ol>
  </section>`;
}

export function Toolbar({ about, live, reveal, choose }) {
  const [query, setQuery] = useRemembered("query");
  const [seen, setSeen] = useRemembered("seen");
  function submit(event) {
    event.preventDefault();
    const typed = event.target.elements.query.value.trim();
    const [, number] = typed.match(/^#(\d{1,9})$/) ?? [];
    const asksIfSeen = event.submitter?.name === "seen";
    setQuery(number || asksIfSeen ? "" : typed);
    setSeen(asksIfSeen ? typed : "");
    if (number && !asksIfSeen) reveal(+number);
  }
  function clear() {
    setQuery("");
    setSeen("");
  }
  const field = useRef();
  useLayoutEffect(() => void (field.current.value = query || seen), []);
  const path = `${live.api}/search?q=${encodeURIComponent(query)}`;
  return html`<div class="toolbar">
      ${
        about &&
        html`<div class="about">
          <${Title} about=${about}><h1 dir="auto">${about.title}</h1><//>
          <small>
            ${about.kind !== "agent" && about.state !== "idle" && html`<${State} state=${about.state} />`}
            ${[about.kind, clientOf(about), about.folder, about.name].filter(Boolean).join(" · ")}
          </small>
        </div>`
      }
      <form role="search" onSubmit=${submit}>
        <input
          ref=${field}
          name="query"
          type="search"
          aria-label="Search"
          placeholder="Search, or #12 to jump"
          onInput=${({ target }) => target.value || clear()}
        />
        <button hidden>Search</button>
        <button class="quiet" name="seen">Did it see this?</button>
      </form>
    </div>
    ${query && html`<${Hits} version=${live.purges} ...${{ path, query, reveal }} />`}
    ${seen && html`<${Sightings} query=${seen} ...${{ live, reveal, choose }} />`}`;
}

/** At the end of a proxied chat whose last request has neither a reply nor a failure. */
export function Unanswered({ since }) {
  return html`<article class="message reply pending" aria-busy="true">
    <div class="markdown">
      <p>No reply yet, after <${Since} time=${since} /></p>
    </div>
  </article>`;
}

export function Directives({ live, actions }) {
  const { answer } = useAnswer(`${live.api}/directives`, live.window.commit);
  if (!answer?.directives.length) return null;
  const item = ({ id, text, shown, doubtful }) =>
    html`<li key=${id}>
      <a href="?message=${id}" onClick=${plainClick(() => actions.reveal(id))}>#${id}</a>
      <span dir="auto"
        >${text} ${doubtful && html`<small>(may have been for one moment)</small>`}
        ${!shown && html`<small>(no room in the prompt)</small>`}</span
      >
      <button
        class="quiet"
        aria-label="Remove directive ${id}"
        onClick=${() => actions.act(`/directives/${id}`, "DELETE")}
      >
        Remove
      </button>
    </li>`;
  return html`<details class="directives">
    <summary>${counted(answer.directives.length, "directive")} in force</summary>
    <ul>
      ${answer.directives.map(item)}
    </ul>
  </details>`;
}

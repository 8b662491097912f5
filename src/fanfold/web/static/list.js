// The console's first page: every conversation, filtered as you type, and a search of them all.

import { pathOf, useRemembered } from "./address.js";
import { Header } from "./frame.js";
import { Hits, State, Title, clientOf } from "./toolbar.js";
import { Notice, Table, counted, figure, html, moment, useAnswer, useNow, useState } from "./ui.js";

const POLL_MS = 2000;
const ROWS_AT_ONCE = 200;
const HEADINGS = ["Conversation", "Kind", "Client", "State", "Messages", "Window", "Last change"];

function Row({ row, refresh }) {
  const { name, title, kind, client, client_id, messages, tokens, budget, updated } = row;
  return html`<tr data-conversation=${name} class=${row.parent && "subagent"}>
    <th>
      <${Title} about=${row} renamed=${refresh}>
        <a href=${pathOf("conversations", name)} dir="auto">${title}</a>
      <//>
      <small
        >${[name !== title && name, row.folder, client_id !== title && client_id].filter(Boolean).join(" · ")}</small
      >
    </th>
    <td>${row.parent ? "subagent" : kind}</td>
    <td title=${client}>${clientOf(row)}</td>
    <td><${State} state=${row.state} /></td>
    <td class="number" data-unit="messages">${figure(messages)}</td>
    <td class="number" data-unit="tokens">${figure(tokens)} of ${figure(budget)}</td>
    <td>${moment(updated)}</td>
  </tr>`;
}

export function Conversations() {
  const [edits, setEdits] = useState(0);
  const { answer, error } = useAnswer("/api/conversations", useNow(POLL_MS) + edits);
  const [query, setQuery] = useRemembered("all");
  const [words, setWords] = useState(query);
  const [kind, setKind] = useState("");
  const [most, setMost] = useState(ROWS_AT_ONCE);

  const all = answer?.conversations ?? [];
  const wanted = words.toLowerCase().split(/\s+/);
  const matches = (row) => {
    const text = [row.title, row.name, row.kind, row.client, row.client_id, row.folder, row.state].join(" ");
    return (
      (!kind || row.kind === kind) && wanted.every((word) => text.toLowerCase().includes(word))
    );
  };
  const families = [...Map.groupBy(all, (row) => row.parent ?? row.name).values()];
  const latest = (family) => Math.max(...family.map((row) => new Date(row.updated)));
  const rows = families
    .sort((a, b) => latest(b) - latest(a))
    .flat()
    .filter(matches);

  function search(event) {
    event.preventDefault();
    setQuery(words.trim());
  }
  function typed({ target }) {
    setWords(target.value);
    if (query) setQuery("");
  }

  return html`<${Header} isConsole />
    <main class="plain list">
      <h1>Conversations <small>${answer && figure(all.length)}</small></h1>
      <form class="filters" role="search" onSubmit=${search}>
        <input
          type="search"
          aria-label="Filter or search"
          placeholder="Filter, or press Enter to search every message"
          value=${words}
          onInput=${typed}
        />
        <select aria-label="Kind" onChange=${({ target }) => setKind(target.value)}>
          <option value="">All kinds</option>
          ${[...new Set(all.map((row) => row.kind))].sort().map((name) => html`<option key=${name}>${name}</option>`)}
        </select>
      </form>
      ${error && html`<${Notice} notice=${error} />`}
      ${query && html`<${Hits} path="/api/search?q=${encodeURIComponent(query)}" query=${query} />`}
      ${
        rows.length > 0 &&
        html`<${Table} headings=${HEADINGS}>
          ${rows.slice(0, most).map((row) => html`<${Row} key=${row.name} row=${row} refresh=${() => setEdits(edits + 1)} />`)}
        <//>`
      }
      ${answer && !rows.length && !query && html`<p>No conversation matches. Press Enter to search their messages.</p>`}
      ${
        rows.length > most &&
        html`<button class="quiet earlier" onClick=${() => setMost(most + ROWS_AT_ONCE)}>
          ${counted(rows.length - most, "older conversation")}
        </button>`
      }
    </main>`;
}

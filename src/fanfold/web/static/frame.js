// What is around every page: the header, and the operator's pages.

import { Notice, Table, ask, figure, html, useAnswer, useState } from "./ui.js";

export const pathOf = (kind, name) => `/${kind}/${encodeURIComponent(name)}`;

export function Header({ room, title, children }) {
  const { answer: { rooms = [], operator } = {} } = useAnswer("/api/rooms");
  const link = (href, label, here) =>
    html`<a href=${href} aria-current=${here ? "page" : null}>${label}</a>`;
  return html`<header class="top">
    <a class="brand" href="/"><img src="/static/icon.svg" alt="" />fanfold</a>
    <nav aria-label="Rooms">
      ${rooms.map((name) => link(pathOf("rooms", name), name, name === room))}
      ${operator && link("/conversations", "conversations", !room && !title)}
      ${title && link(location.pathname, title, true)}
    </nav>
    ${children}
  </header>`;
}

function SignIn() {
  const [error, setError] = useState(null);
  function submit(event) {
    event.preventDefault();
    const token = event.target.elements.token.value.trim();
    ask("/api/operator", "POST", { token }).then(() => location.reload(), setError);
  }
  return html`<form class="sign-in" onSubmit=${submit}>
    <h1>For the operator</h1>
    <p>Open the link that <code>fanfold serve</code> printed, or enter the token from it.</p>
    <input name="token" type="password" aria-label="Token" required />
    <button class="primary">Sign in</button>
    ${error && html`<${Notice} notice=${error} />`}
  </form>`;
}

export function Failure({ error }) {
  return html`<main class="plain">
    ${error.rule === "operator" ? html`<${SignIn} />` : html`<${Notice} notice=${error} />`}
  </main>`;
}

export function Conversations() {
  const { answer, error } = useAnswer("/api/conversations");
  const latestFirst = answer?.conversations.toSorted(
    (a, b) => new Date(b.updated) - new Date(a.updated),
  );
  const row = ({ name, messages, folds, tokens, budget, updated }) =>
    html`<tr key=${name}>
      <th><a href=${pathOf("conversations", name)}>${name}</a></th>
      <td>${figure(messages)}</td>
      <td>${figure(folds)}</td>
      <td>${figure(tokens)} of ${figure(budget)}</td>
      <td>${new Date(updated).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}</td>
    </tr>`;
  const headings = ["Name", "Messages", "Folds", "Tokens", "Last change"];
  return html`<${Header} /> ${error && html`<${Failure} error=${error} />`}
    ${
      answer &&
      html`<main class="plain">
        <h1>All conversations</h1>
        <${Table} headings=${headings}>${latestFirst.map(row)}<//>
      </main>`
    }`;
}

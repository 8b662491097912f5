// What is around every page: the header, signing in and out, and failures.

import { pathOf } from "./address.js";
import { Notice, ask, html, useAnswer, useLayoutEffect, useState } from "./ui.js";

const SIGNED_OUT = "signed-out"; // In storage, so that the other tabs hear of it.

async function signOut() {
  await ask("/api/operator", "DELETE");
  localStorage.setItem(SIGNED_OUT, Date.now());
  location.reload();
}

export function Header({ room, isConsole, children }) {
  const { answer: { rooms = [], operator } = {} } = useAnswer("/api/rooms");
  const [error, setError] = useState(null);
  const link = (href, label, here) =>
    html`<a href=${href} aria-current=${here ? "page" : null}>${label}</a>`;
  return html`<header class="top">
    <a class="brand" href="/"><img src="/static/icon.svg" alt="" />fanfold</a>
    <nav aria-label="Rooms">
      ${rooms.map((name) => link(pathOf("rooms", name), name, name === room))}
      ${operator && link("/conversations", "console", isConsole)}
    </nav>
    ${children}
    ${operator && isConsole && html`<button class="quiet" onClick=${() => signOut().catch(setError)}>Sign out</button>`}
    ${error && html`<${Notice} notice=${error} />`}
  </header>`;
}

export function SignIn() {
  const [error, setError] = useState(null);
  function submit(event) {
    event.preventDefault();
    const token = event.target.elements.token.value.trim();
    ask("/api/operator", "POST", { token }).then(() => location.reload(), setError);
  }
  return html`<${Header} />
    <main class="plain">
      <form class="sign-in" onSubmit=${submit}>
        <h1>Sign in to the console</h1>
        <p>Open the link that fanfold printed when it started, or enter the token from it.
          <code>fanfold serve --model none</code> prints a link with the same token.</p>
        <input name="token" type="password" aria-label="Token" required autofocus />
        <button class="primary">Sign in</button>
        ${error && html`<${Notice} notice=${error} />`}
      </form>
    </main>`;
}

/** Takes its children off the page as soon as the server or another tab ends the sign-in. */
export function SignedIn({ children }) {
  const [lapsed, setLapsed] = useState(false);
  useLayoutEffect(() => {
    addEventListener("signedout", () => setLapsed(true));
    addEventListener("storage", ({ key }) => key === SIGNED_OUT && setLapsed(true));
  }, []);
  return lapsed ? html`<${SignIn} />` : children;
}

export const Failure = ({ error }) =>
  html`<main class="plain"><${Notice} notice=${error} /></main>`;

// Where people type. A draft survives a reload, and is cleared only once it is safe elsewhere.

import { classes, html, useState } from "./ui.js";

const NAMES = ["Heron", "Wren", "Otter", "Juniper", "Alder", "Lark", "Marten", "Sorrel", "Pika"];

export function useDraft(api) {
  const name = `draft:${api}`;
  const [text, setText] = useState(() => sessionStorage.getItem(name) ?? "");
  const read = () => sessionStorage.getItem(name) ?? "";
  function set(typed) {
    sessionStorage.setItem(name, typed);
    setText(typed);
  }
  return { text, read, set, restore: (back) => set([back, read()].filter(Boolean).join("\n")) };
}

/** `deliver` takes the text. If it gives a promise, the text stays until that is kept. */
export function MessageBox({ draft, placeholder, deliver, complain, children }) {
  const [busy, setBusy] = useState(false);

  async function send(event) {
    event.preventDefault();
    const text = draft.read();
    if (busy || !text.trim()) return;
    try {
      const promise = deliver(text);
      if (promise) {
        setBusy(true);
        await promise;
      }
      if (draft.read().startsWith(text)) draft.set(draft.read().slice(text.length));
    } catch (error) {
      complain(error);
    }
    setBusy(false);
  }

  // A phone's keyboard has no Shift-Enter, so there Enter breaks the line and the button sends.
  const isPhone = matchMedia("(pointer: coarse)").matches;
  const keyed = (event) =>
    event.key === "Enter" && !(isPhone || event.shiftKey || event.isComposing) && send(event);
  return html`<form class="composer" onSubmit=${send}>
    <textarea
      aria-label="Message"
      rows="1"
      dir="auto"
      autofocus
      enterkeyhint=${isPhone ? "enter" : "send"}
      value=${draft.text}
      placeholder=${placeholder}
      onInput=${({ target }) => draft.set(target.value)}
      onKeyDown=${keyed}
    />
    <footer>
      ${children}
      <button class="primary" disabled=${busy || !draft.text.trim()}>
        ${busy ? "Sending" : "Send"}
      </button>
    </footer>
  </form>`;
}

function ModelState({ status: { state, model, downloaded } }) {
  const text = {
    ready: model,
    absent: "No model is connected",
    loading: `Loading ${model}`,
    downloading: `Downloading ${model}: ${Math.round(downloaded * 100)}%`,
    unreachable: `${model} cannot be reached`,
    failing: `${model} failed on its last reply`,
  }[state];
  return html`<span class=${classes("model-state", state)}>${text}</span>`;
}

export function Composer({ live, draft, outbox, actions }) {
  const { bot = "bot", message_size: most } = live.status;
  const [name, setName] = useState(
    () => (localStorage.name ||= NAMES[Math.floor(Math.random() * NAMES.length)]),
  );
  const length = [...draft.text].length;

  function deliver(text) {
    if ([...text].length > most) {
      throw {
        rule: "invalid",
        message: `a message may have ${most.toLocaleString("en")} characters`,
      };
    }
    outbox.add(name, text, live.window?.newest);
    actions.goToEnd();
  }

  return html`<${MessageBox}
    placeholder="Say something, or ask @${bot}"
    complain=${actions.complain}
    ...${{ draft, deliver }}
  >
    <label>
      as${" "}<input
        aria-label="Your name"
        maxlength="40"
        value=${name}
        onInput=${({ target }) => setName((localStorage.name = target.value))}
      />
    </label>
    ${
      length > most * 0.9
        ? html`<span class="model-state">${length} of ${most} characters</span>`
        : html`<${ModelState} status=${live.status} />`
    }
  <//>`;
}

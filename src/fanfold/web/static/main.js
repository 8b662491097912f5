// A room, or any other conversation, beside its window. A room can be changed from here, and an agent
// can be steered.

import { AgentPanel } from "./agent.js";
import { Conversations, Failure, Header, pathOf } from "./frame.js";
import { Inspector } from "./inspector.js";
import { useLive } from "./live.js";
import { Composer, Transcript } from "./room.js";
import { ReceiptSheet, SummarySheet } from "./sheets.js";
import { Notice, ask, figure, html, plural, useEffect, useState } from "./ui.js";
import { render } from "./vendor/preact.js";
import { WindowPanel } from "./window.js";

const COMPLAINT_MS = 8000;

function Counts({ window: { counts, tokens, budget, estimated } }) {
  const count = (name, label) =>
    html`<li data-count=${name}><b>${figure(counts[name])}</b> ${label}</li>`;
  return html`<ul class="counts">
    ${count("messages", plural(counts.messages, "message"))}
    ${count("folds", plural(counts.folds, "fold"))} ${count("judged", "judged")}
    <li
      data-count="tokens"
      title=${estimated ? "Estimated, for want of the model's tokenizer" : null}
    >
      <b>${estimated && "≈ "}${figure(tokens)}</b> of ${figure(budget)} tokens
    </li>
  </ul>`;
}

/** The open receipt lives in the address, so that it can be shared and Back closes it. */
function useReceipt() {
  const read = () => +new URLSearchParams(location.search).get("reply") || null;
  const [reply, setReply] = useState(read);
  useEffect(() => addEventListener("popstate", () => setReply(read())), []);
  function go(address) {
    history.pushState(null, "", address);
    setReply(read());
  }
  function open(event) {
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    go(event.currentTarget.href);
  }
  return [reply, open, () => go(location.pathname)];
}

function useInspector() {
  const [open, setOpen] = useState(false);
  const toggle = () => setOpen((was) => !was);
  useEffect(() => {
    addEventListener("keydown", (event) => {
      const typing =
        event.target.matches("textarea, input:not([type=range])") && event.target.value;
      if (event.key === "Escape") setOpen(false);
      if (event.key !== "\\" || typing) return;
      event.preventDefault();
      toggle();
    });
  }, []);
  return [open, toggle];
}

function useComplaint() {
  const [complaint, complain] = useState(null);
  useEffect(() => {
    const timer = setTimeout(() => complain(null), COMPLAINT_MS);
    return () => clearTimeout(timer);
  }, [complaint]);
  return [complaint, complain];
}

function Conversation({ kind, name }) {
  const isRoom = kind === "rooms";
  const live = useLive(`/api${pathOf(kind, name)}`);
  const [reply, openReceipt, closeReceipt] = useReceipt();
  const [inspecting, toggleInspector] = useInspector();
  const [complaint, complain] = useComplaint();
  const [summary, openSummary] = useState(null);
  const [side, setSide] = useState("room"); // A narrow screen shows one at a time.

  async function act(path, method, body) {
    try {
      await ask(live.api + path, method, body);
      complain(null);
      return true;
    } catch (error) {
      complain(error);
      return false;
    }
  }
  const setBudget = (tokens) => act("/budget", "PUT", { tokens });
  const setPinned = isRoom && ((id, pinned) => act(`/pins/${id}`, pinned ? "PUT" : "DELETE"));

  function reveal(id) {
    const element = document.querySelector(`.transcript [data-message="${id}"]`);
    if (!element) return false;
    setSide("room");
    requestAnimationFrame(() => {
      element.scrollIntoView({ block: "center" });
      element.animate({ backgroundColor: ["var(--highlight)", "transparent"] }, 1600);
    });
    return true;
  }

  const tab = (value, label) =>
    html`<button aria-pressed=${side === value} onClick=${() => setSide(value)}>${label}</button>`;
  const alert = live.online
    ? complaint
    : { rule: "offline", message: "the connection is lost; trying again" };
  const header = html`<${Header} room=${isRoom && name} title=${!isRoom && name}>
    ${
      live.window &&
      html`<${Counts} window=${live.window} />
        <button class="quiet inspect" aria-pressed=${inspecting} onClick=${toggleInspector}>
          Inspector <kbd>\\</kbd>
        </button>`
    }
  <//>`;
  if (live.error) return html`${header}<${Failure} error=${live.error} />`;
  return html`${header}
    <div class="sides">
      ${tab("room", isRoom ? "Room" : "Log")}${tab("window", "Window")}
    </div>
    <main data-side=${side}>
      <section class="room" aria-label=${name}>
        <${Transcript} ...${{ live, setPinned, openReceipt }} />
        ${isRoom && html`<${Composer} live=${live} complain=${complain} />`}
        ${!isRoom && html`<${AgentPanel} name=${name} complain=${complain} />`}
      </section>
      <${WindowPanel} ...${{ live, setBudget, openSummary, reveal }} />
    </main>
    ${inspecting && html`<${Inspector} live=${live} />`}
    <div class="toast" role="alert">
      ${alert && !summary && html`<${Notice} notice=${alert} />`}
    </div>
    ${summary && html`<${SummarySheet} id=${summary} close=${() => openSummary(null)} ...${{ live, complaint, setPinned, openReceipt }} />`}
    ${reply && html`<${ReceiptSheet} key=${reply} id=${reply} live=${live} close=${closeReceipt} />`}`;
}

const [, first, ...rest] = location.pathname.split("/");
const kind = first || "rooms";
const name = first ? decodeURIComponent(rest.join("/")) : "lobby";
document.title = `${name || "All conversations"} · fanfold`;
render(
  name ? html`<${Conversation} kind=${kind} name=${name} />` : html`<${Conversations} />`,
  document.body,
);

// A conversation beside its window: as a room for visitors, or in the console for the operator.

import { pathOf, useAddress } from "./address.js";
import { AgentControls, Queued, Work, useAgent } from "./agent.js";
import { Composer, useDraft } from "./composer.js";
import { Failure, Header, SignIn, SignedIn } from "./frame.js";
import { Inspector } from "./inspector.js";
import { Conversations } from "./list.js";
import { useLive } from "./live.js";
import { useOutbox } from "./outbox.js";
import { ReceiptSheet, SummarySheet } from "./sheets.js";
import { PastWindow, Timeline } from "./timeline.js";
import { Directives, Toolbar, Unanswered } from "./toolbar.js";
import { Transcript, unsent } from "./transcript.js";
import { Notice, ask, figure, html, plural, useAnswer, useEffect, useRef, useState } from "./ui.js";
import { render } from "./vendor/preact.js";
import { WindowPanel } from "./window.js";

const COMPLAINT_MS = 8000;
const OFFLINE = { rule: "offline", message: "the connection is lost; trying again" };

function Counts({ window: { counts, tokens, budget, estimated }, isRoom }) {
  const count = (name, label) =>
    html`<li data-count=${name}><b>${figure(counts[name])}</b> ${label}</li>`;
  return html`<ul class="counts">
    ${count("messages", plural(counts.messages, "message"))}
    ${count("folds", plural(counts.folds, "fold"))} ${isRoom && count("judged", "judged")}
    <li
      data-count="tokens"
      title="The next prompt, with recall${estimated ? ". Estimated, without the model's tokenizer" : ""}"
    >
      <b>${estimated && "≈ "}${figure(tokens)}</b> of ${figure(budget)} tokens
    </li>
  </ul>`;
}

function useInspector() {
  const [open, setOpen] = useState(false);
  const toggle = () => setOpen((was) => !was);
  useEffect(() => {
    addEventListener("keydown", ({ key, target }) => {
      if (key === "Escape") setOpen(false);
      if (key === "\\" && !target.matches("textarea, input:not([type=range])")) toggle();
    });
  }, []);
  return [open, toggle];
}

/** What a room and the console share: the live data, what is open, and what a reader can do. */
function usePage(kind, name) {
  const live = useLive(`/api${pathOf(kind, name)}`);
  const address = useAddress();
  const [complaint, complain] = useState(null);
  const [side, setSide] = useState("log"); // A narrow screen shows one at a time.
  const [focus, setFocus] = useState(null);
  const latest = useRef(); // Messages are not drawn again for every change, so they may ask late.
  latest.current = live;

  useEffect(() => {
    const timer = setTimeout(() => complain(null), COMPLAINT_MS);
    return () => clearTimeout(timer);
  }, [complaint]);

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

  async function reveal(id, { stay = false } = {}) {
    const wish = (latest.wish = {});
    try {
      const isThere = await latest.current.loadAround(id, () => latest.wish === wish);
      if (latest.wish !== wish) return;
      if (!isThere)
        return complain({ rule: "not_found", message: `there is no message ${id} here` });
      if (!stay) address.showMessage(id);
      if (!stay) setSide("log");
      setFocus({ id });
    } catch (error) {
      complain(error);
    }
  }

  async function goToEnd() {
    latest.wish = null;
    if (latest.current.last !== Infinity) await latest.current.loadEnd().catch(complain);
    address.set({ message: 0 });
    setFocus({});
  }

  const isLoaded = live.first !== Infinity;
  useEffect(() => {
    if (isLoaded && address.message) reveal(address.message, { stay: true });
  }, [isLoaded]);

  const actions = {
    isOperator: kind === "conversations",
    act,
    complain,
    reveal,
    goToEnd,
    setBudget: (tokens) => act("/budget", "PUT", { tokens }),
    setPinned: (id, pinned) => act(`/pins/${id}`, pinned ? "PUT" : "DELETE"),
    retry: kind === "rooms" && ((id) => act(`/messages/${id}/retry`, "POST")),
    openReceipt: (id) => address.open("reply", id),
    openSummary: (id) => address.open("summary", id),
  };
  return { name, live, address, complaint, side, setSide, focus, actions };
}

/** `sides` names the panels that a narrow screen chooses between. */
function Page({ page, sides, above, below, children }) {
  const { name, live, address, complaint, actions } = page;
  const [inspecting, toggleInspector] = useInspector();
  const isRoom = !actions.isOperator;
  const header = html`<${Header} room=${isRoom && name} isConsole=${!isRoom}>
    ${
      live.window &&
      !live.error &&
      html`<${Counts} window=${live.window} isRoom=${isRoom} />
        <button class="quiet inspect" aria-pressed=${inspecting} onClick=${toggleInspector}>
          Inspector <kbd>\\</kbd>
        </button>`
    }
  <//>`;
  if (live.error) return html`${header}<${Failure} error=${live.error} />`;

  const tab = ([side, label]) =>
    html`<button
      aria-pressed=${page.side === side}
      data-tab=${side}
      onClick=${() => page.setSide(side)}
    >
      ${label}
    </button>`;
  const alert = live.online ? complaint : OFFLINE;
  const { summary, reply } = address;
  return html`${header} ${above}
    <div class="sides">${Object.entries(sides).map(tab)}</div>
    <main data-side=${page.side}>${children}</main>
    ${below} ${inspecting && html`<${Inspector} live=${live} complain=${actions.complain} />`}
    <div class="toast" role="alert">
      ${alert && !summary && html`<${Notice} notice=${alert} />`}
    </div>
    ${summary > 0 && html`<${SummarySheet} key=${summary} id=${summary} close=${() => address.close("summary")} complaint=${alert} ...${{ live, actions }} />`}
    ${reply > 0 && html`<${ReceiptSheet} key=${reply} id=${reply} live=${live} canResend=${isRoom} close=${() => address.close("reply")} />`}`;
}

function Room({ name }) {
  const page = usePage("rooms", name);
  const { live, actions, focus } = page;
  const [draft, outbox] = [useDraft(live.api), useOutbox(live.api)];
  return html`<${Page} page=${page} sides=${{ log: "Room", window: "Window" }}>
    <section class="room" aria-label=${name}>
      <${Transcript} ...${{ live, actions, focus }}>${unsent(live, outbox, draft.restore)}<//>
      <${Composer} ...${{ live, draft, outbox, actions }} />
    </section>
    <${WindowPanel} live=${live} ...${actions} />
  <//>`;
}

function Console({ name }) {
  const page = usePage("conversations", name);
  const { live, address, focus } = page;
  const { answer: about } = useAnswer(live.window && `${live.api}/about`, live.window?.commit);
  const agent = useAgent(about?.kind === "agent" && name, live.window?.commit);
  const actions = { ...page.actions, notes: agent?.notes };

  // A browser limits how often the address may change, so it follows a drag only once that ends.
  const [at, choose] = useState(address.at);
  useEffect(() => {
    const timer = setTimeout(() => address.set({ at }), 300);
    return () => clearTimeout(timer);
  }, [at]);
  const past = useAnswer(at && `${live.api}/replies/${at}/turn`, live.purges, { keep: true });
  const shown = past.answer?.reply;
  useEffect(() => {
    // The log follows the timeline, unless the address has just asked for another message.
    if (shown && !(shown === address.at && address.message)) actions.reveal(shown, { stay: true });
  }, [shown]);
  useEffect(() => {
    if (about) document.title = `${about.title} · fanfold`;
    if (about?.kind === "agent" && !address.message && !at) page.setSide("work");
  }, [about?.kind, about?.title]);

  const showsWork = agent && page.side !== "window" && !at;
  const sides = { ...(agent && { work: "Work" }), log: "Log", window: "Window" };
  const toolbar = html`<${Toolbar} about=${about} live=${live} reveal=${actions.reveal} choose=${choose} />`;
  const timeline =
    live.window &&
    html`<${Timeline} turn=${past.answer} ...${{ live, at, choose }} />`;
  return html`<${Page} page=${page} sides=${sides} above=${toolbar} below=${timeline}>
    <section class="room" aria-label=${name}>
      <${Transcript} live=${{ ...live, past: past.answer }} ...${{ actions, focus }}>
        ${about?.state === "unanswered" && html`<${Unanswered} since=${about.updated} />`}
        ${agent && html`<${Queued} agent=${agent} />`}
      <//>
      ${agent && html`<${AgentControls} ...${{ agent, actions }} />`}
    </section>
    <div class="panel" data-shows=${showsWork ? "work" : "window"}>
      ${
        agent &&
        !at &&
        html`<div class="switch">
          <button aria-pressed=${showsWork} onClick=${() => page.setSide("work")}>
            Work record
          </button>
          <button aria-pressed=${!showsWork} onClick=${() => page.setSide("window")}>
            Model's window
          </button>
        </div>`
      }
      ${agent && html`<${Work} ...${{ agent, actions }} />`}
      ${
        at
          ? html`<${PastWindow} turn=${past.answer} error=${past.error} actions=${actions} />`
          : html`<${WindowPanel} live=${live} ...${actions}>
              <${Directives} ...${{ live, actions }} />
            <//>`
      }
    </div>
  <//>`;
}

function route() {
  const [, first, ...rest] = location.pathname.split("/");
  const name = first ? decodeURIComponent(rest.join("/")) : "lobby";
  document.title = `${name || "Conversations"} · fanfold`;
  if (first === "api") return html`<${SignIn} />`; // The server shows the page there only to ask.
  if (first !== "conversations") return html`<${Room} name=${name} />`;
  return html`<${SignedIn}>
    ${name ? html`<${Console} name=${name} />` : html`<${Conversations} />`}
  <//>`;
}

render(route(), document.body);

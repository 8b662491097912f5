// The model's window. The sheet is the budget, and each block is exactly its share of it.

import { Where } from "./contents.js";
import { decisionOf } from "./message.js";
import { Exact, describe, toneOf } from "./segments.js";
import { Notice, classes, figure, html, useAnswer, useEffect, useRef, useState } from "./ui.js";

const NOTCHES = 100;
const SETTLE_MS = 200; // Arrow keys release the slider at every step.
const CATCH_UP_MS = 1000;
const JUDGMENTS_KEPT = 4;
const ANY_BUDGET = [200, 1000000];
const BRIEFLY = {
  reply: "replied",
  replying: "replying",
  failed: "failed",
  silent: "quiet",
  overtaken: "dropped",
  no_model: "no model",
};

const sum = (segments) => segments.reduce((total, { tokens }) => total + tokens, 0);

export function Block({ segment, height, known, leaving, open }) {
  const [title, detail] = describe(segment, known);
  return html`<button
    class=${classes("block", leaving)}
    style=${{ height }}
    data-tone=${toneOf(segment)}
    data-segment=${segment.id}
    data-change=${segment.change}
    onClick=${() => open(segment)}
    tabindex=${segment.kind === "message" ? -1 : 0}
    title="${title} ${detail.slice(0, 80)} · ${figure(segment.tokens)} tokens"
  >
    <span class="label">
      <b><bdi>${title}</bdi></b>
      <span class="detail">${detail}</span>
      <small>${figure(segment.tokens)}</small>
    </span>
  </button>`;
}

function Stack({ live, budget, open }) {
  const { segments, tokens, unchanged, fold_at, next_to_go, first_to_go } = live.window;
  const leaving = (id) =>
    first_to_go.includes(id) ? "leaving" : next_to_go.includes(id) && "at-risk";
  const share = (count) => `${(count / budget) * 100}%`;
  const same = sum(segments.slice(0, unchanged ?? 0));
  // Recall brings no fold nearer, so the line moves down by as much as recall takes.
  const foldAt = fold_at + sum(segments.filter(({ id }) => id === "recall"));
  const foldLine = budget === live.window.budget && foldAt > tokens && foldAt < budget * 0.92;
  return html`<div class="paper">
      <div class="stack">
        ${segments.map(
          (segment) =>
            html`<${Block}
              key=${segment.id}
              height=${share(segment.tokens)}
              leaving=${segment.kind === "message" && leaving(segment.sources[0])}
              known=${live.known}
              ...${{ segment, open }}
            />`,
        )}
        <div class="free"><span>${figure(Math.max(0, budget - tokens))} tokens free</span></div>
        ${foldLine && html`<div class="fold-line" style=${{ top: share(foldAt) }}>next fold</div>`}
        ${tokens > budget && html`<p class="over">${figure(tokens - budget)} tokens over. Let go to fold.</p>`}
      </div>
      <div class="unchanged" style=${{ height: share(Math.min(same, budget)) }} />
    </div>
    <p class="legend">
      ${
        unchanged === null
          ? html`<span>Each block is as tall as its share of the budget</span>`
          : html`<span class="same">${figure(same)} tokens unchanged since the last call</span>`
      }
      ${next_to_go.length > 0 && html`<span class="leaving">next to go</span>`}
    </p>`;
}

function ExactPrompt({ live }) {
  const version = `${live.window.commit} ${live.status.sending}`;
  const { answer, error } = useAnswer(`${live.api}/window`, version);
  const { segments, answering } = answer?.sent ?? answer ?? {};
  return html`<div class="prompt" tabindex="0" role="region" aria-label="The exact prompt">
    ${error && html`<${Notice} notice=${error} />`}
    ${
      answering &&
      html`<p class="legend">
        ${answer.sent ? `As sent, to answer #${answering}` : `To answer #${answering}, as the window stands now`}
      </p>`
    }
    ${segments?.map((segment) => html`<${Exact} key=${segment.id} segment=${segment} known=${live.known} />`)}
  </div>`;
}

/** The scale is logarithmic, since a model may allow a thousand times the least. */
function Budget({ budget, stored, range: [least, most], preview, release }) {
  const field = useRef(); // Set only when the budget moves, or any news would undo the typing.
  useEffect(() => void (field.current.value = budget), [budget]);
  const span = Math.log(most / least) || 1;
  const notchOf = (tokens) => Math.round((Math.log(tokens / least) / span) * NOTCHES);
  function tokensAt({ target: { valueAsNumber: notch } }) {
    if (notch === notchOf(stored)) return stored; // Back where it began, so no change will follow.
    return notch === NOTCHES ? most : Math.round(least * Math.exp((notch / NOTCHES) * span));
  }
  return html`<div class="budget">
    <label for="budget">Budget</label>
    <input
      id="budget"
      type="range"
      min="0"
      max=${NOTCHES}
      value=${notchOf(budget)}
      style=${{ "--filled": `${notchOf(budget)}%` }}
      aria-valuetext="${budget} tokens"
      onInput=${(event) => preview(tokensAt(event))}
      onChange=${(event) => release(tokensAt(event))}
    />
    <input
      ref=${field}
      type="number"
      aria-label="Budget in tokens"
      min=${least}
      max=${most}
      onChange=${({ target }) => target.valueAsNumber > 0 && release(Math.round(target.value))}
    />
  </div>`;
}

function Attention({ live, reveal }) {
  const judged = live.messages.filter(({ judgment }) => judgment).slice(-JUDGMENTS_KEPT);
  const entry = ({ id, name, text, judgment }) =>
    html`<li key=${id} data-decision=${decisionOf(judgment, live.window)}>
      <button onClick=${() => reveal(id)} title="${name}: ${text.slice(0, 200)}">
        <span class="odds">
          <b>${judgment.addressed.toFixed(2)}</b
          >${" "}${BRIEFLY[decisionOf(judgment, live.window)] ?? "held back"}
        </span>
        <span class="meter"><i style=${{ width: `${judgment.addressed * 100}%` }} /></span>
        <span class="words">${text.slice(0, 60)}</span>
      </button>
    </li>`;
  return html`<section class="attention" aria-label="Attention">
    <h2>Attention <small>Was it meant for ${live.status.bot}?</small></h2>
    <ol>
      ${judged.map(entry)}
    </ol>
  </section>`;
}

export function WindowPanel({ live, isOperator, setBudget, openSummary, reveal, children }) {
  const [exact, setExact] = useState(false);
  const [dragged, setDragged] = useState(null);
  const timer = useRef();
  const { window, status } = live;
  useEffect(() => {
    if (dragged === window?.budget) setDragged(null);
  }, [dragged, window?.budget]);
  const preview = (tokens) => {
    clearTimeout(timer.current);
    timer.current = null;
    setDragged(tokens);
  };
  if (!window) return html`<aside class="window" />`;

  /** The dragged budget stays on show until the window has had time to catch up with it. */
  function release(tokens) {
    preview(tokens);
    const own = (timer.current = setTimeout(async () => {
      const wait = (await setBudget(tokens)) ? CATCH_UP_MS : 0;
      setTimeout(() => timer.current === own && setDragged(null), wait);
    }, SETTLE_MS));
  }

  function open({ id, kind, sources }) {
    if (["summary", "record"].includes(kind)) openSummary(+id.slice(1));
    else if (["message", "pin"].includes(kind)) reveal(sources[0]);
    else setExact(true);
  }

  const budget = dragged ?? window.budget;
  const range = (isOperator && ANY_BUDGET) || status.budget_range;
  return html`<aside class="window" aria-label="The model's window">
    <header>
      <h2>What the model sees</h2>
      <button class="quiet" aria-pressed=${exact} onClick=${() => setExact(!exact)}>
        Exact prompt
      </button>
    </header>
    ${exact ? html`<${ExactPrompt} live=${live} />` : html`<${Stack} ...${{ live, budget, open }} />`}
    ${isOperator && html`<${Where} room=${window.room} budget=${window.budget} />`}
    ${range && html`<${Budget} stored=${window.budget} ...${{ budget, range, preview, release }} />`}
    ${children}
    ${!isOperator && window.counts.judged > 0 && html`<${Attention} live=${live} reveal=${reveal} />`}
  </aside>`;
}

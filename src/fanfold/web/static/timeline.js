// Every turn's prompt as a bar, and the window as it was at the chosen one.

import { plainClick } from "./address.js";
import { Where } from "./contents.js";
import { describe, toneOf } from "./segments.js";
import { Notice, counted, figure, html, useAnswer, useEffect, useRef, useState } from "./ui.js";
import { Block } from "./window.js";

const HEIGHT = 100;
const FOLD_MARK = 7;
const NONE = new Map();

function Chart({ points, chosen }) {
  const top = Math.max(...points.map(({ budget, tokens }) => Math.max(budget, tokens)));
  const y = (tokens) => HEIGHT - (tokens / top) * (HEIGHT - FOLD_MARK - 3);
  const gap = points.length > 120 ? 0 : 0.08;
  const bars = (from) =>
    points
      .map((point, x) => `M${x + gap} ${HEIGHT}V${y(from(point))}H${x + 1 - gap}V${HEIGHT}`)
      .join("");
  const budget = points.map((point, x) => `${x ? "L" : "M"}${x} ${y(point.budget)}h1`).join("");
  const marks = (wanted) =>
    points.map((point, x) => (wanted(point) ? `M${x + 0.5} 0v${FOLD_MARK}` : "")).join("");
  return html`<svg
    viewBox="0 0 ${points.length} ${HEIGHT}"
    preserveAspectRatio="none"
    aria-hidden="true"
  >
    <path class="size" d=${bars((point) => point.tokens)} />
    <path
      class="reused"
      d=${bars((point) => Math.min(point.tokens, point.cached ?? point.unchanged))}
    />
    <path class="limit" d=${budget} />
    <path class="folds" d=${marks(({ folds, ahead }) => folds && !ahead)} />
    <path class="ahead" d=${marks(({ ahead }) => ahead)} />
    ${chosen >= 0 && html`<rect class="chosen" x=${chosen} width="1" height=${HEIGHT} />`}
  </svg>`;
}

/** `at` is the reply whose window is on show, if any, and `turn` what is known of it. */
export function Timeline({ live, at, turn, choose }) {
  const [around, zoom] = useState(null);
  const [drag, setDrag] = useState(false);
  const { last_receipt, newest } = live.window;
  const version = `${last_receipt} ${live.purges} ${newest < last_receipt}`;
  const path = `${live.api}/timeline${around ? `?around=${around}` : ""}`;
  const { answer } = useAnswer(path, version, { keep: true });
  const [previous, next] = !at
    ? [answer?.points.at(-1)?.reply]
    : turn?.reply === at
      ? [turn.previous, turn.next]
      : [];

  // A turn's neighbours are known only once it has loaded, so quick keys wait their turn.
  const [steps, setSteps] = useState(0);
  const isLoaded = !at || turn?.reply === at;
  const isLeaving = useRef(false); // Until `at` has changed, a step would go to the same turn again.
  useEffect(() => {
    isLeaving.current = false;
  }, [at]);
  useEffect(() => {
    if (!steps || !isLoaded || isLeaving.current) return;
    const reply = steps < 0 ? previous : next;
    setSteps((left) => (reply ? left - Math.sign(steps) : 0));
    isLeaving.current = Boolean(reply);
    if (reply) choose(reply);
  }, [steps, at, isLoaded]);
  const step = (by) => setSteps((left) => left + by);
  if (!answer?.points.length) return null;

  const { points, turns } = answer;
  const chosen = at
    ? Math.max(
        0,
        points.findLastIndex(({ reply }) => reply <= at),
      )
    : -1;

  function pointed({ currentTarget, clientX }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    const place = Math.floor(((clientX - left) / width) * points.length);
    const { reply } = points[Math.max(0, Math.min(points.length - 1, place))];
    setSteps(0);
    choose(reply);
  }
  function pressed(event) {
    event.currentTarget.setPointerCapture(event.pointerId);
    setDrag(true);
    pointed(event);
  }
  function keyed({ key }) {
    const end = { Home: points[0], End: points.at(-1) }[key];
    if (end) choose(end.reply);
    else step({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0);
  }

  const reported = points.filter(({ cached }) => cached !== null).length;
  const reuse =
    reported === points.length
      ? "read from the cache"
      : reported
        ? "cached or unchanged"
        : "unchanged since the turn before";
  return html`<section class="timeline" aria-label="Timeline">
    <header>
      <h2>Timeline</h2>
      <span>
        ${points.length === turns ? counted(turns, "turn") : around ? `turns ${figure(points[0].turn)} to ${figure(points.at(-1).turn)} of ${figure(turns)}` : `${points.length} of ${figure(turns)} turns`}
      </span>
      <span class="key size">prompt</span>
      <span class="key reused">${reuse}</span>
      <span class="key folds">fold</span>
      ${points.some(({ ahead }) => ahead) && html`<span class="key ahead">fold while you read</span>`}
      <span class="key limit">budget</span>
      <span class="buttons">
        ${
          points.length < turns &&
          html`<button
            class="quiet"
            aria-pressed=${!!around}
            onClick=${() => zoom(around ? null : at || last_receipt)}
          >
            Zoom
          </button>`
        }
        <button
          class="quiet"
          aria-label="Previous turn"
          disabled=${isLoaded && !previous}
          onClick=${() => step(-1)}
        >
          ‹
        </button>
        <button class="quiet" aria-label="Next turn" disabled=${isLoaded && !next} onClick=${() => step(1)}>
          ›
        </button>
        <button class="quiet" aria-pressed=${!at} onClick=${() => choose(0)}>Now</button>
      </span>
    </header>
    <div
      class="chart"
      role="slider"
      tabindex="0"
      aria-label="Turn"
      aria-valuemin="1"
      aria-valuemax=${turns}
      aria-valuenow=${points[chosen]?.turn ?? turns}
      aria-valuetext=${at ? `reply ${at}` : "now"}
      onPointerDown=${pressed}
      onPointerMove=${(event) => drag && pointed(event)}
      onPointerUp=${() => setDrag(false)}
      onPointerCancel=${() => setDrag(false)}
      onKeyDown=${keyed}
    >
      <${Chart} ...${{ points, chosen }} />
    </div>
  </section>`;
}

function Changes({ label, segments, open }) {
  const tokens = segments.reduce((sum, segment) => sum + segment.tokens, 0);
  const item = (segment) => {
    const [title, detail] = describe(segment, NONE);
    return html`<li key=${segment.id} data-tone=${toneOf(segment)}>
      <button onClick=${() => open(segment)}><b>${title}</b> ${detail}</button>
    </li>`;
  };
  return html`<section aria-label=${label}>
    <h3>${label} <small>${segments.length ? counted(tokens, "token") : "nothing"}</small></h3>
    <ul>
      ${segments.map(item)}
    </ul>
  </section>`;
}

export function PastWindow({ turn, error, actions }) {
  if (!turn)
    return html`<aside class="window">${error && html`<${Notice} notice=${error} />`}</aside>`;
  const { reply, segments, went, tokens, budget, unchanged, cached, previous } = turn;
  const share = (count) => `${(count / Math.max(budget, tokens)) * 100}%`;
  function open({ id, kind, sources }) {
    if (["summary", "record"].includes(kind)) actions.openSummary(+id.slice(1));
    else if (["message", "pin"].includes(kind)) actions.reveal(sources[0]);
    else actions.openReceipt(reply);
  }
  return html`<aside class="window past" aria-label="The window at a past reply">
    <header>
      <h2>What it saw for reply #${reply}</h2>
      <a
        class="quiet"
        href="?reply=${reply}"
        onClick=${plainClick(() => actions.openReceipt(reply))}
        >Exact prompt</a
      >
    </header>
    <div class="paper">
      <div class="stack">
        ${segments.map((segment) => html`<${Block} key=${segment.id} height=${share(segment.tokens)} known=${NONE} ...${{ segment, open }} />`)}
      </div>
      <div class="unchanged" style=${{ height: share(unchanged) }} />
    </div>
    <p class="legend">
      <span class="same"
        >${figure(unchanged)} unchanged${cached !== null && `, ${figure(cached)} cached`}</span
      >
      <span>${turn.estimated && "≈ "}${figure(tokens)} of ${figure(budget)} tokens</span>
    </p>
    <${Where} room=${turn.room} budget=${budget} />
    ${turn.ahead && html`<p class="legend">Folded while you read reply #${previous}.</p>`}
    <div class="changes">
      ${
        previous
          ? html`<${Changes}
                label="Came"
                segments=${segments.filter(({ change }) => change)}
                open=${open}
              />
              <${Changes} label="Went" segments=${went} open=${open} />`
          : html`<p>This was the first turn.</p>`
      }
    </div>
  </aside>`;
}

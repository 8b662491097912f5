// An agent: its work record, what it is doing now, its controls, and a line to talk to it.

import { plainClick } from "./address.js";
import { Diff, Verbatim } from "./calls.js";
import { MessageBox, useDraft } from "./composer.js";
import { Plain } from "./markdown.js";
import { Notice, Since, ask, counted, html, useAnswer, useMemo, useNow, useState } from "./ui.js";

const BUSY = ["working", "waiting", "asking"];
const UNDER_WAY = [...BUSY, "paused"];
const HEADINGS = {
  waiting: "Waiting for the model's server",
  asking: "Run this command?",
  repeating: "Repeating itself",
  limited: "At a limit",
  dead: "Dead: its process ended while it was at work",
  unknown: "Unknown: the server cannot be reached",
};
const ORDERED = { pause: "Pausing", resume: "Resuming", stop: "Stopping" };

/** Null unless `name` is given. A process can die without a commit, so its status is polled. */
export function useAgent(name, commit) {
  const api = name && `/api/agents/${encodeURIComponent(name)}`;
  const [orders, setOrders] = useState(0);
  const now = useNow();
  const { answer: status, error } = useAnswer(api, `${now} ${commit} ${orders}`);
  const { answer: work, error: workError } = useAnswer(api && `${api}/record/work`, commit);
  const notes = useMemo(() => work && notesOf(work), [work]);
  if (!status) return null;
  const order = (what, body = {}) =>
    ask(`${api}/${what}`, "POST", body).then(() => setOrders((count) => count + 1));
  return {
    api,
    // An agent's own page ends with the agent, and then its last word stands.
    status: error
      ? { ...status, label: UNDER_WAY.includes(status.state) ? "unknown" : status.state, running: false }
      : status,
    work,
    workError,
    notes,
    order,
    commit,
  };
}

/** What happened beside the messages, for the transcript to show in its place. */
function notesOf({ undos, fallback_answers }) {
  return [
    ...undos.map(({ at, step, to }) => ({
      at,
      label: `Undo after step ${step}`,
      text: `The folder was put back as it was after step ${to}.`,
    })),
    ...fallback_answers.map(({ at, text }) => ({
      at,
      label: "Answered from the work record, as the model did not answer",
      text,
    })),
  ].sort((a, b) => new Date(a.at) - new Date(b.at));
}

export function Queued({ agent }) {
  const when = agent.status.running ? "at its next step" : "when it next runs";
  return agent.status.queued.map(
    ({ name, text }) =>
      html`<article class="message unsent">
        <header>
          <bdi class="speaker">${name || "user"}</bdi
          ><span class="when">queued: it will read this ${when}</span>
        </header>
        <${Plain} text=${text} />
      </article>`,
  );
}

export function AgentControls({ agent, actions: { complain, goToEnd } }) {
  const { label, running, reason, steps, order, seq, state } = agent.status;
  const draft = useDraft(agent.api);
  const button = (text, what, body) =>
    html`<button class="quiet" onClick=${() => agent.order(what, body).catch(complain)}>
      ${text}
    </button>`;
  const isBusy = order ? order === "resume" : BUSY.includes(label);
  const lastStep = agent.work?.last_step_at;
  return html`<section class="agent" data-state=${label} aria-label="Agent">
      <header>
        <b role="status">${(running && ORDERED[order]) || (HEADINGS[label] ?? label)}</b>
        <span>
          ${counted(steps, "step")}${lastStep && html`, the last <${Since} time=${lastStep} /> ago`}${!running && label !== "unknown" && " · not running"}
        </span>
        ${
          running &&
          label === "asking" && [
            button("Allow", "approval", { asked: seq, yes: true }),
            button("Refuse", "approval", { asked: seq, yes: false }),
          ]
        }
        ${running && isBusy && button("Pause", "pause")}
        ${running && !isBusy && label !== "done" && button("Resume", "resume")}
        ${running && button("Stop", "stop")}
      </header>
      ${reason && label === state && html`<p class="reason" dir="auto">${reason}</p>`}
    </section>
    <${MessageBox}
      placeholder="Ask what is going on, or change the plan"
      deliver=${(text) => agent.order("messages", { text }).then(goToEnd)}
      ...${{ draft, complain }}
    >
      <span class="model-state ready">${agent.work?.model}</span>
    <//>`;
}

function ChangedFile({ agent, path, kind }) {
  const [open, setOpen] = useState(false);
  const url = open && `${agent.api}/record/diff?path=${encodeURIComponent(path.toWellFormed())}`;
  const { answer, error } = useAnswer(url, agent.commit);
  return html`<details onToggle=${({ target }) => setOpen(target.open)}>
    <summary><code>${path}</code> <small data-change=${kind}>${kind}</small></summary>
    ${answer?.diff && html`<${Diff} text=${answer.diff} />`}
    ${(answer?.reason || error) && html`<${Notice} notice=${error ?? { message: answer.reason }} />`}
  </details>`;
}

function Scores({ scores, best, minimize }) {
  const scored = scores.filter(({ value }) => value !== null);
  if (!scored.length) return html`<p>No score yet.</p>`;
  const values = scored.map(({ value }) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const [first, last] = [scored[0], scored.at(-1)];
  const x = (step) => 4 + ((step - first.step) / (last.step - first.step || 1)) * 392;
  const y = (value) => 86 - ((value - low) / (high - low || 1)) * 80;
  const dot = ({ step, value, tried }) =>
    html`<circle
      cx=${x(step)}
      cy=${y(value)}
      r=${step === best?.step ? 4 : 2.5}
      class=${step === best?.step ? "best" : null}
    >
      <title>Step ${step}: ${value}. ${tried}</title>
    </circle>`;
  return html`<p>
      Now${" "}<b>${scores.at(-1).value ?? "none"}</b>${best && html`, best <b>${best.value}</b> at step ${best.step}`}.
      ${minimize ? " Lower" : " Higher"} is better.
    </p>
    <svg class="scores" viewBox="0 0 400 92" role="img" aria-label="Score by step">
      <polyline points=${scored.map(({ step, value }) => `${x(step)},${y(value)}`).join(" ")} />
      ${scored.map(dot)}
    </svg>
    <p class="legend">
      <span>Steps ${first.step} to ${last.step}</span><span>Scores ${low} to ${high}</span>
    </p>`;
}

export function Work({ agent, actions }) {
  const { work, workError, status } = agent;
  if (!work)
    return html`<aside class="work">
      ${workError && html`<${Notice} notice=${workError} />`}
    </aside>`;
  const { plan, changed_files, criteria, checks, scores, best, failures, undos } = work;
  const check = checks.at(-1);
  const part = (title, content) =>
    content &&
    html`<section aria-label=${title}>
      <h2>${title}</h2>
      ${content}
    </section>`;
  const link = (id, label) =>
    html`<a href="?message=${id}" onClick=${plainClick(() => actions.reveal(id))}>${label}</a>`;
  const list = (items, show) => items.length > 0 && items.toReversed().map(show);
  return html`<aside class="work" aria-label="Work record">
    ${part("Goal", html`<p dir="auto">${status.goal}</p>`)}
    ${part("Plan", plan && html`<p dir="auto">${plan}</p>`)}
    ${part(
      "Last check",
      criteria.check &&
        html`<p>
          <code>${criteria.check}</code>${" "}
          ${check ? html`<span class="state" data-state=${check.passed ? "done" : "failed"}>${check.passed ? "passed" : "failed"}</span> at ${link(check.message, `step ${check.step}`)}` : "has not run yet"}
        </p>`,
    )}
    ${part(
      "Changed files",
      list(changed_files, (file) => html`<${ChangedFile} key=${file.path} agent=${agent} ...${file} />`),
    )}
    ${part("Score", criteria.score && html`<${Scores} minimize=${criteria.minimize} ...${{ scores, best }} />`)}
    ${part(
      "Recent failures",
      list(
        failures,
        ({ message, call, ending }) =>
          html`<p>${link(message, `#${message}`)} <code>${call}</code></p>
            <${Verbatim} text=${ending} />`,
      ),
    )}
    ${part(
      "Undos",
      list(undos, ({ step, to }) => html`<p>After step ${step}, back to step ${to}</p>`),
    )}
    ${part(
      "Notices",
      list(status.notices, (text) => html`<p class="notice">${text}</p>`),
    )}
    <footer>$${work.spent.toFixed(2)} spent · ${work.folder}</footer>
  </aside>`;
}

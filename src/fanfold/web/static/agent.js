// Under an agent's log: what it is doing, its controls, and a line to talk to it.

import { MessageBox } from "./room.js";
import { ask, counted, html, useEffect, useState } from "./ui.js";

// A process can die without a commit, so the event stream alone would not tell.
const POLL_MS = 1000;
const BUSY = ["working", "waiting", "asking"];
const STATES = {
  waiting: "Waiting for the model's server",
  asking: "Run this without a sandbox?",
  repeating: "Repeating itself",
  limited: "At a limit",
};

/** The agent's status, or nothing if this conversation is not an agent's. */
function useAgent(api) {
  const [agent, setAgent] = useState(null);
  useEffect(() => {
    let timer;
    async function poll() {
      try {
        setAgent(await ask(api));
      } catch (error) {
        if (error.rule === "not_found") return;
      }
      timer = setTimeout(poll, POLL_MS);
    }
    poll();
    return () => clearTimeout(timer);
  }, [api]);
  return [agent, setAgent];
}

export function AgentPanel({ name, complain }) {
  const api = `/api/agents/${encodeURIComponent(name)}`;
  const [agent, setAgent] = useAgent(api);
  if (!agent) return null;

  const { state, running, reason, steps, unheard, notices } = agent;
  const post = (order, body = {}) => ask(`${api}/${order}`, "POST", body).then(setAgent);
  const button = (label, order, body) =>
    html`<button class="quiet" onClick=${() => post(order, body).catch(complain)}>${label}</button>`;
  const cutShort = !running && (BUSY.includes(state) || state === "paused");
  const heading = cutShort ? "Interrupted" : (STATES[state] ?? state);
  const approval = (yes) => ({ asked: agent.seq, yes });
  return html`<section class="agent" data-state=${cutShort ? "stopped" : state} aria-label="Agent">
      <header>
        <b role="status">${heading}</b>
        <span>${counted(steps, "step")}${running ? "" : " · not running"}</span>
        ${running && state === "asking" && [
          button("Allow", "approval", approval(true)),
          button("Refuse", "approval", approval(false)),
        ]}
        ${running && BUSY.includes(state) && button("Pause", "pause")}
        ${running && !BUSY.includes(state) && state !== "done" && button("Resume", "resume")}
        ${running && button("Stop", "stop")}
      </header>
      ${reason && !cutShort && html`<p class="reason" dir="auto">${reason}</p>`}
      <details>
        <summary>Goal: ${agent.goal.slice(0, 200)}</summary>
        <p dir="auto">${agent.goal}</p>
        ${notices.map((text) => html`<p class="notice">${text}</p>`)}
      </details>
    </section>
    <${MessageBox}
      placeholder="Ask what is going on, or change the plan"
      deliver=${(text) => post("messages", { text })}
      complain=${complain}
      footer=${() =>
        html`<span class="model-state ready">
          ${unheard > 0 && `${counted(unheard, "message")} will join at its next step`}
        </span>`}
    />`;
}

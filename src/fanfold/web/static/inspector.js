// The store at work: one line for each commit, newest first.

import { Table, classes, clock, counted, figure, html, sentence, useEffect } from "./ui.js";

const MOST_NAMED = 6;
const HEADINGS = [
  "Commit",
  "Time",
  "What happened",
  "Came or changed",
  "Went",
  "Stored tokens",
  "Why",
];
const ACTIONS = {
  append: "new message",
  reply: "the model replied",
  configure: "settings changed",
  fit: "window fitted for a reply",
  budget: "budget changed",
  judge: "message judged",
  rate: "message rated",
  held: "cooldown ended",
  "ask again": "alternative requested",
  alternative: "alternative finished",
  publish: "room opened",
};
const KINDS = { m: "#", s: "summary ", n: "note " };

const spelled = (name) => name.replace(/^([msn])(?=\d)/, (kind) => KINDS[kind]);

function listed(names) {
  const rest = names.length - MOST_NAMED;
  return [...names.slice(0, MOST_NAMED).map(spelled), ...(rest > 0 ? [`${rest} more`] : [])].join(
    ", ",
  );
}

function reason(commit) {
  const { notice, budget, budget_before } = commit;
  const verdict = notice?.rule === "cooldown" ? "Reply held" : "Refused";
  return [
    budget_before && budget_before !== budget && `Budget ${figure(budget_before)} → ${figure(budget)}.`,
    folding(commit),
    notice?.message && `${notice.refusal ? `${verdict} (${notice.rule}): ` : ""}${sentence(notice.message)}`,
  ]
    .filter(Boolean)
    .join(" ");
}

function folding({ action, folded, unfolded, arrived, tokens_before, budget, out }) {
  if (unfolded.length) return `There was room to unfold ${listed(unfolded.map((id) => `s${id}`))}.`;
  if (!folded.length) return "";
  const taken = `${counted(out.filter((name) => /^m\d/.test(name)).length, "message")} folded`;
  if (arrived) {
    const peak = tokens_before + arrived;
    const limit = peak > budget ? "the budget" : "the fold line";
    return `${figure(tokens_before)} + ${figure(arrived)} new = ${figure(peak)}, over ${limit}, so ${taken}.`;
  }
  const isBudget = ["budget", "configure"].includes(action);
  return isBudget ? `To fit a budget of ${figure(budget)}, ${taken}.` : `To make room, ${taken}.`;
}

function Line({ commit }) {
  const { notice, folded } = commit;
  return html`<tr class=${classes(notice?.refusal && notice.rule !== "cooldown" && "refused", folded.length && "folded")}>
    <td>${commit.seq}</td>
    <td>${clock(commit.at, "medium")}</td>
    <td>${ACTIONS[commit.action] ?? commit.action}</td>
    <td class="in">${listed(commit.in)}</td>
    <td class="out">${listed(commit.out)}</td>
    <td>${figure(commit.tokens_before)} → ${figure(commit.tokens_after)}</td>
    <td class="outcome">${reason(commit)}</td>
  </tr>`;
}

function Key({ window: { commit, tokens, budget, fold_at }, commits }) {
  const stored = commits.find(({ seq }) => seq === commit)?.tokens_after ?? tokens;
  const extra = tokens - stored;
  return html`<p class="key">
    Each line is one change to the store. The next prompt has <b>${figure(tokens)}</b> tokens${
      extra !== 0 &&
      html`: <b>${figure(stored)}</b> stored, ${extra > 0 ? "plus" : "less"}${" "}
        <b>${figure(Math.abs(extra))}</b> for this turn only, such as recall`
    }.${" "}
    Messages fold once the stored tokens pass the fold line, now <b>${figure(fold_at)}</b>.${" "}
    ${fold_at < budget && `The other ${figure(budget - fold_at)} of the budget are kept for recall.`}
  </p>`;
}

export function Inspector({ live, complain }) {
  useEffect(() => void live.loadCommits().catch(complain), []);
  return html`<section class="inspector" aria-label="Inspector" tabindex="0">
    ${live.window && html`<${Key} window=${live.window} commits=${live.commits} />`}
    <${Table} headings=${HEADINGS}>
      ${live.commits.toReversed().map((commit) => html`<${Line} key=${commit.seq} commit=${commit} />`)}
    <//>
  </section>`;
}

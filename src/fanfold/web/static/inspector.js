// The store at work: one line for each commit, newest first.

import { Table, classes, clock, figure, html, useEffect } from "./ui.js";

const MOST_NAMED = 6;
const HEADINGS = ["Commit", "Time", "Action", "Rows in", "Rows out", "Tokens", "Folds and refusals"];

function rows(sign, names) {
  const rest = names.length - MOST_NAMED;
  const listed = names.slice(0, MOST_NAMED).map((name) => sign + name);
  return [...listed, ...(rest > 0 ? [`and ${rest} more`] : [])].join(" ");
}

function Line({ commit }) {
  const { notice, folded, unfolded } = commit;
  const outcome = [
    ...folded.map((id) => `fold s${id}`),
    ...unfolded.map((id) => `unfold s${id}`),
    notice && `${notice.refusal ? "refused" : "note"}: ${notice.rule}`,
  ];
  return html`<tr
    class=${classes(notice?.refusal && "refused", folded.length && "folded")}
    title=${notice?.message}
  >
    <td>${commit.seq}</td>
    <td>${clock(commit.at, "medium")}</td>
    <td>${commit.action}</td>
    <td class="in">${rows("+", commit.in)}</td>
    <td class="out">${rows("−", commit.out)}</td>
    <td>
      ${figure(commit.tokens_before)} → ${figure(commit.tokens_after)} of ${figure(commit.budget)}
    </td>
    <td class="outcome">${outcome.filter(Boolean).join(", ")}</td>
  </tr>`;
}

export function Inspector({ live }) {
  useEffect(() => void live.loadCommits(), []);
  return html`<section class="inspector" aria-label="Inspector" tabindex="0">
    <${Table} headings=${HEADINGS}>
      ${live.commits.toReversed().map((commit) => html`<${Line} key=${commit.seq} commit=${commit} />`)}
    <//>
  </section>`;
}

// What opens over the room: a summary's messages, and the prompt behind a reply.

import { Where } from "./contents.js";
import { Markdown } from "./markdown.js";
import { Alternative, Message, alternativeFailure, pendingAlternatives } from "./message.js";
import { Exact } from "./segments.js";
import {
  Notice,
  ask,
  counted,
  figure,
  html,
  useAnswer,
  useLayoutEffect,
  useRef,
  useState,
} from "./ui.js";

function Sheet({ title, about, close, error, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const dismiss = () => dialog.current.close();
  return html`<dialog
    class="sheet"
    ref=${dialog}
    aria-label=${title}
    onClose=${close}
    onClick=${({ target }) => target === dialog.current && dismiss()}
  >
    <header>
      <h2>${title}</h2>
      <button class="quiet" onClick=${dismiss}>Close</button>
      <p>${about}</p>
    </header>
    <div class="body" tabindex="0">${children}</div>
    <footer role="alert">${error && html`<${Notice} notice=${error} />`}</footer>
  </dialog>`;
}

function Covered({ summary, live, actions }) {
  const [opened, setOpened] = useState(false);
  const place = (id) => (live.window?.pinned.includes(id) ? "pinned" : undefined);
  return html`
    ${
      opened
        ? summary.more.map((id) => html`<${Older} key=${id} ...${{ id, live, actions }} />`)
        : summary.more.length > 0 &&
          html`<button class="quiet earlier" onClick=${() => setOpened(true)}>
            Earlier messages
          </button>`
    }
    ${summary.messages.map(
      (message) =>
        html`<${Message}
          key=${message.id}
          message=${message}
          place=${place(message.id)}
          ...${{ live, actions }}
        />`,
    )}
  `;
}

function Older({ id, ...rest }) {
  const { answer } = useAnswer(`${rest.live.api}/summaries/${id}`, rest.live.purges);
  return answer && html`<${Covered} summary=${answer} ...${rest} />`;
}

export function SummarySheet({ id, close, complaint, ...rest }) {
  const { api, window } = rest.live;
  const { answer, error } = useAnswer(`${api}/summaries/${id}`, window?.commit);
  const isGone =
    window && !window.segments.some((segment) => [`s${id}`, `w${id}`].includes(segment.id));
  const fate = answer?.unfolded ? "has since been unfolded" : "is no longer in the prompt";
  const about =
    answer &&
    `It stands for ${counted(answer.count, "message")}, all still in the log.${isGone ? ` This summary ${fate}.` : ""}`;
  const part = ({ title, text }) =>
    html`<details>
      <summary>${title} <small>${counted(text.split("\n").length, "line")}</small></summary>
      <pre>${text}</pre>
    </details>`;
  return html`<${Sheet}
    title="Summary ${id}"
    about=${about}
    close=${close}
    error=${error ?? complaint}
  >
    ${
      answer &&
      html`<section class="exact instead" data-tone="summary">
          <header><b>What the model ${isGone ? "read" : "reads"} instead</b></header>
          ${answer.parts.length ? answer.parts.map(part) : html`<pre>${answer.text}</pre>`}
        </section>
        <${Covered} summary=${answer} ...${rest} />`
    }
  <//>`;
}

export function ReceiptSheet({ id, live, close, canResend }) {
  const { answer, error } = useAnswer(`${live.api}/replies/${id}/prompt`, live.window?.commit);
  const [refusal, setRefusal] = useState(null);
  const answers = useRef();

  async function without(segment) {
    try {
      await ask(`${live.api}/replies/${id}/alternatives`, "POST", { without: segment });
      setRefusal(null);
      answers.current.scrollIntoView({ block: "end" });
    } catch (refused) {
      setRefusal(refused);
    }
  }

  const owed = live.window?.owed.filter(({ message }) => message === id) ?? [];
  const tried = [...(answer?.alternatives ?? []), ...owed].map((other) => other.without);
  const failure = alternativeFailure(answer?.alternative_failure);
  const about = answer && [
    `The prompt behind reply #${id}, as it was sent to ${answer.model}: `,
    `${figure(answer.tokens)} of ${figure(answer.budget)} tokens. `,
    answer.removed && "Something has since been removed from it by a purge. ",
    html`<a href="?reply=${id}">Link to this</a>`,
  ];
  return html`<${Sheet}
    title="What it saw"
    about=${about}
    close=${close}
    error=${error ?? refusal ?? failure}
  >
    ${answer && html`<${Where} room=${answer.room} budget=${answer.budget} />`}
    ${answer?.segments.map(
      (segment) =>
        html`<${Exact} key=${segment.id} segment=${segment} known=${live.known}>
          ${
            canResend &&
            html`<button
              class="quiet"
              disabled=${tried.includes(segment.id)}
              onClick=${() => without(segment.id)}
            >
              Without this
            </button>`
          }
        <//>`,
    )}
    <section class="answers" ref=${answers}>
      ${
        answer &&
        html`<h3>What it said</h3>
          <${Markdown} text=${answer.text} />`
      }
      ${answer?.alternatives.map((other) => html`<${Alternative} key=${other.without} ...${other} />`)}
      ${pendingAlternatives(live, id)}
    </section>
  <//>`;
}

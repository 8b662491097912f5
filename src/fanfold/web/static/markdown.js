// Markdown as elements. Only the parser's tokens are used, never its HTML, so nothing in a reply
// can become markup, and nothing is fetched: an image is shown as a link.

import { lexer } from "./vendor/marked.js";
import { h } from "./vendor/preact.js";
import { html, useMemo } from "./ui.js";

const WRAPPERS = {
  paragraph: "p",
  blockquote: "blockquote",
  strong: "strong",
  em: "em",
  del: "del",
};
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'", nbsp: "\u00a0" };

const decoded = (text) => text.replace(/&(#?\w{2,4});/g, (whole, name) => ENTITIES[name] ?? whole);
const inside = (token) => token.tokens?.map(element) ?? decoded(token.text);
const row = (cells, tag) =>
  html`<tr>
    ${cells.map((cell) => h(tag, null, inside(cell)))}
  </tr>`;

function element(token) {
  if (token.type in WRAPPERS) return h(WRAPPERS[token.type], null, inside(token));
  switch (token.type) {
    case "text":
    case "escape":
      return inside(token);
    case "heading":
      return html`<p><strong>${inside(token)}</strong></p>`;
    case "code":
      return html`<pre tabindex="0"><code>${token.text}</code></pre>`;
    case "codespan":
      return html`<code>${token.text}</code>`;
    case "list": {
      const items = token.items.map((item) => html`<li>${inside(item)}</li>`);
      return token.ordered
        ? html`<ol start=${token.start}>
            ${items}
          </ol>`
        : html`<ul>
            ${items}
          </ul>`;
    }
    case "table":
      return html`<div class="table" tabindex="0">
        <table>
          <thead>
            ${row(token.header, "th")}
          </thead>
          <tbody>
            ${token.rows.map((cells) => row(cells, "td"))}
          </tbody>
        </table>
      </div>`;
    case "link":
    case "image":
      if (!SAFE_LINK.test(token.href)) return token.raw;
      return html`<a href=${token.href} target="_blank" rel="noopener noreferrer nofollow">
        ${token.text ? inside(token) : token.href}
      </a>`;
    case "br":
    case "hr":
      return h(token.type);
    case "space":
      return null;
    default:
      return token.raw;
  }
}

function parsed(text) {
  try {
    return lexer(text, { gfm: true, breaks: true }).map(element);
  } catch {
    return text; // Nested too deeply to parse, and still worth reading.
  }
}

export const Markdown = ({ text }) =>
  useMemo(() => html`<div class="markdown">${parsed(text)}</div>`, [text]);

const CODE = /(^```.*\n[^]*?\n```$\n?|`[^`\n]+`)/m;

/** What a person wrote. Only code is set apart, so a stray * or _ is never taken for emphasis. */
export function Plain({ text }) {
  const piece = (part, index) => {
    if (index % 2 === 0) return part;
    if (!part.startsWith("```")) return html`<code>${part.slice(1, -1)}</code>`;
    const code = part.slice(part.indexOf("\n") + 1, part.lastIndexOf("\n```"));
    return html`<pre tabindex="0"><code>${code}</code></pre>`;
  };
  return useMemo(
    () => html`<div class="said" dir="auto">${text.split(CODE).map(piece)}</div>`,
    [text],
  );
}

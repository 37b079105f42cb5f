// The read-only pages about the ensemble.

import * as api from "./api.js";
import { badge, card, empty, fill, h, href, notice, pause, table, trail } from "./dom.js";

const REFRESH_MILLIS = 3000;

export async function showScreen({ main, query, signal }, page) {
  const [problem, content] = [h("div", { hidden: true }), h("div.stack")];
  fill(main, problem, content);
  while (!signal.aborted) {
    if (!document.hidden || !content.firstChild) {
      try {
        fill(content, lay(await api.screen(page, query, signal)));
        problem.hidden = true;
      } catch (error) {
        fill(problem, notice("bad", error.message));
        problem.hidden = false;
        // What the token may no longer read must not stay on the screen.
        if (error.status === 403 || error.status === 404) fill(content);
      }
    }
    await pause(REFRESH_MILLIS, signal);
  }
}

const lay = (screen) => [
  h("header", screen.trail.length > 0 && trail(screen.trail.map(cell)), h("h1", screen.title)),
  screen.blocks.map((block) => BLOCKS[block.kind](block)),
];

const heading = (title) => title && h("h2", title);
const fact = ([label, value]) => h("div.card", h("dt", label), h("dd", cell(value)));

const BLOCKS = {
  facts: ({ facts }) => h("dl.facts", facts.map(fact)),
  table: ({ title, columns, rows }) =>
    card(
      heading(title) || null,
      table(
        columns,
        rows.map((row) => row.map(cell)),
      ),
    ),
  text: ({ title, text }) => card(heading(title), h("pre.padded.text", text)),
  note: ({ note }) => h("p.muted", cell(note)),
  empty: ({ title, advice, command }) => card(null, empty(title, advice, h("code", command))),
};

function cell({ text, is_code, tone, link }) {
  const content = tone ? badge(text, tone) : is_code ? h("code", text) : text;
  if (!link) return content;
  const { page, ...query } = link;
  return h("a", { href: href(["pages", page], query) }, content);
}

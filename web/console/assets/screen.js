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
  h(
    "header",
    null,
    screen.trail.length > 0 && trail(screen.trail.map(cell)),
    h("h1", null, screen.title),
  ),
  screen.blocks.map((block) => BLOCKS[block.kind](block)),
];

const heading = (title) => title && h("h2", null, title);
const fact = ([label, value]) =>
  h("div.card", null, h("dt", null, label), h("dd", null, cell(value)));

const BLOCKS = {
  facts: ({ facts }) => h("dl.facts", null, facts.map(fact)),
  table: ({ title, columns, rows }) =>
    card(
      heading(title) || null,
      table(
        columns,
        rows.map((row) => row.map(cell)),
      ),
    ),
  text: ({ title, text }) => card(heading(title), h("pre.padded.text", null, text)),
  note: ({ note }) => h("p.muted", null, cell(note)),
  empty: ({ title, advice, command }) => card(null, empty(title, advice, h("code", null, command))),
};

function cell({ text, is_code, tone, link }) {
  const content = tone ? badge(text, tone) : is_code ? h("code", null, text) : text;
  if (!link) return content;
  const { page, ...query } = link;
  return h("a", { href: href(["pages", page], query) }, content);
}

// The read-only pages about the ensemble.

import * as api from "./api.js";
import { reporting } from "./dialog.js";
import {
  badge,
  button,
  card,
  empty,
  fill,
  h,
  href,
  remember,
  searchBox,
  table,
  trail,
} from "./dom.js";

/** The pages whose subject is any path. */
const WITH_PATHS = ["tree", "locks"];

export function screenView({ main, query, signal, wake }, page) {
  const path = searchBox("Go to a path", query.subject);
  const onsubmit = (event) => {
    event.preventDefault();
    const subject = `/${path.value.trim().replace(/^\/|\/$/g, "")}`;
    location.hash = href(["pages", page], { subject });
  };
  const filter = searchBox("Filter by name", query.filter, () => {
    query = { subject: query.subject ?? "", filter: filter.value.trim() };
    remember(href(["pages", page], query));
    wake();
  });
  const [header, content] = [h("header.summary"), h("div.stack")];
  const form = WITH_PATHS.includes(page) ? [h("form.row", { onsubmit }, path)] : [];
  main.append(h("div.row", header, form, filter), content);

  return async () => {
    const asked = query;
    const screen = await api.screen(page, asked, signal);
    if (asked !== query) return;
    if (query.subject) document.title = `${screen.title} · zabra`;
    filter.hidden = !screen.has_filter;
    fill(header, screen.trail.length > 0 && trail(screen.trail.map(cell)), h("h1", screen.title));
    fill(
      content,
      screen.blocks.map((block) => BLOCKS[block.kind](block)),
    );
  };
}

const heading = (title) => title && h("h2", title);
const fact = ([label, value]) => h("div.card", h("dt", label), h("dd", cell(value)));

const BLOCKS = {
  facts: ({ facts }) => h("dl.facts", facts.map(fact)),
  table: ({ title, columns, rows }) =>
    card(
      heading(title),
      table(
        columns,
        rows.map((row) => row.map(cell)),
      ),
    ),
  value: ({ title, text, path }) =>
    card(
      [
        heading(title),
        button(
          "Download",
          reporting(() => download(path)),
          "small.push",
        ),
      ],
      h("pre.padded.text", text),
    ),
  note: ({ parts }) =>
    h(
      "p.row.muted.note",
      parts.map((part) => h("span", cell(part))),
    ),
  empty: ({ title, advice, command }) =>
    card(null, empty(title, advice, command && h("code", command))),
};

async function download(path) {
  const address = URL.createObjectURL(await api.value(path));
  h("a", { href: address, download: path.split("/").pop() || "root" }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

function cell({ text, is_code, tone, link }) {
  const content = tone ? badge(text, tone) : is_code ? h("code", text) : text;
  return link ? h("a", { href: href(["pages", link.page], link.place) }, content) : content;
}

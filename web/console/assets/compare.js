// How an environment differs from another of its app.

import * as api from "./api.js";
import { diffs } from "./diff.js";
import { card, empty, fill, h, href, muted, notice } from "./dom.js";

export async function compareTab(page) {
  const { apps } = await api.get(["apps"], null, page.signal);
  const siblings = apps.find(({ name }) => name === page.app)?.environments ?? [];
  const others = siblings.map(({ env }) => env).filter((env) => env !== page.env);
  if (others.length === 0) {
    const create = h("a", { href: href(["apps"]) }, "Create another environment");
    return {
      element: card(
        null,
        empty(
          "Nothing to compare with",
          `${page.app} has no other environment that you may read.`,
          create,
        ),
      ),
    };
  }
  const result = h("div");
  const choice = h(
    "select",
    others.map((env) => h("option", env)),
  );
  choice.value = [page.query.with, ...others.filter((env) => env !== "default"), "default"].find(
    (env) => others.includes(env),
  );
  const compare = async () => {
    const from = choice.value;
    const shown = await api
      .get(["apps", page.app, "compare"], { from, to: page.env }, page.signal)
      .then(
        ({ changes }) => diffs(changes, `${from} and ${page.env} have the same values.`),
        (error) => notice("bad", error.message),
      );
    if (from === choice.value) fill(result, shown);
  };
  choice.onchange = () => {
    history.replaceState(null, "", page.href("compare", { with: choice.value }));
    compare();
  };
  await compare();
  const controls = h(
    "div.row",
    h("label.row", "From", choice),
    "to",
    h("b", page.env),
    h("span.push", muted("Values as instances get them, with default beneath.")),
  );
  return { element: h("div.stack", controls, result), onrelease: compare };
}

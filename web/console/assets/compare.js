// How an environment differs from another of its app, and carrying files from one to the other.

import * as api from "./api.js";
import { reporting } from "./dialog.js";
import { diffs } from "./diff.js";
import { badge, button, card, empty, fill, h, href, muted, remember } from "./dom.js";
import { whenChanged } from "./live.js";
import { promoteFrom } from "./release.js";

export function compareTab(page) {
  const element = h("div.stack");
  let chosen = page.query.with;
  const onchange = ({ target }) => {
    chosen = target.value;
    remember(page.href("compare", { with: chosen }));
    page.wake();
  };

  const draw = whenChanged(async ({ all, from }) => {
    if (!from) {
      const create = h("a", { href: href(["apps"]) }, "Create another environment");
      const advice = `${page.app} has no other environment that you may read.`;
      return fill(element, card(null, empty("Nothing to compare with", advice, create)));
    }
    const source = all.find(({ env }) => env === from);
    const { changes } = await api.get(
      ["apps", page.app, "compare"],
      { from, to: page.env },
      page.signal,
    );
    const mayCopy = page.environment.may_publish && source.stable;
    const carry = (label, file, style) =>
      button(
        label,
        reporting(() => promoteFrom(page, source, file)),
        style,
      );
    const notes = ({ name, change }) => [
      badge(
        { added: `only in ${page.env}`, removed: `only in ${from}` }[change] ?? "differs",
        "accent",
      ),
      mayCopy &&
        Object.hasOwn(source.stable.files, name) &&
        carry(`Copy to ${page.env}`, name, "small.push"),
    ];
    const option = ({ env }) =>
      env !== page.env && h("option", { selected: env === from, "data-key": env }, env);
    const controls = h(
      "div.row",
      h("label.row", "From", h("select", { onchange, "aria-label": "From" }, all.map(option))),
      "to",
      h("b", page.env),
      h("a", { href: href(["apps", page.app, from, "compare"], { with: page.env }) }, "Swap sides"),
      mayCopy && carry(`Promote ${from} to ${page.env}`, null, "plain.push"),
    );
    const legend = muted(
      `Files as instances get them, with default beneath: − is ${from}, + is ${page.env}.`,
    );
    fill(
      element,
      controls,
      legend,
      diffs(changes, `${from} and ${page.env} have the same files.`, notes),
    );
  });

  const refresh = async () => {
    const { apps } = await api.get(["apps"], null, page.signal);
    const all = apps.find(({ name }) => name === page.app)?.environments ?? [];
    const others = all.map(({ env }) => env).filter((env) => env !== page.env);
    const from = [chosen, ...others.filter((env) => env !== "default"), "default"].find((env) =>
      others.includes(env),
    );
    // Another app's release may lie beneath these, so any release counts.
    await draw({ all, from, apps });
  };
  return { element, refresh };
}

// One environment: what is out now, above one of its tabs.

import * as api from "./api.js";
import { compareTab } from "./compare.js";
import { badge, fill, h, href, trail } from "./dom.js";
import { filesTab } from "./files.js";
import { historyTab } from "./history.js";
import { whenChanged } from "./live.js";
import { deleteButton, protectButton } from "./manage.js";
import { proposalsTab } from "./proposals.js";
import { instancesTab, statusCard } from "./rollout.js";

/** A tab gets the `page`. It gives its `element`, and `refresh` to call once `page` is current. */
const TABS = {
  files: ["Files", filesTab],
  instances: ["Instances", instancesTab],
  proposals: ["Proposals", proposalsTab],
  history: ["History", historyTab],
  compare: ["Compare", compareTab],
};

export function environmentView({ main, ...context }, app, env, tabName = "files") {
  if (!Object.hasOwn(TABS, tabName)) return null;
  const base = ["apps", app, "envs", env];
  const page = {
    ...context,
    app,
    env,
    name: `${app}/${env}`,
    get: (parts, query) => api.get([...base, ...parts], query, context.signal),
    post: (parts, body) => api.post([...base, ...parts], body),
    href: (tab, query) => href(["apps", app, env, tab], query),
  };
  const [top, tab] = [h("div.stack"), TABS[tabName][1](page)];
  main.append(top, tab.element);

  // The files are large, so they are read only after a release here or in `default`.
  const readFiles = whenChanged(async () => (page.environment = await page.get([])));
  return async () => {
    const [rollout, { proposals }] = await Promise.all([
      page.get(["instances"]),
      page.get(["proposals"]),
    ]);
    await readFiles([rollout.environment, rollout.default]);
    // No receipt may show beside a release that it does not answer to.
    const { stable, canary } = rollout.environment;
    if (((canary ?? stable)?.number ?? 0) !== page.environment.latest) page.wake();
    Object.assign(page, { instances: rollout.instances, beneath: rollout.default, proposals });
    const onshown = await tab.refresh();
    fill(top, header(page), statusCard(page), tabs(page, tabName));
    return onshown;
  };
}

function header(page) {
  const { may_publish, is_protected, latest } = page.environment;
  return h(
    "header",
    trail([h("a", { href: href(["apps"]) }, "Configuration")]),
    h(
      "div.row",
      h("h1", page.app, h("span.muted", " / "), page.env),
      is_protected && badge("protected"),
      !may_publish && badge("read only"),
      h(
        "span.row.push",
        page.me.admin && page.me.access_control && protectButton(page),
        may_publish && latest > 0 && deleteButton(page.app, page.env),
      ),
    ),
  );
}

function tabs(page, current) {
  const link = ([name, [title]]) => {
    const count = name === "proposals" && page.proposals.length;
    const attributes = {
      href: page.href(name),
      "data-key": name,
      "aria-current": name === current && "page",
    };
    const isOfUse = count !== 0 || page.environment.is_protected || name === current;
    return (
      isOfUse && h("a", attributes, h("span", title), count > 0 && [" ", badge(count, "accent")])
    );
  };
  return h(
    "nav.tabs",
    { "aria-label": "Views of the environment" },
    Object.entries(TABS).map(link),
  );
}

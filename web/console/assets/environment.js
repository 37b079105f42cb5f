// One environment: what is out now, kept live, above one of its tabs.

import * as api from "./api.js";
import { compareTab } from "./compare.js";
import { badge, fill, h, href, trail } from "./dom.js";
import { filesTab } from "./files.js";
import { historyTab } from "./history.js";
import { instancesTab, statusCard } from "./rollout.js";

const TABS = {
  files: ["Files", filesTab],
  instances: ["Instances", instancesTab],
  history: ["History", historyTab],
  compare: ["Compare", compareTab],
};

/**
 * A tab gets the `page` and gives its `element`. It may also give `onrelease`, called when
 * `page.environment` is new, and `oninstances`, called when `page.instances` is.
 */
export async function showEnvironment({ main, query, signal }, app, env, tabName = "files") {
  if (!Object.hasOwn(TABS, tabName)) throw new Error("There is no such page.");
  const base = ["apps", app, "envs", env];
  const page = {
    app,
    env,
    query,
    signal,
    get: (parts, query) => api.get([...base, ...parts], query, signal),
    post: (parts, body) => api.post([...base, ...parts], body),
    href: (tab, query) => href(["apps", app, env, tab], query),
    async reload() {
      const environment = await page.get([]);
      if (environment.latest === page.environment.latest) return;
      page.environment = environment;
      showStatus();
      await tab.onrelease?.();
    },
  };
  [page.environment, { instances: page.instances }] = await Promise.all([
    page.get([]),
    page.get(["instances"]),
  ]);

  const [status, link] = [h("div"), h("span.push", { role: "status" })];
  const showStatus = () => fill(status, statusCard(page));
  const tabLink = ([name, [title]]) =>
    h("a", { href: page.href(name), "aria-current": name === tabName && "page" }, title);
  const tab = await TABS[tabName][1](page);
  showStatus();
  fill(
    main,
    h(
      "header",
      trail([h("a", { href: href(["apps"]) }, "Configuration")]),
      h(
        "div.row",
        h("h1", app, h("span.muted", " / "), env),
        !page.environment.may_publish && badge("read only"),
        link,
      ),
    ),
    status,
    h("nav.tabs", { "aria-label": "Views of the environment" }, Object.entries(TABS).map(tabLink)),
    tab.element,
  );
  tab.onshown?.();

  const ondata = async ({ environment, instances }) => {
    const latest = (environment.canary ?? environment.stable)?.number ?? 0;
    // The numbers come first, so that no receipt shows beside an earlier release than its own.
    if (latest !== page.environment.latest) await page.reload();
    page.instances = instances;
    fill(link, badge("live", "good"));
    showStatus();
    tab.oninstances?.();
  };
  await api.follow([...base, "instances", "events"], signal, ondata, () =>
    fill(link, badge("reconnecting…", "warning")),
  );
}

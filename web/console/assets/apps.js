// All apps and their environments, and searching them.

import * as api from "./api.js";
import { ask } from "./dialog.js";
import {
  badge,
  button,
  card,
  empty,
  field,
  fill,
  h,
  href,
  muted,
  plural,
  remember,
  searchBox,
  table,
  time,
} from "./dom.js";
import { drafts } from "./draft.js";
import { whenChanged } from "./live.js";
import { deleteButton } from "./manage.js";

const TYPING_MILLIS = 200;

export function appsView({ main, me, query, signal, wake }) {
  const mayCreate = me.admin || me.grants.some((grant) => grant.right === "publish");
  const create = () => mayCreate && button("New environment", askForEnvironment, "primary");
  const results = h("div.stack");
  let typing;
  const box = searchBox("Search names and values", query.q, () => {
    remember(href(["apps"], { q: box.value.trim() }));
    clearTimeout(typing);
    typing = setTimeout(wake, TYPING_MILLIS);
  });
  const tools = h("div.row.push.tools", box, create());
  main.append(h("header.row", h("h1", "Configuration"), tools), results);

  const draw = whenChanged(async ({ q, apps }) => {
    if (q) fill(results, hitsCard(await api.get(["search"], { q }, signal)));
    else fill(results, apps.length ? apps.map(appCard) : card(null, nothingYet(create())));
    tools.hidden = apps.length === 0 && !q;
  });
  return async () => {
    const { apps } = await api.get(["apps"], null, signal);
    await draw({ q: box.value.trim(), apps: withDrafts(apps) });
  };
}

/** Adds the environments that exist only as a draft. */
function withDrafts(apps) {
  for (const { app, env } of drafts.dirty()) {
    if (!apps.some(({ name }) => name === app)) apps.push({ name: app, environments: [] });
    const { environments } = apps.find(({ name }) => name === app);
    if (!environments.some((it) => it.env === env)) environments.push({ env });
  }
  return apps;
}

const nothingYet = (create) =>
  create
    ? empty(
        "No configuration yet",
        "Create an environment and add a file here, or publish one from a terminal.",
        [create, h("code", "zabra config publish shop/prod/limits.toml limits.toml")],
      )
    : empty(
        "Nothing to show",
        "Nothing that this token may read has been published. Ask an admin for a grant.",
      );

function appCard({ name, environments, may_delete }) {
  const row = ({ env, stable, canary, is_protected, proposals }) => {
    const latest = canary ?? stable;
    return [
      h(
        "span.row",
        h("a.name", { href: href(["apps", name, env]) }, env),
        is_protected && badge("protected"),
        drafts.of(name, env).isDirty && badge("draft", "accent"),
      ),
      h(
        "span.row",
        stable ? badge(`release ${stable.number}`) : muted("none"),
        canary && badge(`canary ${canary.number}`, "warning"),
        proposals > 0 &&
          h(
            "a",
            { href: href(["apps", name, env, "proposals"]) },
            badge(plural(proposals, "proposal"), "accent"),
          ),
      ),
      latest && plural(Object.keys(latest.files).length, "file"),
      latest && [
        latest.comment && h("div", latest.comment),
        muted(latest.author, " · "),
        time(latest.time),
      ],
    ];
  };
  const listing = table(["Environment", "Out now", "Files", "Last change"], environments.map(row));
  listing.classList.add("environments");
  return card([h("h2", name), may_delete && h("span.push", deleteButton(name))], listing);
}

function hitsCard({ hits, has_more }) {
  if (hits.length === 0) {
    return card(
      null,
      empty(
        "Nothing matches",
        "Names of apps, environments and files are searched, and each line of the files. Secrets are not.",
      ),
    );
  }
  const row = ({ app, env, file, line, text }) => [
    h(
      "a",
      { href: href(["apps", app, env], { file, line }) },
      [app, env, file].filter(Boolean).join("/"),
    ),
    line,
    h("code", text),
  ];
  const count = `${has_more ? "The first " : ""}${plural(hits.length, "result")}`;
  return card(h("h2", count), table(["Where", "Line", "Text"], hits.map(row)));
}

function askForEnvironment() {
  const [app, env] = ["shop", "prod"].map((placeholder) =>
    h("input", { required: true, placeholder }),
  );
  ask({
    title: "New environment",
    body: [
      h("div.row", field("App", app), field("Environment", env)),
      h(
        "p.muted",
        "It exists from its first release. The files of the environment ",
        h("code", "default"),
        " lie beneath those of all the others.",
      ),
    ],
    action: "Continue",
    submit: async () => {
      const [appName, envName] = [app.value.trim(), env.value.trim()];
      await api.get(["apps", appName, "envs", envName]);
      location.hash = href(["apps", appName, envName]);
    },
  });
}

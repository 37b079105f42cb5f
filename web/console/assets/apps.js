// All apps and their environments, and searching them.

import * as api from "./api.js";
import {
  ask,
  badge,
  button,
  card,
  empty,
  field,
  fill,
  h,
  href,
  muted,
  notice,
  pause,
  plural,
  table,
  time,
} from "./dom.js";
import { drafts } from "./draft.js";

const TYPING_MILLIS = 200;

export async function showApps({ main, me, query, signal }) {
  const { apps } = await api.get(["apps"], null, signal);
  const mayCreate = me.admin || me.grants.some((grant) => grant.right === "publish");
  const create = () => mayCreate && button("New environment", askForEnvironment, "primary");
  const results = h("div.stack");
  const label = "Search names and values";
  const box = h("input.search.push", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: query.q,
  });

  let typing = new AbortController();
  const search = async (delay) => {
    typing.abort();
    typing = new AbortController();
    const [q, current] = [box.value.trim(), AbortSignal.any([signal, typing.signal])];
    history.replaceState(null, "", href(["apps"], { q }));
    if (!q)
      return fill(results, apps.length ? apps.map(appCard) : card(null, nothingYet(create())));
    await pause(delay, current);
    const found = await api
      .get(["search"], { q }, current)
      .then(hitsCard, (error) => notice("bad", error.message));
    if (!current.aborted) fill(results, found);
  };
  box.oninput = () => search(TYPING_MILLIS);
  fill(
    main,
    h("header.row", h("h1", "Configuration"), apps.length > 0 && [box, create()]),
    results,
  );
  if (!signal.aborted) await search(0);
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

function appCard({ name, environments }) {
  const row = ({ env, stable, canary }) => {
    const latest = canary ?? stable;
    return [
      h(
        "span.row",
        h("a.name", { href: href(["apps", name, env]) }, env),
        drafts.of(name, env).isDirty && badge("draft", "accent"),
      ),
      h(
        "span.row",
        stable ? badge(`release ${stable.number}`) : muted("none"),
        canary && badge(`canary ${canary.number}`, "warning"),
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
  return card(h("h2", name), listing);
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

// The release that is out, and the instances that it has reached.

import { diffs } from "./diff.js";
import {
  badge,
  button,
  card,
  empty,
  fill,
  h,
  href,
  muted,
  notice,
  plural,
  searchBox,
  table,
  time,
} from "./dom.js";
import { whenChanged } from "./live.js";
import { abort, describeAudience, promote, widen } from "./release.js";

/** In the order in which they need attention. */
const TONES = { rejected: "bad", pending: "warning", applied: "good", fetched: "accent" };
const MAX_ROWS = 500;
const FILTER_FROM = 10;

/** Whether an instance refuses another environment's release, and not that of this page. */
const blamesOther = (page, { progress, blamed }) =>
  progress === "rejected" && blamed?.length > 0 && !blamed.includes(page.name);

/** The release of this page's environment that an instance really uses; 0 for none. */
function runs(page, status) {
  const used = status.verdict === "rejected" ? status.running : status;
  return (page.env === status.env ? used?.release : used?.default_release) ?? 0;
}

export const credits = ({ author, writer, approver }) =>
  [
    author,
    writer && writer !== author && `written by ${writer}`,
    approver && `approved by ${approver}`,
  ]
    .filter(Boolean)
    .join(", ");

export const statusCard = (page) => [releaseCard(page), defaultNotice(page)];

/** A canary of `default`, and a rejected release of it, bear on this environment's instances. */
function defaultNotice(page) {
  const { canary, stable } = page.beneath ?? {};
  const count = page.instances.filter(
    (it) => blamesOther(page, it) && it.blamed.includes(`${page.app}/default`),
  ).length;
  if (!canary && count === 0) return null;
  const link = h(
    "a",
    { href: href(["apps", page.app, "default", "instances"]) },
    `Release ${(canary ?? stable)?.number} of default`,
  );
  const state = [
    canary && `is a canary for ${describeAudience(canary.audience)}`,
    count > 0 && `is rejected by ${plural(count, "instance")} here`,
  ];
  return notice(count ? "bad" : "warning", link, ` ${state.filter(Boolean).join(", and ")}.`);
}

function releaseCard(page) {
  const { stable, canary, may_publish } = page.environment;
  const release = canary ?? stable;
  if (!release) return null;
  const isMeant = (status) => (!canary || status.in_canary) && !blamesOther(page, status);
  const reached = page.instances.filter(isMeant);
  const isRejected = reached.some(({ progress }) => progress === "rejected");
  const actions =
    canary &&
    may_publish &&
    h(
      "div.row",
      button("Abort", () => abort(page), "danger"),
      button("Widen", () => widen(page)),
      button("Promote", () => promote(page), isRejected ? "plain" : "primary"),
    );
  const others = Map.groupBy(
    page.instances.filter((status) => !isMeant(status)),
    (status) => runs(page, status),
  );
  const describe = ([number, { length }]) =>
    `${plural(length, "other")} on ${number ? `release ${number}` : "no known release"}`;
  return h(
    `section.card.status${canary ? ".canary" : ""}`,
    { "aria-label": "What is out now", "data-key": "status", tabindex: -1 },
    h(
      "div.row",
      h(
        "div.summary",
        h(
          "div.row",
          h("h2", `Release ${release.number}`),
          canary
            ? badge(`canary for ${describeAudience(canary.audience)}`, "warning")
            : kindBadge(release),
        ),
        h(
          "p.text",
          release.comment && `${release.comment} `,
          muted("by ", credits(release), " · "),
          time(release.time),
        ),
      ),
      actions,
    ),
    progress(
      reached,
      canary ? "No instance is in the canary yet." : "No instance is reading it.",
      [...others].map(describe).join(", "),
    ),
  );
}

export function kindBadge({ kind, source }) {
  const text = {
    rollback: `rollback to ${source}`,
    promote: `promoted from ${source}`,
    abort: "canary aborted",
  }[kind];
  return (
    kind !== "publish" && badge(text ?? kind, { canary: "warning", abort: "bad" }[kind] ?? "accent")
  );
}

function progress(instances, whenNone, note) {
  const counts = ["applied", "fetched", "rejected", "pending"]
    .map((state) => [state, instances.filter((instance) => instance.progress === state).length])
    .filter(([, count]) => count > 0);
  const segment = ([state, count]) => {
    const element = h(`div.${TONES[state]}`);
    element.style.flexGrow = count;
    return element;
  };
  return [
    counts.length > 0 && h("div.bar", { "aria-hidden": "true" }, counts.map(segment)),
    h(
      "div.row",
      counts.length
        ? counts.map(([state, count]) => badge(`${count} ${state}`, TONES[state]))
        : muted(whenNone),
      note && h("span.muted.push", note),
    ),
  ];
}

export function instancesTab(page) {
  const [list, changes] = [h("div"), h("div.stack")];
  const draw = () => {
    const wanted = filter.value.trim().toLowerCase();
    const matches = ({ instance: { name, address, labels } }) =>
      [name, address, ...labels].join(" ").toLowerCase().includes(wanted);
    filter.hidden = page.instances.length <= FILTER_FROM && !wanted;
    fill(
      list,
      card(
        null,
        page.instances.length ? instanceTable(page, page.instances.filter(matches)) : nobody(page),
      ),
    );
  };
  const filter = searchBox("Filter by name, address or label", "", draw);
  const drawChanges = whenChanged(async ([from, to]) => {
    const diff = to && (await page.get(["diff"], { from, to }));
    fill(changes, diff && [h("h2", "What the canary changes"), diffs(diff.changes)]);
  });
  const refresh = async () => {
    const { stable, canary } = page.environment;
    await drawChanges([stable?.number ?? 0, canary?.number]);
    draw();
  };
  return { element: h("div.stack", filter, list, changes), refresh };
}

const nobody = ({ app, env }) =>
  empty(
    "No instance is reading this environment",
    "Each running client is listed here with the release that it applied or rejected. To try one:",
    h("code", `zabra config sync ${app}/${env} ./config`),
  );

function instanceTable(page, instances) {
  const rank = (status) =>
    Object.keys(TONES).indexOf(status.progress) - (status.in_canary ? 0.5 : 0);
  const row = (status) => {
    const { env, instance, file, protocol, progress, reason, note, blamed, in_canary } = status;
    const about = [env !== page.env && env, instance.address, ...instance.labels];
    return [
      [
        h("span.row", h("span.name", instance.name), in_canary && badge("canary", "warning")),
        muted(about.filter(Boolean).join(" · ")),
      ],
      [
        badge(progress, TONES[progress]),
        blamesOther(page, status) && muted(` the release of ${blamed.join(", ")}`),
        progress === "rejected" && h("div.reason.text", reason),
        note && h("div.muted", note),
      ],
      runs(page, status)
        ? `release ${runs(page, status)}`
        : muted(status.verdict === "rejected" && !status.running ? "not reported" : "none"),
      [file ?? "all files", protocol !== "native" && muted(` · ${protocol}`)],
      time(status.time),
    ];
  };
  const shown = instances.toSorted((a, b) => rank(a) - rank(b)).slice(0, MAX_ROWS);
  return [
    table(["Instance", "State", "Runs", "Reads", "Reported"], shown.map(row)),
    instances.length > MAX_ROWS &&
      h(
        "p.padded.muted",
        `${instances.length - MAX_ROWS} more are counted above; filter to find one.`,
      ),
  ];
}

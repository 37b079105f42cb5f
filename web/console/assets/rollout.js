// The release that is out, and the instances that it has reached.

import { diffs } from "./diff.js";
import { badge, button, card, empty, fill, h, muted, plural, table, time } from "./dom.js";
import { abort, describeAudience, promote, widen } from "./release.js";

/** In the order in which they need attention. */
const TONES = { rejected: "bad", pending: "warning", applied: "good", fetched: "accent" };
const MAX_ROWS = 500;

export function statusCard(page) {
  const { stable, canary, may_publish } = page.environment;
  const release = canary ?? stable;
  if (!release) return null;
  const reached = page.instances.filter((instance) => !canary || instance.in_canary);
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
  const others = page.instances.length - reached.length;
  return h(
    `section.card.status${canary ? ".canary" : ""}`,
    { "aria-label": "What is out now" },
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
          muted("by ", release.author, " · "),
          time(release.time),
        ),
      ),
      actions,
    ),
    progress(
      reached,
      canary ? "No instance is in the canary yet." : "No instance is reading it.",
      canary && stable && `${plural(others, "other")} on release ${stable.number}`,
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

export async function instancesTab(page) {
  const [list, changes] = [h("div"), h("div.stack")];
  const oninstances = () =>
    fill(list, card(null, page.instances.length ? instanceTable(page) : nobody(page)));
  const onrelease = async () => {
    const { stable, canary } = page.environment;
    const diff =
      canary && (await page.get(["diff"], { from: stable?.number ?? 0, to: canary.number }));
    fill(changes, diff && [h("h2", "What the canary changes"), diffs(diff.changes)]);
  };
  oninstances();
  await onrelease();
  return { element: h("div.stack", list, changes), oninstances, onrelease };
}

const nobody = ({ app, env }) =>
  empty(
    "No instance is reading this environment",
    "Each running client is listed here with the release that it applied or rejected. To try one:",
    h("code", `zabra config sync ${app}/${env} ./config`),
  );

function instanceTable(page) {
  const rank = (status) =>
    Object.keys(TONES).indexOf(status.progress) - (status.in_canary ? 0.5 : 0);
  const row = ({
    env,
    instance,
    file,
    protocol,
    progress,
    reason,
    release,
    default_release,
    in_canary,
    time: millis,
  }) => [
    [
      h("span.row", h("span.name", instance.name), in_canary && badge("canary", "warning")),
      muted(
        [env !== page.env && env, instance.address, ...instance.labels].filter(Boolean).join(" · "),
      ),
    ],
    [badge(progress, TONES[progress]), progress === "rejected" && h("div.reason.text", reason)],
    (page.env === env ? release : default_release) || muted("none"),
    [file ?? "all files", protocol !== "native" && muted(` · ${protocol}`)],
    time(millis),
  ];
  const sorted = page.instances.toSorted((a, b) => rank(a) - rank(b));
  return [
    table(
      ["Instance", "State", "Release", "Reads", "Reported"],
      sorted.slice(0, MAX_ROWS).map(row),
    ),
    sorted.length > MAX_ROWS &&
      h("p.padded.muted", `${sorted.length - MAX_ROWS} more are counted above.`),
  ];
}

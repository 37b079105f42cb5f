// The kept releases, what each changed, and going back to one.

import { reporting } from "./dialog.js";
import { diffs } from "./diff.js";
import { badge, button, card, empty, fill, h, muted, time } from "./dom.js";
import { whenChanged } from "./live.js";
import { describeAudience, rollBack } from "./release.js";
import { credits, kindBadge } from "./rollout.js";

export function historyTab(page) {
  const element = h("div");
  let releases = [];
  /** The releases that are unfolded, each with its changes once they are read. */
  let opened;

  /** The release that `index` is compared with: 0 for none, or undefined if it is not kept. */
  const baseOf = (index) => {
    const [{ kind }, ...earlier] = releases.slice(index);
    // A canary is not what most instances had, so it is a base only for its own later steps.
    const base = earlier.find(
      (it) => kind === "abort" || kind === "canary" || it.kind !== "canary",
    );
    return base?.number ?? (releases.at(-1).number === 1 ? 0 : undefined);
  };

  const entry = (release, index) => {
    const { number, kind, comment, changed, audience } = release;
    const { stable, canary, may_publish } = page.environment;
    const isWidening = kind === "canary" && releases[index + 1]?.kind === "canary";
    const onclick = (event) => {
      event.preventDefault();
      if (!opened.delete(number)) opened.set(number, null);
      draw();
      page.wake();
    };
    const changes = () => {
      if (baseOf(index) === undefined)
        return muted(
          "The release before this one is no longer kept, so its changes cannot be shown.",
        );
      const none = isWidening
        ? `The files are those of release ${number - 1}.`
        : "No file changed.";
      return opened.get(number) ? diffs(opened.get(number), none) : muted("Reading…");
    };
    const mayReturn = may_publish && number !== stable?.number && number !== canary?.number;
    const back = h(
      "div.row",
      button(
        `Roll back to release ${number}`,
        reporting(() => rollBack(page, number)),
        "plain",
        { disabled: Boolean(canary) },
      ),
      canary && muted("Promote or abort the canary first."),
    );
    return h(
      "details.release",
      { open: opened.has(number), "data-key": number },
      h(
        "summary.row",
        { onclick },
        h("b", `Release ${number}`),
        number === stable?.number && badge("current", "good"),
        isWidening ? badge("canary widened", "warning") : kindBadge(release),
        h("span.comment", comment || muted(changed.join(", "))),
        h("span.push", muted(credits(release), " · "), time(release.time)),
      ),
      opened.has(number) &&
        h(
          "div.stack.detail",
          audience && h("p.muted", `For ${describeAudience(audience)}.`),
          changes(),
          mayReturn && back,
        ),
    );
  };

  const draw = () => {
    const add = h("a", { href: page.href("files") }, "Add a file and publish it");
    const none = empty("No releases yet", "Each release is listed here with its changes.", add);
    fill(element, card(null, releases.length ? releases.map(entry) : none));
  };
  const readReleases = whenChanged(async () => {
    ({ releases } = await page.get(["releases"]));
    draw();
  });
  const refresh = async () => {
    opened ??= new Map([[page.environment.latest, null]]);
    await readReleases(page.environment.latest);
    for (const [index, { number }] of releases.entries()) {
      if (opened.get(number) !== null || baseOf(index) === undefined) continue;
      const { changes } = await page.get(["diff"], { from: baseOf(index), to: number });
      if (opened.has(number)) opened.set(number, changes);
      draw();
    }
  };
  return { element, refresh };
}

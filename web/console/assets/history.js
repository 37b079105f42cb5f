// The kept releases, what each changed, and going back to one.

import { diffs } from "./diff.js";
import { badge, button, card, empty, fill, h, muted, notice, time, toast } from "./dom.js";
import { describeAudience, rollBack } from "./release.js";
import { kindBadge } from "./rollout.js";

export async function historyTab(page) {
  const element = h("div");
  const opened = new Set([page.environment.latest]);

  const entry = (release, index, releases) => {
    const { number, kind, comment, author, changed, audience } = release;
    const { stable, canary, may_publish } = page.environment;
    // A canary is not what most instances had, so it is no base, except for its own abort.
    const before = releases.slice(index + 1).find((it) => kind === "abort" || it.kind !== "canary");
    const detail = h("div.stack.detail");
    const ontoggle = async ({ target }) => {
      if (!target.open) return opened.delete(number);
      opened.add(number);
      const changes = await page.get(["diff"], { from: before?.number ?? 0, to: number }).then(
        (diff) => diffs(diff.changes, "No file changed."),
        (error) => notice("bad", error.message),
      );
      const back = () => rollBack(page, number).catch((error) => toast(error.message, "bad"));
      fill(
        detail,
        audience && h("p.muted", `For ${describeAudience(audience)}.`),
        changes,
        may_publish &&
          number !== stable?.number &&
          number !== canary?.number &&
          h(
            "div.row",
            button(`Roll back to release ${number}`, back, "plain", { disabled: Boolean(canary) }),
            canary && muted("Promote or abort the canary first."),
          ),
      );
    };
    return h(
      "details.release",
      { open: opened.has(number), ontoggle },
      h(
        "summary.row",
        h("b", `Release ${number}`),
        number === stable?.number && badge("current", "good"),
        kindBadge(release),
        h("span.comment", comment || muted(changed.join(", "))),
        h("span.push", muted(author, " · "), time(release.time)),
      ),
      detail,
    );
  };
  const onrelease = async () => {
    const { releases } = await page.get(["releases"]);
    const none = empty(
      "No releases yet",
      "Each release is listed here with its changes.",
      h("a", { href: page.href("files") }, "Add a file and publish it"),
    );
    fill(element, card(null, releases.length ? releases.map(entry) : none));
  };
  await onrelease();
  return { element, onrelease };
}

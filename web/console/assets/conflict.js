// What others released while a draft was being written.

import { diffs } from "./diff.js";
import { button, h, notice } from "./dom.js";

/** Whether the draft must be held against a later release before it can be published. */
export function isBehind(draft, { latest, canary }) {
  return draft.isDirty && !draft.isSending && draft.base !== latest && !canary;
}

export async function conflictCard(page, draft, onaccept) {
  const { latest, stable } = page.environment;
  const theirs = await page.get(["diff"], { from: draft.base, to: latest }).then(
    ({ changes }) => diffs(changes, "The files are the same as before."),
    (error) => (error.status === 404 ? notice("bad", error.message) : Promise.reject(error)),
  );
  const accept = () => {
    draft.base = latest;
    onaccept();
  };
  const title = stable
    ? `${stable.author} published release ${latest} while you were editing`
    : "This environment was deleted while you were editing";
  const advice =
    "Your text is kept below. It will replace the files that you changed, so copy in what you need from these changes.";
  return h(
    "section.card.conflict.stack.padded",
    { role: "alert" },
    h("div", h("h2", title), stable?.comment && h("p.text", stable.comment), h("p.muted", advice)),
    h("div.changes", theirs),
    h("div", button("Continue with my text", accept)),
  );
}

// Changes to a protected environment that wait for a second person.

import { ask, askWithComment, toast } from "./dialog.js";
import { diffs } from "./diff.js";
import { badge, button, card, empty, fill, h, muted, notice, time } from "./dom.js";
import { whenChanged } from "./live.js";
import { announce, describeAudience } from "./release.js";

const KINDS = { rollback: "a rollback", canary: "a canary", promote: "promoting the canary" };

export function proposalsTab(page) {
  const element = h("div.stack");
  const draw = whenChanged(async ([proposals]) => {
    const read = await Promise.all(proposals.map(({ number }) => page.get(["proposals", number])));
    const advice =
      "A change to a protected environment waits here until a second person approves it.";
    fill(
      element,
      read.length ? read.map((it) => entry(page, it)) : card(null, empty("No proposals", advice)),
    );
  });
  return { element, refresh: () => draw([page.proposals, page.environment.latest]) };
}

function entry(page, { proposal, changes }) {
  const { number, kind, author, comment, audience, is_stale } = proposal;
  const isOwn = author === page.me.name;
  const actions = h(
    "div.row",
    isOwn && !is_stale && muted("Someone else must approve your proposal."),
    button(isOwn ? "Withdraw" : "Reject", () => reject(page, number, isOwn), "danger.push"),
    button("Approve", () => approve(page, proposal, changes), "primary", {
      disabled: isOwn || is_stale,
    }),
  );
  return card(
    [
      h("h2", `Proposal ${number}`),
      KINDS[kind] && badge(KINDS[kind], "accent"),
      h("span.push", muted(author, " · "), time(proposal.time)),
    ],
    h(
      "div.stack.padded",
      comment && h("p.text", comment),
      audience && muted(`For ${describeAudience(audience)}.`),
      is_stale &&
        notice("warning", "The environment has changed since. Reject this, and propose it again."),
      diffs(changes, "No file changes."),
      page.environment.may_publish && actions,
    ),
  );
}

/** The digest makes the service refuse anything but the changes that were shown. */
function approve(page, { number, digest }, changes) {
  ask({
    title: `Approve proposal ${number} for ${page.name}`,
    body: h("div.changes", diffs(changes, "No file changes.")),
    action: "Approve and release",
    isWide: true,
    submit: async () =>
      announce(page, await page.post(["proposals", number, "approve"], { digest })),
  });
}

function reject(page, number, isOwn) {
  const action = `${isOwn ? "Withdraw" : "Reject"} proposal`;
  const submit = async (comment) => {
    await page.post(["proposals", number, "reject"], { comment });
    toast(`Proposal ${number} is closed.`);
    page.wake();
  };
  askWithComment({ title: `${action} ${number}`, action, submit });
}

// The dialogs that make a release. Each is conditional on the release that the user was shown.

import { isOutage } from "./api.js";
import { ask, askWithComment, toast } from "./dialog.js";
import { describeProblem, previewed } from "./diff.js";
import { field, h, notice, plural } from "./dom.js";

export const describeAudience = ({ labels, addresses, percent }) =>
  [...labels.map((label) => `label ${label}`), ...addresses, percent && `${percent}%`]
    .filter(Boolean)
    .join(", ");

function audienceFields() {
  const input = (placeholder, more) => h("input", { placeholder, ...more });
  const [labels, addresses] = [input("e.g. beta, eu"), input("e.g. 10.1.0.0/16")];
  const percent = input("e.g. 5", { type: "number", min: 0, max: 100 });
  const autoAbort = h("input", { type: "checkbox" });
  const words = ({ value }) => value.split(/[\s,]+/).filter(Boolean);
  return {
    element: h(
      "fieldset.stack",
      h(
        "div.row",
        field("Labels", labels),
        field("Addresses", addresses),
        field("Percent", percent),
      ),
      h("label.row", autoAbort, "Abort as soon as an instance rejects it"),
    ),
    read: () => ({
      labels: words(labels),
      addresses: words(addresses),
      percent: Number(percent.value),
      auto_abort: autoAbort.checked,
    }),
  };
}

/** The last request that got no answer, as text, and its id. */
let unanswered = {};

/** Gives `body` an id. One that is sent again keeps its id, so the service makes one release. */
function identify(page, body) {
  const text = JSON.stringify([page.name, body]);
  if (unanswered.text !== text)
    unanswered = { text, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  return { ...body, request_id: unanswered.id };
}

/** Tells what came of a step, and goes to where its effect shows unless the user has moved on. */
export function announce(page, { release, is_new, proposal, warnings = [] }) {
  unanswered = {};
  let text = `Proposal ${proposal?.number} waits for a second person.`;
  if (release)
    text = is_new
      ? `Release ${release.number} is out.`
      : `Nothing changed: release ${release.number} has these files.`;
  toast([text, ...warnings.map(describeProblem)].join("\n"), warnings.length ? "warning" : "good");
  if (document.querySelector("dialog[open] [aria-busy=true]"))
    location.hash = page.href(proposal ? "proposals" : "instances");
  page.wake();
}

/** The choice between every instance and a canary. `onchange` is told which. */
function audienceChoice(onchange) {
  const audience = audienceFields();
  const change = () => {
    // A hidden field that is not disabled could stop the form with an error that nobody sees.
    audience.element.hidden = audience.element.disabled = !some.checked;
    onchange(some.checked);
  };
  const choice = (checked) =>
    h("input", { type: "radio", name: "audience", checked, onchange: change });
  const [everyone, some] = [choice(true), choice(false)];
  audience.element.hidden = audience.element.disabled = true;
  const choices = h(
    "div.row.choices",
    { role: "radiogroup", "aria-label": "Who gets it" },
    h("label.row", everyone, "Every instance"),
    h("label.row", some, "A canary: only some instances"),
  );
  return {
    element: [choices, audience.element],
    read: () => (some.checked ? audience.read() : null),
  };
}

/** `onchange` is called when the draft is sent and when that ends, `onconflict` if it came too late. */
export function review(page, draft, preview, { onchange, onconflict }) {
  const verb = page.environment.is_protected ? "Propose" : "Publish";
  const comment = h("input", {
    value: draft.comment,
    placeholder: "Why, for the history",
    autofocus: true,
  });
  comment.oninput = () => (draft.comment = comment.value);
  const audience = audienceChoice(
    (isCanary) => (dialog.confirm.textContent = isCanary ? `${verb} canary` : verb),
  );
  const submit = async () => {
    const files = draft.changes(page.environment);
    const body = identify(page, {
      files,
      base: draft.base,
      comment: comment.value,
      canary: audience.read(),
    });
    draft.sent = { id: body.request_id, files: new Map(draft.files), dialog: dialog.element };
    draft.isSending = true;
    onchange();
    try {
      const outcome = await page.post(["releases"], body);
      draft.settle(outcome.release);
      announce(page, outcome);
    } catch (error) {
      if (!isOutage(error)) draft.sent = null;
      if (error.error !== "conflict") throw error;
      onconflict();
    } finally {
      draft.isSending = false;
      onchange();
    }
  };
  const dialog = ask({
    title: `Review release ${draft.base + 1} of ${page.name}`,
    isWide: true,
    body: [previewed(preview), field("Comment", comment), audience.element],
    action: verb,
    submit,
  });
}

function step(page, { route, fields = () => ({}), base = page.environment.latest, ...form }) {
  const submit = async (comment) =>
    announce(page, await page.post(route, identify(page, { ...fields(), base, comment })));
  const needsReview = page.environment.is_protected && route.at(-1) !== "abort";
  const note =
    needsReview && h("p.muted", "This becomes a proposal for a second person to approve.");
  return askWithComment({ ...form, body: [form.body, note], submit });
}

const inCanary = (page, ...states) =>
  page.instances.filter((it) => it.in_canary && states.includes(it.progress));

export function promote(page) {
  const [rejections, reached] = [inCanary(page, "rejected"), inCanary(page, "applied", "fetched")];
  step(page, {
    title: `Promote release ${page.environment.latest}`,
    body: [
      h("p", "Every instance will get the canary's files."),
      rejections.length > 0 &&
        notice("warning", `${plural(rejections.length, "instance")} rejected them.`),
      reached.length === 0 && notice("warning", "No instance runs them yet, so they are untried."),
    ],
    action: "Promote to all",
    route: ["canary", "promote"],
  });
}

export function abort(page) {
  const names = inCanary(page, "rejected").map(({ instance }) => instance.name);
  step(page, {
    title: `Abort release ${page.environment.latest}`,
    body: h("p", "The canary's instances will go back to the files that the others have."),
    comment: names.length > 0 && `rejected by ${names.slice(0, 3).join(", ")}`,
    action: "Abort canary",
    route: ["canary", "abort"],
  });
}

export function widen(page) {
  const audience = audienceFields();
  step(page, {
    title: "Widen the canary",
    body: [
      h("p", `It is now for ${describeAudience(page.environment.canary.audience)}. Add:`),
      audience.element,
    ],
    action: "Widen canary",
    route: ["canary", "widen"],
    fields: () => ({ canary: audience.read() }),
  });
}

export async function rollBack(page, to) {
  const base = page.environment.latest;
  const diff = await page.get(["diff"], { from: base, to });
  step(page, {
    title: `Roll back to release ${to}`,
    body: [
      h("p", `This makes release ${base + 1}, for every instance, with these changes:`),
      previewed(diff, "None: the files are the same."),
    ],
    action: "Roll back",
    route: ["rollback"],
    fields: () => ({ to }),
    isWide: true,
    base,
  });
}

/** Carries the stable release of the environment `source` here, or one `file` of it. */
export async function promoteFrom(page, source, file) {
  const from = { env: source.env, release: source.stable.number, file };
  const preview = await page.post(["preview"], { from });
  if (preview.problems.length) throw new Error(preview.problems.map(describeProblem).join("\n"));
  const audience = audienceChoice(() => {});
  step(page, {
    title: `Promote ${file ?? `release ${from.release}`} from ${from.env} to ${page.env}`,
    body: [previewed(preview, "Nothing would change."), audience.element],
    action: "Promote",
    route: ["releases"],
    fields: () => ({ from, canary: audience.read() }),
    isWide: true,
    base: preview.base,
  });
}

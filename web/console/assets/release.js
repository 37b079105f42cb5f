// The dialogs that make a release. Each is conditional on the release that the user was shown.

import { diffs } from "./diff.js";
import { ask, field, h, notice, plural, toast } from "./dom.js";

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
      "div.stack",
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

const commentInput = (value) =>
  h("input", { value, placeholder: "Why, for the history", autofocus: true });

async function announce(page, { release, is_new }) {
  toast(
    is_new
      ? `Release ${release.number} is out.`
      : `Nothing changed: release ${release.number} has these files.`,
  );
  if (location.hash === page.href("instances")) await page.reload();
  else location.hash = page.href("instances");
}

/** `onconflict` is called, with the dialog closed, if someone else released meanwhile. */
export function review(page, draft, changes, onconflict) {
  const comment = commentInput(draft.comment);
  comment.oninput = () => (draft.comment = comment.value);
  const audience = audienceFields();
  const choice = (checked) => h("input", { type: "radio", name: "audience", checked, onchange });
  const [everyone, some] = [choice(true), choice(false)];
  function onchange() {
    audience.element.hidden = !some.checked;
    dialog.confirm.textContent = some.checked ? "Publish canary" : "Publish";
  }
  const dialog = ask({
    title: `Review release ${draft.base + 1} of ${page.app}/${page.env}`,
    isWide: true,
    body: [
      h("div.changes", diffs(changes)),
      field("Comment", comment),
      h(
        "div.row.choices",
        { role: "radiogroup", "aria-label": "Who gets it" },
        h("label.row", everyone, "Every instance"),
        h("label.row", some, "A canary: only some instances"),
      ),
      audience.element,
    ],
    action: "Publish",
    submit: async () => {
      const canary = some.checked ? audience.read() : null;
      const body = {
        files: draft.changes(page.environment),
        base: draft.base,
        comment: comment.value,
        canary,
      };
      try {
        const published = await page.post(["releases"], body);
        draft.discard();
        await announce(page, published);
      } catch (error) {
        if (error.error !== "conflict") throw error;
        await onconflict();
      }
    },
  });
  onchange();
}

function step(
  page,
  { title, body, action, route, fields = () => ({}), base = page.environment.latest },
) {
  const comment = commentInput();
  const submit = async () =>
    announce(page, await page.post(route, { ...fields(), base, comment: comment.value }));
  ask({
    title,
    body: [body, field("Comment", comment)],
    action,
    submit,
    isWide: action === "Roll back",
  });
}

export function promote(page) {
  const rejections = page.instances.filter(
    (it) => it.in_canary && it.progress === "rejected",
  ).length;
  step(page, {
    title: `Promote release ${page.environment.latest}`,
    body: [
      h("p", "Every instance will get the canary's files."),
      rejections > 0 && notice("warning", `${plural(rejections, "instance")} rejected them.`),
    ],
    action: "Promote to all",
    route: ["canary", "promote"],
  });
}

export function abort(page) {
  step(page, {
    title: `Abort release ${page.environment.latest}`,
    body: h("p", "The canary's instances will go back to the files that the others have."),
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
  const { changes } = await page.get(["diff"], { from: base, to });
  step(page, {
    title: `Roll back to release ${to}`,
    body: [
      h("p", `This makes release ${base + 1}, for every instance, with these changes:`),
      h("div.changes", diffs(changes, "None: the files are the same.")),
    ],
    action: "Roll back",
    route: ["rollback"],
    fields: () => ({ to }),
    base,
  });
}

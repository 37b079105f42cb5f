// Protecting and deleting environments.

import * as api from "./api.js";
import { ask, reporting, toast } from "./dialog.js";
import { button, card, field, h, href, notice, plural, table } from "./dom.js";
import { drafts } from "./draft.js";

const MAX_READERS = 100;

export function protectButton(page) {
  const { is_protected } = page.environment;
  const action = is_protected ? "Stop protecting" : "Protect";
  const effect = is_protected
    ? "Anyone who may publish can then change it alone."
    : "Every change to it then becomes a proposal, which a second person approves or rejects.";
  const submit = async () => {
    await page.post(["protection"], { is_protected: !is_protected });
    page.wake();
  };
  return button(
    action,
    () => ask({ title: `${action} ${page.name}?`, body: h("p", effect), action, submit }),
    "small",
  );
}

/** Without `env` it deletes the whole app. */
export const deleteButton = (app, env) =>
  button(
    env ? "Delete" : "Delete app",
    reporting(() => askToDelete(app, env)),
    "small.danger",
  );

async function askToDelete(app, env) {
  const [name, base] = env ? [`${app}/${env}`, ["apps", app, "envs", env]] : [app, ["apps", app]];
  const { instances } = await api.get([...base, "readers"]);
  const row = ({ env, instance }) => [instance.name, env, instance.address];
  const input = h("input", { required: true, autofocus: true, autocomplete: "off" });
  const submit = async () => {
    if (input.value.trim() !== name) throw new Error(`Type ${name} to delete it.`);
    // Without readers here, the service refuses if one has come since.
    await api.remove(base, { force: instances.length > 0 });
    for (const draft of drafts.dirty())
      if (draft.app === app && draft.env === (env ?? draft.env)) draft.discard();
    toast(`${name} is deleted.`);
    location.hash = href(["apps"]);
  };
  const readers = [
    notice("warning", `It is still read by ${plural(instances.length, "instance")}.`),
    h(
      "div.changes",
      card(
        null,
        table(["Instance", "Environment", "Address"], instances.slice(0, MAX_READERS).map(row)),
      ),
    ),
  ];
  ask({
    title: `Delete ${name}?`,
    body: [
      h("p", "Its files and history go for good."),
      instances.length > 0 ? readers : h("p.muted", "No instance is reading it."),
      field("Its name, to confirm", input),
    ],
    action: "Delete for good",
    submit,
  });
}

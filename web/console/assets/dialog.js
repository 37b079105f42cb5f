// Modal forms, and messages that fade.

import { button, field, fill, h, muted, notice, rescueFocus } from "./dom.js";

const TOAST_MILLIS = 8000;

export const toasts = h("div.toasts", { role: "status" });

export function toast(text, tone = "good") {
  const message = notice(tone, text);
  toasts.replaceChildren(message);
  setTimeout(() => message.remove(), TOAST_MILLIS);
}

/** A listener that runs `action`, and tells of its failure. */
export const reporting = (action) => () => action().catch((error) => toast(error.message, "bad"));

/** Opens a form. `submit` runs when it is confirmed; if that throws, the form stays and says why. */
export function ask({ title, body, action, submit, isWide }) {
  const outcome = h("div", { role: "status" });
  const confirm = h("button.primary", action);
  const cancel = button("Cancel", () => dialog.close());
  const setBusy = (isBusy) => {
    // A disabled button would lose the focus.
    confirm.ariaDisabled = form.ariaBusy = isBusy;
    // What was sent cannot be called back.
    cancel.textContent = isBusy ? "Close" : "Cancel";
    fill(outcome, isBusy && muted("Working… It goes on if you close this."));
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    setBusy(true);
    try {
      await submit();
      dialog.close();
    } catch (error) {
      setBusy(false);
      if (dialog.open) fill(outcome, notice("bad", error.message));
      else toast(error.message, "bad");
    }
  };
  const onclose = () => {
    dialog.remove();
    rescueFocus();
  };
  const footer = h("footer.row", cancel, confirm);
  const form = h("form.stack", { onsubmit }, h("h2", title), body, outcome, footer);
  const dialog = h(isWide ? "dialog.wide" : "dialog", { "aria-label": title, onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
  return { confirm, element: dialog };
}

/** As `ask`, with a field whose text `submit` gets. */
export function askWithComment({ body, submit, comment, ...rest }) {
  const input = h("input", {
    value: comment,
    placeholder: "Why, for the history",
    autofocus: true,
  });
  return ask({ ...rest, body: [body, field("Comment", input)], submit: () => submit(input.value) });
}

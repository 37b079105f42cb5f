// Building blocks. Text only ever enters the page as text nodes: nothing here parses HTML, and the
// page's content security policy would refuse it.

/** Makes an element from "tag.class.class", any attributes and `on...` listeners, and children. */
export function h(selector, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** Replaces an element's children if they differ, leaving the keyboard where it was. */
export function fill(parent, ...children) {
  const next = h("div", children);
  const old = parent.childNodes;
  const isSame = (node, index) => node.isEqualNode(old[index]);
  if (old.length === next.childNodes.length && [...next.childNodes].every(isSame)) return;
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const twins = (root) =>
    [...root.querySelectorAll(focused.tagName)].filter(
      (other) => other.firstChild?.textContent === focused.firstChild?.textContent,
    );
  const place = focused && twins(parent).indexOf(focused);
  parent.replaceChildren(...next.childNodes);
  if (focused) twins(parent)[place]?.focus({ preventScroll: true });
}

/** The address of a view. */
export function href(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => isPresent(value) && value !== "");
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${parts.map(encodeURIComponent).join("/")}${search}`;
}

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const muted = (...text) => h("span.muted", text);
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const field = (label, input) => h("label.field", label, input);

export const button = (label, onclick, style = "plain", attributes = {}) =>
  h(`button.${style}`, { type: "button", onclick, ...attributes }, label);

export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, content);

export const card = (heading, ...content) =>
  h("section.card", heading && h("header.row", heading), content);

export const empty = (title, advice, next) => h("div.empty", h("h2", title), h("p", advice), next);

export const trail = (links) =>
  h(
    "nav.trail",
    { "aria-label": "Breadcrumb" },
    links.map((link) => h("span", link)),
  );

export function table(columns, rows) {
  const head = h(
    "tr",
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  const labelled = (cell, index) => h("td", { "data-label": columns[index] }, h("div", cell));
  const body = rows.map((row) => h("tr", row.map(labelled)));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

export function time(millis) {
  const date = new Date(millis);
  const isToday = date.toDateString() === new Date().toDateString();
  const style = isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" };
  return h("time.muted", { title: date.toString() }, date.toLocaleString(undefined, style));
}

/**
 * Opens a modal form. `submit` runs when it is confirmed. The form stays open if that returns
 * `false`, or throws, in which case the error is shown in it.
 */
export function ask({ title, body, action, submit, isWide }) {
  const problem = h("div", { hidden: true });
  const confirm = h("button.primary", action);
  let isBusy = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = problem.hidden = true;
    try {
      if ((await submit()) !== false) dialog.close();
    } catch (error) {
      fill(problem, notice("bad", error.message));
      problem.hidden = false;
    }
    isBusy = false;
  };
  const footer = h(
    "footer.row",
    button("Cancel", () => dialog.close()),
    confirm,
  );
  const form = h("form.stack", { onsubmit }, h("h2", title), body, problem, footer);
  const attributes = { "aria-label": title, onclose: () => dialog.remove() };
  const dialog = h(isWide ? "dialog.wide" : "dialog", attributes, form);
  document.body.append(dialog);
  dialog.showModal();
  return { confirm, close: () => dialog.close() };
}

const TOAST_MILLIS = 5000;
export const toasts = h("div.toasts", { role: "status" });

export function toast(text, tone = "good") {
  const message = notice(tone, text);
  toasts.replaceChildren(message);
  setTimeout(() => message.remove(), TOAST_MILLIS);
}

/** Waits `millis`, or until `signal` aborts. */
export function pause(millis, signal) {
  const over = AbortSignal.any([signal, AbortSignal.timeout(millis)]);
  return new Promise((resolve) => (over.aborted ? resolve() : (over.onabort = resolve)));
}

// Building blocks. Text only ever enters the page as text nodes: nothing here parses HTML, and the
// page's content security policy would refuse it.

/** Makes an element from "tag.class.class", any attributes and `on...` listeners, and children. */
export function h(selector, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => isPresent(child) && child !== ""));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

/**
 * Brings an element's children up to date. It changes the nodes that are there, so the focus, a
 * selection and scrolling all stay. `children` must be new nodes that nothing else refers to.
 */
export function fill(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  patch(parent, h("div", children));
  if (hadFocus) rescueFocus();
}

/** Nodes of one kind stand for each other. `data-key` tells rows and buttons apart. */
const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.className}`;

function patch(parent, model) {
  let next = parent.firstChild;
  const dropUpTo = (end) => {
    while (next !== end) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const wanted of [...model.childNodes]) {
    let twin = next;
    while (twin && kindOf(twin) !== kindOf(wanted)) twin = twin.nextSibling;
    if (twin) {
      dropUpTo(twin);
      update(twin, wanted);
      next = twin.nextSibling;
    } else parent.insertBefore(wanted, next);
  }
  dropUpTo(null);
}

function update(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    // The content security policy allows no style attribute to be set.
    else if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  [node.onclick, node.onchange] = [model.onclick, model.onchange];
  patch(node, model);
}

/** If what had the keyboard is gone, gives it to the top of the view. */
export function rescueFocus() {
  if (document.activeElement !== document.body) return;
  const heir = document.querySelector("main .status") ?? document.querySelector("main");
  heir?.focus({ preventScroll: true });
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
  h(`button.${style}`, { type: "button", "data-key": label, onclick, ...attributes }, label);

export const searchBox = (label, value, oninput) =>
  h("input.search", { type: "search", placeholder: label, "aria-label": label, value, oninput });

export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, content);

export function card(heading, ...content) {
  const header = heading ? h("header.row", heading) : null;
  return h("section.card", { "data-key": header?.firstChild.textContent }, header, content);
}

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
  for (const row of body)
    row.dataset.key = (row.querySelector(".name") ?? row.firstChild).textContent;
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

export function time(millis) {
  const date = new Date(millis);
  const isToday = date.toDateString() === new Date().toDateString();
  const style = isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" };
  return h("time.muted", { title: date.toString() }, date.toLocaleString(undefined, style));
}

/** Waits `millis`, or until `signal` aborts. */
export function pause(millis, signal) {
  const over = AbortSignal.any([signal, AbortSignal.timeout(millis)]);
  return new Promise((resolve) => (over.aborted ? resolve() : (over.onabort = resolve)));
}

/** Changes the address of the view that is open, so that Back and a reload come to this state. */
export const remember = (address) => history.replaceState(null, "", address);

// Signing in, the frame around every view, and choosing the view for an address.

import * as api from "./api.js";
import { appsView } from "./apps.js";
import { toasts } from "./dialog.js";
import { button, field, h, href, notice } from "./dom.js";
import { drafts } from "./draft.js";
import { environmentView } from "./environment.js";
import { show } from "./live.js";
import { screenView } from "./screen.js";

const RETRY_MILLIS = 1000;
const THEME = "zabra-theme";
const PAGES = ["Servers", "Sessions", "Tree", "Services", "Locks", "Queues"];
const root = document.documentElement;
const brand = () =>
  h(
    "a.brand",
    { href: "#/" },
    h("img", { src: "console/logo.svg", alt: "", width: 26, height: 26 }),
    "zabra",
  );

/** The signed-in frame, or null. */
let frame = null;
let view = new AbortController();

async function start() {
  try {
    frame = layFrame(await api.get(["whoami"]));
    route();
  } catch (error) {
    if (!api.isOutage(error))
      return showSignIn(api.token.get() || error.status !== 401 ? error.message : null);
    document.body.replaceChildren(
      h("main", notice("warning", h("b", "Not live. "), error.message)),
    );
    setTimeout(start, RETRY_MILLIS);
  }
}

function showSignIn(problem) {
  frame = null;
  view.abort();
  // The next person at this tab must find nothing of the last one's.
  drafts.clear();
  toasts.replaceChildren();
  api.token.clear();
  document.title = "Sign in · zabra";
  const token = h("input", {
    type: "password",
    required: true,
    placeholder: "name:secret",
    autocomplete: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    api.token.set(token.value.trim());
    start();
  };
  document.body.replaceChildren(
    h(
      "main",
      h(
        "form.card.stack.sign-in",
        { onsubmit },
        brand(),
        h("h1", "Sign in"),
        field("Token", token),
        problem && notice("bad", problem),
        h("button.primary", "Sign in"),
        h("p.muted", "An admin makes one with ", h("code", "zabra config token create"), "."),
      ),
    ),
  );
  token.focus();
}

function signOut() {
  if (drafts.dirty().length > 0 && !confirm("Sign out and discard your unpublished changes?"))
    return;
  showSignIn();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

function layFrame(me) {
  const item = (parts, title) => h("a.item", { href: href(parts) }, title);
  const nav = h(
    "nav",
    { "aria-label": "Sections" },
    item(["apps"], "Configuration"),
    h("h2", "Ensemble"),
    PAGES.map((title) => item(["pages", title.toLowerCase()], title)),
  );
  const account = h(
    "div.account.row",
    h(
      "p.muted",
      me.access_control
        ? ["Signed in as ", h("b", me.name)]
        : "No tokens yet: open to this machine only.",
    ),
    button("Theme", switchTheme, "small", { title: "Switch between light and dark" }),
    me.access_control && button("Sign out", signOut, "small"),
  );
  const outlet = h("main", { tabindex: -1 });
  document.body.replaceChildren(
    button("Skip to content", () => outlet.focus(), "skip"),
    h("div.frame", h("aside.sidebar", brand(), nav, account), outlet),
    toasts,
  );
  return { me, nav, outlet };
}

function route() {
  if (!frame) return;
  view.abort();
  view = new AbortController();
  document.querySelector("dialog")?.close();
  const { me, nav, outlet } = frame;
  const [address, search] = location.hash.slice(2).split("?");
  const [section, ...parts] = (address || "apps").split("/").map(decode);
  const query = Object.fromEntries(new URLSearchParams(search));
  const current = href(section === "pages" ? [section, parts[0]] : [section]);
  for (const item of nav.querySelectorAll("a"))
    item.ariaCurrent = item.hash === current ? "page" : null;
  const title = section === "apps" && parts.slice(0, 2).join("/");
  document.title = `${title || nav.querySelector("[aria-current]")?.textContent || "Not found"} · zabra`;
  const open = { apps: parts.length >= 2 ? environmentView : appsView, pages: screenView };
  const { signal } = view;
  show(outlet, signal, (main, wake) => {
    const context = { main, me, query, signal, wake };
    return (Object.hasOwn(open, section) && open[section](context, ...parts)) || noSuchPage;
  });
  outlet.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function noSuchPage() {
  throw Object.assign(new Error("There is no such page."), { status: 404 });
}

addEventListener("hashchange", route);
addEventListener("unauthorized", ({ detail }) => frame && showSignIn(detail.message));
addEventListener("beforeunload", (event) => drafts.dirty().length > 0 && event.preventDefault());
if (localStorage.getItem(THEME)) root.dataset.theme = localStorage.getItem(THEME);
start();

// Calls to the service. Addresses are relative, so the console also works under a proxy's prefix.

const TOKEN = "zabra-token";
const PATIENCE_MILLIS = 30_000;

/** The token lasts as long as the tab, and is never a cookie, so no other site can use it. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (text) => sessionStorage.setItem(TOKEN, text),
  clear: () => sessionStorage.removeItem(TOKEN),
};

/** Whether an error may pass by itself. The request may then have taken effect all the same. */
export const isOutage = (error) => !(error.status <= 500);

async function send(address, { method, body, signal, as = "json" }) {
  const headers = {};
  // Basic, because a header cannot carry a token whose name is not Latin.
  const bytes = new TextEncoder().encode(token.get() ?? "");
  if (bytes.length) headers.authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  if (body) headers["content-type"] = "application/json";
  const ends = AbortSignal.any([AbortSignal.timeout(PATIENCE_MILLIS), signal].filter(Boolean));
  const lost = () => {
    const doubt = method && !address.endsWith("/preview") && "It may have done this; try again.";
    throw new Error(`The service does not answer. ${doubt || "Check that it is running."}`);
  };
  const options = { method, body: body && JSON.stringify(body), headers, signal: ends };
  const response = await fetch(address, options).catch(lost);
  if (response.ok) return response[as]().catch(lost);
  const refusal = await response.json().catch(() => ({}));
  const error = new Error(`The service answered with status ${response.status}.`);
  Object.assign(error, refusal, { status: response.status });
  if (error.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
  throw error;
}

const path = (parts, query) =>
  parts.map(encodeURIComponent).join("/") + (query ? `?${new URLSearchParams(query)}` : "");

export const get = (parts, query, signal) => send(`api/v1/${path(parts, query)}`, { signal });
export const post = (parts, body) => send(`api/v1/${path(parts)}`, { method: "POST", body });
export const remove = (parts, query) => send(`api/v1/${path(parts, query)}`, { method: "DELETE" });
export const screen = (page, query, signal) =>
  send(`console/pages/${path([page], query)}`, { signal });
export const value = (subject) => send(`console/${path(["value"], { subject })}`, { as: "blob" });

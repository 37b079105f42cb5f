// Calls to the service. Addresses are relative, so the console also works under a proxy's prefix.

import { pause } from "./dom.js";

const TOKEN = "zabra-token";
const RETRY_MILLIS = 1000;
const HIDDEN_MILLIS = 3_600_000;

/** The token lasts as long as the tab, and is never a cookie, so no other site can use it. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (text) => sessionStorage.setItem(TOKEN, text),
  clear: () => sessionStorage.removeItem(TOKEN),
};

async function send(address, { body, signal } = {}) {
  const headers = {};
  // Basic, because a header cannot carry a token whose name is not Latin.
  const bytes = new TextEncoder().encode(token.get() ?? "");
  if (bytes.length) headers.authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  if (body) headers["content-type"] = "application/json";
  const options = {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal,
  };
  const response = await fetch(address, options).catch(() => {
    throw new Error("The service cannot be reached. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  const error = new Error(
    refusal.message ?? `The service answered with status ${response.status}.`,
  );
  Object.assign(error, refusal, { status: response.status });
  if (error.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
  throw error;
}

const path = (parts, query) =>
  parts.map(encodeURIComponent).join("/") + (query ? `?${new URLSearchParams(query)}` : "");
const json = async (address, options) => (await send(address, options)).json();

export const get = (parts, query, signal) => json(`api/v1/${path(parts, query)}`, { signal });
export const post = (parts, body, signal) => json(`api/v1/${path(parts)}`, { body, signal });
export const screen = (page, query, signal) =>
  json(`console/pages/${path([page], query)}`, { signal });

/** Calls `ondata` with each server-sent event, and `onbreak` while reconnecting. */
export async function follow(parts, leaving, ondata, onbreak) {
  while (!leaving.aborted) {
    // A browser has six connections for all tabs of a site, so a hidden tab gives its own up.
    const round = new AbortController();
    const signal = AbortSignal.any([leaving, round.signal]);
    document.addEventListener("visibilitychange", () => round.abort(), { signal });
    if (document.hidden) await pause(HIDDEN_MILLIS, signal);
    else await listen(parts, signal, ondata);
    if (!signal.aborted) onbreak();
    await pause(RETRY_MILLIS, signal);
    round.abort();
  }
}

async function listen(parts, signal, ondata) {
  try {
    // EventSource cannot send a token.
    const response = await send(`api/v1/${path(parts)}`, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done;) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      const latest = lines.findLast((line) => line.startsWith("data:"));
      if (latest) await ondata(JSON.parse(latest.slice("data:".length)));
    }
  } catch {
    // Whatever broke the stream, the next one starts with the whole state.
  }
}

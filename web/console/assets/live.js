// Keeps every view current, and says so when it is not.

import * as api from "./api.js";
import { badge, card, empty, fill, h, notice, pause } from "./dom.js";

const REFRESH_MILLIS = 1000;
const TICK_MILLIS = 250;
/** No word from a majority for this long is an outage. */
const SILENCE_MILLIS = 3500;
/** Data is old after this long, even if the ensemble answers. */
const MAX_AGE_MILLIS = 15_000;

/** Asks the service, each second, whether it reaches a majority, and whether space runs out. */
class Pulse {
  heardAt = Date.now();
  problem = null;
  warning = null;

  async run(signal) {
    while (!signal.aborted) {
      try {
        if (!document.hidden) {
          const { warning } = await api.get(
            ["ping"],
            null,
            AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MILLIS)]),
          );
          [this.heardAt, this.problem, this.warning] = [Date.now(), null, warning];
        }
      } catch (error) {
        this.problem = error.message;
      }
      await pause(REFRESH_MILLIS, signal);
    }
  }

  get outage() {
    const isSilent = Date.now() - this.heardAt > SILENCE_MILLIS;
    return this.problem ?? (isSilent ? "Waiting for the service and the ensemble." : null);
  }
}

/**
 * Shows a view in `outlet` until `signal` aborts. `open` gets the view's element and a function
 * that asks for an early refresh. It gives the function that refreshes the view.
 */
export async function show(outlet, signal, open) {
  const [freshness, failure] = [h("div.freshness", { role: "status" }), h("div")];
  const space = h("div.space", { role: "status" });
  // Each view has an element of its own, so one that finishes late draws on nothing visible.
  const main = h("div.stack", { hidden: true });
  outlet.replaceChildren(freshness, space, failure, main);
  const pulse = new Pulse();
  let [readAt, problem, outageAt] = [0, null, 0];
  let nap = new AbortController();

  const tell = () => {
    const age = Date.now() - readAt;
    if (pulse.outage) outageAt = Date.now();
    const isOld = readAt && (readAt < outageAt || age > MAX_AGE_MILLIS);
    const cause = pulse.outage ?? problem ?? (isOld ? "Reading it again." : null);
    const what = readAt ? `This was read ${describe(age)} ago, and may be out of date.` : "";
    const content = cause && notice("warning", h("b", "Not live. "), what, h("div", cause));
    fill(freshness, content || (!main.hidden && badge("live", "good")));
    fill(space, !pulse.outage && pulse.warning && notice("warning", withCode(pulse.warning)));
    freshness.classList.toggle("stale", Boolean(cause));
  };
  const ticks = setInterval(tell, TICK_MILLIS);
  signal.addEventListener("abort", () => clearInterval(ticks));
  pulse.run(signal);

  const refresh = open(main, () => nap.abort());
  while (!signal.aborted) {
    const began = Date.now();
    nap = new AbortController();
    try {
      if (!document.hidden || !readAt) {
        const onshown = await refresh();
        [readAt, problem, main.hidden] = [Date.now(), null, false];
        fill(failure);
        onshown?.();
      }
    } catch (error) {
      problem = api.isOutage(error) ? error.message : null;
      if (!problem) {
        // What is gone, or may no longer be read, must not stay on the screen.
        [readAt, main.hidden] = [0, true];
        const back = h("a", { href: "#/" }, "Back to the configuration");
        fill(failure, card(null, empty("This cannot be shown", error.message, back)));
      }
    }
    tell();
    // A view that is slow to read is read less often.
    const rest = Math.min(Math.max(REFRESH_MILLIS, 2 * (Date.now() - began)), 3 * REFRESH_MILLIS);
    await pause(rest, AbortSignal.any([signal, nap.signal]));
  }
}

const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

function describe(millis) {
  const seconds = Math.round(millis / 1000);
  return seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
}

/** Gives a function that runs `work` only if its first argument differs from the last success's. */
export function whenChanged(work) {
  let last;
  return async (stamp) => {
    if (JSON.stringify(stamp) === last) return;
    await work(stamp);
    last = JSON.stringify(stamp);
  };
}

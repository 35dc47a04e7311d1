// Polls the server to keep a screen's data current, and collects outages for the banner at the top of the page.

import { callApi, signOutReason } from "./api.js";
import { useEffect, useState } from "./html.js";
import { createStore } from "./store.js";

const RETRY_MS = 2000;
const TYPING_MS = 120;

// This store maps each polling loop that is failing to its error message.
export const outages = createStore(new Map());
const refreshes = new EventTarget();
// Makes every loop poll at once, for example after the user has changed something.
export const refreshAll = () => refreshes.dispatchEvent(new Event("change"));
document.addEventListener("visibilitychange", refreshAll);

// Without a message, the source's outage is cleared.
export function setOutage(source, message) {
  if (outages.get().get(source) === message) return;
  const next = new Map(outages.get());
  message ? next.set(source, message) : next.delete(source);
  outages.set(next);
}

// Waits for `ms`, or until a refresh or an abort.
function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = new AbortController();
    const end = () => resolve(done.abort(clearTimeout(timer)));
    const timer = setTimeout(end, Math.min(ms, 2 ** 30));
    refreshes.addEventListener("change", end, { signal: done.signal });
    signal.addEventListener("abort", end, { signal: done.signal });
  });
}

// Runs `step` until `signal` aborts. `step` returns the milliseconds to wait before its next run. An outage goes to the
// banner, and any other error to `onRejected`. With `slow`, which is {ms, message}, a step that takes longer counts as
// an outage too. The loop rests while the tab is hidden or the user is signed out.
export async function runRepeatedly(step, signal, { onRejected, slow } = {}) {
  signal.addEventListener("abort", () => setOutage(step));
  while (!signal.aborted) {
    let [wait, outage, isOutdated] = [RETRY_MS, undefined, false];
    const timer = slow && setTimeout(() => signal.aborted || setOutage(step, slow.message), slow.ms);
    const outdate = () => isOutdated = true;
    refreshes.addEventListener("change", outdate);
    try {
      wait = await step();
    } catch (error) {
      if (error.status === undefined) reportError(error);
      if (error.isOutage) outage = error.message;
      else if (!signal.aborted) onRejected?.(error);
    }
    clearTimeout(timer);
    refreshes.removeEventListener("change", outdate);
    setOutage(step, signal.aborted ? undefined : outage);
    if (wait && !isOutdated && !signal.aborted) await pause(wait, signal);
    while ((document.hidden || signOutReason.get()) && !signal.aborted) await pause(RETRY_MS, signal);
  }
}

// Like useEffect, but the effect gets an AbortSignal that fires when it should stop.
export function useAbortableEffect(effect, dependencies) {
  useEffect(() => {
    const cleanup = new AbortController();
    effect(cleanup.signal);
    return () => cleanup.abort();
  }, dependencies);
}

// Polls an API path, or nothing if the path is null, and returns {data, error}. `delayAfter` gets each answer and
// returns the milliseconds until the next poll. When only the query changes, the old data stays until the new arrives.
export function usePoll(path, query = {}, delayAfter = () => 2000) {
  const [state, setState] = useState({});
  useAbortableEffect(async (signal) => {
    async function step() {
      const data = await callApi(path, query, { signal });
      if (!signal.aborted) setState({ path, data });
      return delayAfter(data);
    }
    // A resource that has been deleted stays on screen. One that the user may no longer see does not.
    const dataToKeep = (last, { status }) => last.path === path && [400, 404].includes(status) ? last.data : undefined;
    // The pause spares a request for each letter that is typed into a search box.
    if (state.path === path) await pause(TYPING_MS, signal);
    if (path) {
      await runRepeatedly(step, signal, {
        onRejected: (error) => setState((last) => ({ path, data: dataToKeep(last, error), error })),
      });
    }
  }, [path, JSON.stringify(query)]);
  return state.path === path ? state : {};
}

// Keeps what a screen shows current, and says so when it cannot.

import { call, signedOut } from "./api.js";
import { useEffect, useState } from "./html.js";
import { signal } from "./signal.js";

const RETRY_MS = 2000;
const TYPING_MS = 120;

// For each thing that cannot be read now, why.
export const troubles = signal(new Map());
const changes = new EventTarget();
export const refreshAll = () => changes.dispatchEvent(new Event("change"));
document.addEventListener("visibilitychange", refreshAll);

export function tell(source, message) {
  if (troubles.get().get(source) === message) return;
  const next = new Map(troubles.get());
  message ? next.set(source, message) : next.delete(source);
  troubles.set(next);
}

function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = new AbortController();
    const end = () => resolve(done.abort(clearTimeout(timer)));
    const timer = setTimeout(end, Math.min(ms, 2 ** 30));
    changes.addEventListener("change", end, { signal: done.signal });
    signal.addEventListener("abort", end, { signal: done.signal });
  });
}

// `step` returns how long to wait until it is run again. With `slow`, a step that takes too long is a trouble.
export async function repeat(step, signal, { onRefusal, slow } = {}) {
  signal.addEventListener("abort", () => tell(step));
  while (!signal.aborted) {
    let [wait, trouble, isOutdated] = [RETRY_MS, undefined, false];
    const timer = slow && setTimeout(() => signal.aborted || tell(step, slow.message), slow.ms);
    const outdate = () => isOutdated = true;
    changes.addEventListener("change", outdate);
    try {
      wait = await step();
    } catch (error) {
      if (error.status === undefined) reportError(error);
      if (error.isOutage) trouble = error.message;
      else if (!signal.aborted) onRefusal?.(error);
    }
    clearTimeout(timer);
    changes.removeEventListener("change", outdate);
    tell(step, signal.aborted ? undefined : trouble);
    if (wait && !isOutdated && !signal.aborted) await pause(wait, signal);
    while ((document.hidden || signedOut.get()) && !signal.aborted) await pause(RETRY_MS, signal);
  }
}

export function useWork(work, dependencies) {
  useEffect(() => {
    const leaving = new AbortController();
    work(leaving.signal);
    return () => leaving.abort();
  }, dependencies);
}

// While the answer to a new query is on its way, the last one stays. `every` gives the pause after an answer.
export function usePoll(where, query = {}, every = () => 2000) {
  const [state, setState] = useState({});
  useWork(async (signal) => {
    async function step() {
      const data = await call(where, query, { signal });
      if (!signal.aborted) setState({ where, data });
      return every(data);
    }
    // What has been deleted is still worth showing. What the user may no longer see is not.
    const kept = (last, { status }) => last.where === where && [400, 404].includes(status) ? last.data : undefined;
    if (state.where === where) await pause(TYPING_MS, signal);
    if (where) {
      await repeat(step, signal, {
        onRefusal: (error) => setState((last) => ({ where, data: kept(last, error), error })),
      });
    }
  }, [where, JSON.stringify(query)]);
  return state.where === where ? state : {};
}

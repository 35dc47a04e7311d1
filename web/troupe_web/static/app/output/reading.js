// Reads a Job's output and hosts. A source is {where, query}: a Job's own, or a Launch's with one of its Jobs.

import { call } from "../api.js";
import { useMemo, useState } from "../html.js";
import { repeat, usePoll, useWork } from "../polling.js";
import { plain } from "./ansi.js";
import { filterOf, HEADINGS, Record } from "./record.js";
import { labelOf } from "./search.js";

const SLOW = { ms: 12_000, message: "the output is slow to come from the operator" };
const isWhole = (page) => page.final && page.next >= page.last;

// `take` gets each page of events, and returns true if it wants no more.
export function useEvents({ where, query }, take) {
  const [state, setState] = useState({ after: 0 });
  useWork(async (leaving) => {
    const done = new AbortController();
    const signal = AbortSignal.any([leaving, done.signal]);
    let after = 0;
    async function step() {
      const page = await call(`${where}/events`, { ...query, after }, { signal });
      after = page.next;
      const isDone = take(page.events) || isWhole(page);
      setState({ after, isDone, isCheck: page.check, isCaughtUp: isDone || after >= page.last });
      if (isDone) done.abort();
      return 0;
    }
    await repeat(step, signal, {
      slow: SLOW,
      onRefusal: (error) => setState((last) => ({ isCheck: last.isCheck, after, error })),
    });
  }, []);
  return state;
}

export function useRecord(source) {
  const record = useMemo(() => new Record(), []);
  return { record, ...useEvents(source, (events) => (events.length && record.add(events), record.isFull)) };
}

export function useHosts(source, { isWanted, hasEnded }) {
  const query = { ...source.query, ended: hasEnded };
  return usePoll(isWanted ? `${source.where}/hosts` : null, query, () => hasEnded ? Infinity : 2000);
}

// All output of the chosen slice, attempt and host, also past what the page shows, without colours.
export async function wholeText({ where, query }, { slice, attempt, host }) {
  const [parts, unended, isOfRun] = [[], new Map(), filterOf({ slice, attempt })];
  const isChosen = (event) => isOfRun(event) && (!host || event.host === host || HEADINGS.includes(event.kind));
  const printed = (slice, line) => `${labelOf({ slice })}${plain(line)}\n`;
  for (let [after, end] = [0, Infinity]; after < end;) {
    const page = await call(`${where}/events`, { ...query, after, now: true });
    [after, end] = [page.next, Math.min(end, page.last)];
    parts.push(
      page.events.filter(isChosen).map(({ stdout, slice }) => {
        const lines = ((unended.get(slice) ?? "") + stdout).split("\n");
        unended.set(slice, lines.pop());
        return lines.map((line) => printed(slice, line)).join("");
      }).join(""),
    );
  }
  const rest = [...unended].filter(([, line]) => line).map(([slice, line]) => printed(slice, line));
  return new Blob([...parts, ...rest], { type: "text/plain" });
}

// Fetches a Job's output, which is a list of Ansible events, and its per-host results.
//
// A `source` is {where, query}: the API path and parameters of either a Job, or a Launch and one of its Jobs.

import { callApi } from "../api.js";
import { useMemo, useState } from "../html.js";
import { runRepeatedly, useAbortableEffect, usePoll } from "../polling.js";
import { plain } from "./ansi.js";
import { filterOf, HEADINGS, Record } from "./record.js";
import { sliceLabel } from "./search.js";

const SLOW = { ms: 12_000, message: "the output is slow to come from the operator" };
const isLastPage = (page) => page.final && page.next >= page.last;

// Follows the output until it ends. `onEvents` gets each batch of events, and returns true to stop early.
export function useEvents({ where, query }, onEvents) {
  const [state, setState] = useState({ after: 0 });
  useAbortableEffect(async (unmounted) => {
    const done = new AbortController();
    const signal = AbortSignal.any([unmounted, done.signal]);
    let after = 0;
    async function step() {
      const page = await callApi(`${where}/events`, { ...query, after }, { signal });
      after = page.next;
      const isDone = onEvents(page.events) || isLastPage(page);
      const { check: isCheck, has_artifacts: hasArtifacts } = page;
      setState({ after, isDone, isCheck, hasArtifacts, isCaughtUp: isDone || after >= page.last });
      if (isDone) done.abort();
      return 0;
    }
    await runRepeatedly(step, signal, {
      slow: SLOW,
      onRejected: (error) =>
        setState((last) => ({ isCheck: last.isCheck, hasArtifacts: last.hasArtifacts, after, error })),
    });
  }, []);
  return state;
}

// Follows the output into a Record, which turns the events into lines, tasks and failures.
export function useRecord(source) {
  const record = useMemo(() => new Record(), []);
  return { record, ...useEvents(source, (events) => (events.length && record.add(events), record.isFull)) };
}

// Polls the per-host results while `isWanted`. After the Job has ended, they are fetched only once more.
export function useHosts(source, { isWanted, hasEnded }) {
  const query = { ...source.query, ended: hasEnded };
  return usePoll(isWanted ? `${source.where}/hosts` : null, query, () => hasEnded ? Infinity : 2000);
}

// Fetches the output of the chosen slice, attempt and host as a Blob without colours, for copying and downloading. It
// reads from the server again, because the page keeps only a limited number of lines.
export async function fetchWholeText({ where, query }, { slice, attempt, host }) {
  const [parts, partialLines, isOfRun] = [[], new Map(), filterOf({ slice, attempt })];
  const isChosen = (event) => isOfRun(event) && (!host || event.host === host || HEADINGS.includes(event.kind));
  const formatLine = (slice, line) => `${sliceLabel({ slice })}${plain(line)}\n`;
  for (let [after, end] = [0, Infinity]; after < end;) {
    const page = await callApi(`${where}/events`, { ...query, after, now: true });
    [after, end] = [page.next, Math.min(end, page.last)];
    parts.push(
      page.events.filter(isChosen).map(({ stdout, slice }) => {
        const lines = ((partialLines.get(slice) ?? "") + stdout).split("\n");
        partialLines.set(slice, lines.pop());
        return lines.map((line) => formatLine(slice, line)).join("");
      }).join(""),
    );
  }
  const rest = [...partialLines].filter(([, line]) => line).map(([slice, line]) => formatLine(slice, line));
  return new Blob([...parts, ...rest], { type: "text/plain" });
}

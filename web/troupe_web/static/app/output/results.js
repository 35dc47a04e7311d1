// Computes the rows of a Job's Hosts, Tasks and Matrix tabs.
//
// The inputs are `record`, which is the Job's parsed output, and `hosts`, the operator's result row for each host. A
// Job can run in slices (parts of its hosts) and attempts (retries), and `query` may select one of each.

import { filterOf } from "./record.js";

const inChosenRun = ({ slice, attempt }) => filterOf({ slice, attempt });
export const resultName = (result, isCheck) => isCheck && result === "changed" ? "would change" : result;

export function countsOf(results) {
  const counts = {};
  for (const { result } of results) counts[result] = (counts[result] ?? 0) + 1;
  return counts;
}

// Returns the tasks, each with `history`, all its results in order, and `results`, each host's latest result. A host
// that is still running a task, or was interrupted in it, has a result with a start time `since` in place of `seconds`.
export function tasksOf(record, hosts, query = {}) {
  const [unfinished, isChosen] = [new Map(), inChosenRun(query)];
  for (const row of hosts) {
    const { task, line, at } = record.unfinished(row) ?? {};
    if (!task) continue;
    if (!unfinished.has(task)) unfinished.set(task, []);
    const { host, result, slice, attempt } = row;
    unfinished.get(task).push({ host, result, slice, attempt, line, since: at });
  }
  return record.tasks.map((task) => {
    const history = [...task.history, ...unfinished.get(task) ?? []].filter(isChosen);
    const line = task.headings.find(isChosen)?.line ?? history[0]?.line;
    return { ...task, line, history, results: new Map(history.map((entry) => [entry.host, entry])) };
  }).filter((task, index) => task.history.length || (task.line && index === record.tasks.length - 1));
}

// Returns a task's slowest result, and the seconds during which at least one host was running the task, as `troupe get
// --profile` counts them. Unfinished results count until `now`.
export function timeOf({ history }, now) {
  const spans = history.filter((entry) => entry.since || entry.seconds != null).map((entry) => {
    const end = entry.since ? now : Date.parse(entry.at) / 1000;
    const seconds = entry.since ? Math.max(now - Date.parse(entry.since) / 1000, 0) : entry.seconds;
    return { ...entry, seconds, start: end - seconds, end };
  });
  let [seconds, reached, slowest] = [0, 0, null];
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    seconds += Math.max(span.end - Math.max(span.start, reached), 0);
    reached = Math.max(reached, span.end);
    if (!slowest || span.seconds > slowest.seconds) slowest = span;
  }
  return { seconds, slowest };
}

// Finds the failure that stopped a host, whose task the host's row names. Tasks under `always` may have failed after
// it.
function stoppingFailure(failures = [], task) {
  const latest = failures.filter((entry) => entry.attempt === failures.at(-1).attempt);
  return latest.find((entry) => task?.endsWith(entry.task)) ?? latest[0];
}

// The database keeps only a host's latest row, so the row for a single attempt is rebuilt from the output.
function rowForAttempt(row, attempt, results, failure) {
  const { ok = 0, changed = 0, ignored = 0, ...others } = countsOf(results);
  // In Ansible's recap, "ok" includes the changed and the ignored tasks.
  const counts = { ...others, ok: ok + changed + ignored, changed, ignored };
  const { host, slice, result, task, message, file, line, lost } = row;
  if (row.attempt === attempt) return { host, slice, attempt, result, task, message, file, line, lost, ...counts };
  const outcome = failure
    ? { result: failure.result, task: failure.task, message: failure.text }
    : { result: "retried" };
  return { host, slice, attempt, ...outcome, ...counts };
}

// Returns the hosts' rows. A failed host's row gets `failedAt`, the number of the output line with its failure.
export function hostsOf(record, hosts, query) {
  const [isChosen, attempt] = [inChosenRun(query), Number(query.attempt)];
  const byHost = (all) => Map.groupBy(all.filter(isChosen), (entry) => entry.host);
  const failures = byHost(record.failures);
  const results = byHost(attempt ? record.tasks.flatMap((task) => task.history) : []);
  return hosts.filter((row) => isChosen(row) || results.has(row.host)).map((row) => {
    const isLatest = !attempt || row.attempt === attempt;
    const failure = stoppingFailure(failures.get(row.host), isLatest ? row.task : null);
    const coversAllAttempts = !attempt || (isLatest && attempt === 1);
    const shown = coversAllAttempts ? row : rowForAttempt(row, attempt, results.get(row.host) ?? [], failure);
    return { ...shown, failedAt: shown.message && failure?.line };
  });
}

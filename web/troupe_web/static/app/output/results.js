// What the Hosts, Tasks and Matrix tabs show of a record, for the chosen slice and attempt.

import { filterOf } from "./record.js";

const inChosenRun = ({ slice, attempt }) => filterOf({ slice, attempt });
export const resultName = (result, isCheck) => isCheck && result === "changed" ? "would change" : result;

export function countsOf(results) {
  const counts = {};
  for (const { result } of results) counts[result] = (counts[result] ?? 0) + 1;
  return counts;
}

// Each task with `history`, all its results in order, and `results`, each host's latest.
// A host that is, or was, still in a task has a result with `since` in place of `seconds`.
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
    return { ...task, line, history, results: new Map(history.map((one) => [one.host, one])) };
  }).filter((task, place) => task.history.length || (task.line && place === record.tasks.length - 1));
}

// As in `troupe get --profile`, a task takes the time during which any host was in it. `now` ends unfinished results.
export function timeOf({ history }, now) {
  const spans = history.filter((one) => one.since || one.seconds != null).map((one) => {
    const end = one.since ? now : Date.parse(one.at) / 1000;
    const seconds = one.since ? Math.max(now - Date.parse(one.since) / 1000, 0) : one.seconds;
    return { ...one, seconds, start: end - seconds, end };
  });
  let [seconds, reached, slowest] = [0, 0, null];
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    seconds += Math.max(span.end - Math.max(span.start, reached), 0);
    reached = Math.max(reached, span.end);
    if (!slowest || span.seconds > slowest.seconds) slowest = span;
  }
  return { seconds, slowest };
}

// A host's row names the failure that stopped it. Its `always` tasks may have failed after that.
function stoppingFailure(failures = [], task) {
  const latest = failures.filter((one) => one.attempt === failures.at(-1).attempt);
  return latest.find((one) => task?.endsWith(one.task)) ?? latest[0];
}

// The database keeps only a host's latest row, so that of one attempt is worked out from the output.
function inAttempt(row, attempt, results, failure) {
  const { ok = 0, changed = 0, ignored = 0, ...others } = countsOf(results);
  // In Ansible's recap, "ok" includes the changed and the ignored tasks.
  const counts = { ...others, ok: ok + changed + ignored, changed, ignored };
  const { host, slice, result, task, message, file, line, lost } = row;
  if (row.attempt === attempt) return { host, slice, attempt, result, task, message, file, line, lost, ...counts };
  const ending = failure
    ? { result: failure.result, task: failure.task, message: failure.text }
    : { result: "retried" };
  return { host, slice, attempt, ...ending, ...counts };
}

// The hosts' rows, each with the line of its failure as `failedAt`.
export function hostsOf(record, hosts, query) {
  const [isChosen, attempt] = [inChosenRun(query), Number(query.attempt)];
  const byHost = (all) => Map.groupBy(all.filter(isChosen), (one) => one.host);
  const failures = byHost(record.failures);
  const results = byHost(attempt ? record.tasks.flatMap((task) => task.history) : []);
  return hosts.filter((row) => isChosen(row) || results.has(row.host)).map((row) => {
    const isLatest = !attempt || row.attempt === attempt;
    const failure = stoppingFailure(failures.get(row.host), isLatest ? row.task : null);
    const isWhole = !attempt || (isLatest && attempt === 1);
    const shown = isWhole ? row : inAttempt(row, attempt, results.get(row.host) ?? [], failure);
    return { ...shown, failedAt: shown.message && failure?.line };
  });
}

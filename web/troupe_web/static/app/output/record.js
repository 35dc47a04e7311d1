// What a Job's events add up to: its lines, where it failed, and each task's result on each host.

import { plain } from "./ansi.js";

const RESULTS = {
  runner_on_ok: "ok",
  runner_on_skipped: "skipped",
  runner_on_failed: "failed",
  runner_on_unreachable: "unreachable",
};
const HEADINGS = ["playbook_on_play_start", "playbook_on_task_start"];
// Browsers cannot scroll an element that is much taller.
export const MAX_LINES = 700_000;

// One slice's attempt. Those of a Job print side by side.
class Run {
  play = "";
  // The hosts that have printed since the play began. With `serial`, it begins anew for each batch.
  batch = new Set();
  unended = null;
  turns = new Map();
  begun = new Map();
  latest = null;
  // By host: the first line of its task in progress, and of the first item that failed in it.
  firstLines = new Map();
  failedItems = new Map();
}

function resultOf(event) {
  if (event.rescued || event.ignored) return event.rescued ? "rescued" : "ignored";
  const result = RESULTS[event.kind];
  return result === "ok" && event.changed ? "changed" : result;
}

export class Record {
  lines = []; // {raw, text, slice, attempt, host, heads: a heading's batch}. A line's number is its place plus one.
  failures = []; // {line, host, slice, attempt}, of those that counted.
  tasks = []; // {name, play, turn, line, at, results: Map of host to {result, line, seconds, attempt}}
  runs = new Map();
  batchCounts = new Map(); // By host.
  version = 0;
  #tasksByKey = new Map();

  get isFull() {
    return this.lines.length >= MAX_LINES;
  }

  add(events) {
    for (const event of events) {
      const key = `${event.slice ?? ""} ${event.attempt ?? ""}`;
      if (!this.runs.has(key)) {
        this.runs.set(key, Object.assign(new Run(), { slice: event.slice, attempt: event.attempt }));
      }
      const [run, { kind, host }] = [this.runs.get(key), event];
      if (kind === "playbook_on_play_start") run.batch = new Set();
      if (host && !run.batch.has(host)) {
        run.batch.add(host);
        this.batchCounts.set(host, (this.batchCounts.get(host) ?? 0) + 1);
      }
      this.#follow(run, event, this.#print(run, event));
    }
    this.version++;
  }

  // Returns the number of the event's first line that is not empty.
  #print(run, { stdout, slice, attempt, host, kind }) {
    const parts = stdout.split("\n");
    let first = null;
    parts.forEach((part, place) => {
      const ends = place < parts.length - 1;
      if (!part && !ends) return;
      const number = run.unended ??
        this.lines.push({ raw: "", slice, attempt, host, heads: HEADINGS.includes(kind) ? run.batch : null });
      const line = this.lines[number - 1];
      line.text = plain(line.raw += part);
      run.unended = ends ? null : number;
      first ??= line.text ? number : null;
    });
    return first;
  }

  #task(run, name, turn, { at }, line) {
    const key = JSON.stringify([run.play, name, turn]);
    if (!this.#tasksByKey.has(key)) {
      this.tasks.push({ name, play: run.play, turn, line, at, results: new Map() });
      this.#tasksByKey.set(key, this.tasks.at(-1));
    }
    return this.#tasksByKey.get(key);
  }

  #follow(run, event, line) {
    const { kind, host, task: name } = event;
    if (kind === "playbook_on_play_start") {
      // Each batch of a play with `serial` starts it anew, and has the same tasks.
      run.play = line ? this.lines[line - 1].text.replace(/^PLAY \[(.*)\].*$/, "$1") : "";
      [run.turns, run.begun, run.latest] = [new Map(), new Map(), null];
    } else if (kind === "playbook_on_task_start" && name) {
      run.turns.set(name, (run.turns.get(name) ?? 0) + 1);
      run.latest = {
        task: this.#task(run, name, run.turns.get(name), event, line),
        line,
        at: event.at,
        hosts: new Set(),
      };
      run.begun.set(name, run.latest);
    } else if (host && name) {
      if (line && !run.firstLines.has(host)) run.firstLines.set(host, line);
      if (line && event.failed && !run.failedItems.has(host)) run.failedItems.set(host, line);
      if (RESULTS[kind]) this.#conclude(run, event);
    }
  }

  #conclude(run, event) {
    const { host, task: name, slice, attempt, seconds } = event;
    // A name with a variable in it may differ from the heading's.
    const begun = run.begun.get(name) ?? (run.latest?.hosts.has(host) ? null : run.latest);
    const line = run.failedItems.get(host) ?? run.firstLines.get(host) ?? begun?.line ?? Math.max(this.lines.length, 1);
    let task = begun?.task ?? this.#task(run, name, 1, event, line);
    while (task.results.get(host)?.run === run) task = this.#task(run, task.name, task.turn + 1, event, line);
    task.results.set(host, { result: resultOf(event), line, seconds, run });
    begun?.hosts.add(host);
    if (event.failed) this.failures.push({ line, host, slice, attempt });
    run.firstLines.delete(host);
    run.failedItems.delete(host);
  }

  // For a host's row: the task that it is in, or was cut off in.
  unfinished({ host, slice, attempt, result, task: name }) {
    if (!["running", "interrupted"].includes(result)) return null;
    const run = this.runs.get(`${slice} ${attempt}`) ?? this.runs.get(` ${attempt}`);
    const begun = (result === "interrupted" && run?.begun.get(name)) || run?.latest;
    if (begun && !begun.hosts.has(host)) return begun;
    // Some strategies and callbacks print a task's heading only with its first result.
    if (!run || !name || (begun && result === "running")) return null;
    const task = this.#task(run, name, 1, {}, null);
    return task.results.get(host)?.run === run ? null : { task, line: null };
  }
}

// For lines and failures. What it says of a heading changes when the host's count of batches does.
export function filterOf({ slice, attempt, host }) {
  return (one) =>
    (!slice || String(one.slice) === slice) && (!attempt || String(one.attempt) === attempt) &&
    (!host || one.host === host || one.heads?.has(host));
}

// Each task with its hosts by result, counting those that are, or were, still in it.
export function tasksOf(record, hosts) {
  const unfinished = new Map();
  for (const row of hosts) {
    const { task, line, at } = record.unfinished(row) ?? {};
    if (!task) continue;
    if (!unfinished.has(task)) unfinished.set(task, new Map());
    unfinished.get(task).set(row.host, { result: row.result, line, at });
  }
  return record.tasks.map((task) => ({
    ...task,
    title: plain(task.name) + (task.turn > 1 ? ` (${task.turn})` : ""),
    results: unfinished.has(task) ? new Map([...task.results, ...unfinished.get(task)]) : task.results,
  })).filter((task, place) => task.results.size || place === record.tasks.length - 1);
}

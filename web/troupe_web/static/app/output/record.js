// Builds what the page shows of a Job's output from its events, which are Ansible's callbacks with what they printed.
// It keeps the lines of text, the failures, and each task's result on each host, and grows as more events arrive.
//
// `task_results.py` assigns results to tasks by the same rules. The cases in `tests/unit/page/task_cases.json` test both.

import { plain } from "./ansi.js";

// These callbacks end a task on one host.
const RESULTS = {
  runner_on_ok: "ok",
  runner_on_skipped: "skipped",
  runner_on_failed: "failed",
  runner_on_unreachable: "unreachable",
};
// These callbacks print the `PLAY [name]` and `TASK [name]` headings.
export const HEADINGS = ["playbook_on_play_start", "playbook_on_task_start"];
const MAX_MESSAGE_CHARS = 1000;
// Browsers cannot scroll an element that is much taller than this many lines.
export const MAX_LINES = 700_000;

// Tracks where one ansible-playbook process is. A Job has one run for each attempt at each slice of its hosts, and the
// events of different runs are interleaved.
class Run {
  play = "";
  // The hosts that have printed since the play started. With `serial`, the play starts again for each batch.
  batchHosts = new Set();
  // The number of this run's last line, while that line still lacks its newline.
  openLine = null;
  // Maps each task name to its latest heading in this play: {task, line, at, hosts that have a result under it}.
  headings = new Map();
  latestHeading = null;
  // These two map each host to the first line of its current task, and of the first loop item that failed in it.
  firstLines = new Map();
  failedItemLines = new Map();
  // Maps each task to the hosts that have finished it.
  finishedHosts = new Map();
}

// Returns the page's word for a result. A failure that was rescued or ignored does not count as failed.
function resultOf(event) {
  if (event.rescued || event.ignored) return event.rescued ? "rescued" : "ignored";
  const result = RESULTS[event.kind];
  return result === "ok" && event.changed ? "changed" : result;
}

// Holds all that the page has read of one Job's output.
export class Record {
  // Each line is {raw, text, slice, attempt, host, batchHosts}, where only a heading has `batchHosts`.
  // Line numbers start at 1.
  lines = [];
  // Each failure is {line, host, task, result, text, slice, attempt}. Rescued and ignored ones are left out.
  failures = [];
  // Each task is {name, title, play, occurrence, headings, history}. `history` has its results from all runs.
  tasks = [];
  runs = new Map();
  // Maps each host to the number of batches that it has been in. See `filterOf` for why that matters.
  batchCounts = new Map();
  // The record changes in place, so components watch this counter to know when to render again.
  version = 0;
  #tasksByKey = new Map();
  #tasksPerName = new Map();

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
      if (kind === "playbook_on_play_start") run.batchHosts = new Set();
      if (host && !run.batchHosts.has(host)) {
        run.batchHosts.add(host);
        this.batchCounts.set(host, (this.batchCounts.get(host) ?? 0) + 1);
      }
      this.#trackTasks(run, event, this.#appendLines(run, event));
    }
    this.version++;
  }

  // Adds the event's text to `lines`, and returns the number of its first line that is not empty.
  #appendLines(run, { stdout, slice, attempt, host, kind }) {
    const parts = stdout.split("\n");
    const batchHosts = HEADINGS.includes(kind) ? run.batchHosts : null;
    let first = null;
    parts.forEach((part, index) => {
      const endsLine = index < parts.length - 1;
      if (!part && !endsLine) return;
      const number = run.openLine ?? this.lines.push({ raw: "", slice, attempt, host, batchHosts });
      const line = this.lines[number - 1];
      line.text = plain(line.raw += part);
      run.openLine = endsLine ? null : number;
      first ??= line.text ? number : null;
    });
    return first;
  }

  // Names need not be unique, so `occurrence` is 2 for a play's second task of this name, and its title ends in "(2)".
  #findOrAddTask(run, name, occurrence) {
    const key = JSON.stringify([run.play, name, occurrence]);
    if (!this.#tasksByKey.has(key)) {
      const number = (this.#tasksPerName.get(name) ?? 0) + 1;
      const title = plain(name) + (number > 1 ? ` (${number})` : "");
      this.#tasksPerName.set(name, number);
      this.tasks.push({ name, title, play: run.play, occurrence, headings: [], history: [] });
      this.#tasksByKey.set(key, this.tasks.at(-1));
    }
    return this.#tasksByKey.get(key);
  }

  #trackTasks(run, event, line) {
    const { kind, host, task: name } = event;
    if (kind === "playbook_on_play_start") {
      // Each batch of a play with `serial` starts the play again, and its results belong to the same tasks.
      run.play = line ? this.lines[line - 1].text.replace(/^PLAY \[(.*)\].*$/, "$1") : "";
      [run.headings, run.latestHeading] = [new Map(), null];
    } else if (kind === "playbook_on_task_start" && name) {
      const task = this.#findOrAddTask(run, name, (run.headings.get(name)?.task.occurrence ?? 0) + 1);
      task.headings.push({ line, slice: run.slice, attempt: run.attempt });
      run.latestHeading = { task, line, at: event.at, hosts: new Set() };
      run.headings.set(name, run.latestHeading);
    } else if (host && name) {
      if (line && !run.firstLines.has(host)) run.firstLines.set(host, line);
      if (line && event.failed && !run.failedItemLines.has(host)) run.failedItemLines.set(host, line);
      if (RESULTS[kind]) this.#addResult(run, event);
    }
  }

  #addResult(run, event) {
    const { host, task: name, slice, attempt, seconds, at } = event;
    // A name with a variable in it differs from host to host, so such a result belongs to the latest heading.
    const heading = run.headings.get(name) ?? (run.latestHeading?.hosts.has(host) ? null : run.latestHeading);
    const ownLine = run.failedItemLines.get(host) ?? run.firstLines.get(host);
    const line = ownLine ?? heading?.line ?? Math.max(this.lines.length, 1);
    const result = resultOf(event);
    let task = heading?.task ?? this.#findOrAddTask(run, name, 1);
    // Some callbacks print no headings. A host's second result under one name then belongs to a second task.
    while (run.finishedHosts.get(task)?.has(host)) task = this.#findOrAddTask(run, task.name, task.occurrence + 1);
    run.finishedHosts.set(task, (run.finishedHosts.get(task) ?? new Set()).add(host));
    task.history.push({ host, result, line, seconds, at, slice, attempt });
    heading?.hosts.add(host);
    if (event.failed) {
      // Ansible prints the `fatal:` line after a general error line. A loop has only the lines of its items.
      const text = plain(event.stdout).match(/^fatal: .*/ms)?.[0] ?? this.lines[line - 1]?.text;
      this.failures.push({ line, host, task: name, result, text: text?.slice(0, MAX_MESSAGE_CHARS), slice, attempt });
    }
    run.firstLines.delete(host);
    run.failedItemLines.delete(host);
  }

  // Takes a host's row from the server. Returns {task, line, at} for the task that the host is still in, or was
  // interrupted in, and otherwise null. No event says so, since Ansible reports only results.
  unfinished({ host, slice, attempt, result, task: name }) {
    if (!["running", "interrupted"].includes(result)) return null;
    const run = this.runs.get(`${slice} ${attempt}`) ?? this.runs.get(` ${attempt}`);
    const heading = (result === "interrupted" && run?.headings.get(name)) || run?.latestHeading;
    if (heading && !heading.hosts.has(host)) return heading;
    // Some strategies and callbacks print a task's heading only with its first result.
    if (!run || !name || (heading && result === "running")) return null;
    const task = this.#findOrAddTask(run, name, 1);
    return run.finishedHosts.get(task)?.has(host) ? null : { task, line: null };
  }
}

// Returns a predicate for the lines and failures of the chosen slice, attempt and host. A heading passes once the host
// has printed in that heading's batch, so callers that cache must filter again when the host's `batchCounts` changes.
export function filterOf({ slice, attempt, host }) {
  return (one) =>
    (!slice || String(one.slice) === slice) && (!attempt || String(one.attempt) === attempt) &&
    (!host || one.host === host || one.batchHosts?.has(host));
}

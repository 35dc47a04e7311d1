// What a Job's events add up to: its lines, where it failed, and each task's result on each host.

import { plain } from "./ansi.js";

const RESULTS = {
  runner_on_ok: "ok",
  runner_on_skipped: "skipped",
  runner_on_failed: "failed",
  runner_on_unreachable: "unreachable",
};
export const HEADINGS = ["playbook_on_play_start", "playbook_on_task_start"];
const MESSAGE_CHARS = 1000;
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
  // By task: the hosts that have a result in it.
  concluded = new Map();
}

function resultOf(event) {
  if (event.rescued || event.ignored) return event.rescued ? "rescued" : "ignored";
  const result = RESULTS[event.kind];
  return result === "ok" && event.changed ? "changed" : result;
}

export class Record {
  lines = []; // {raw, text, slice, attempt, host, heads: a heading's batch}. A line's number is its place plus one.
  failures = []; // {line, host, task, result, text, slice, attempt}, of those that counted.
  tasks = []; // {name, title, play, turn, headings, history}. The last two hold lines and results of all runs.
  runs = new Map();
  batchCounts = new Map(); // By host.
  version = 0;
  #tasksByKey = new Map();
  #namesakes = new Map();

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

  // `troupe get --profile` tells tasks apart and numbers them in the same way.
  #task(run, name, turn) {
    const key = JSON.stringify([run.play, name, turn]);
    if (!this.#tasksByKey.has(key)) {
      const number = (this.#namesakes.get(name) ?? 0) + 1;
      const title = plain(name) + (number > 1 ? ` (${number})` : "");
      this.#namesakes.set(name, number);
      this.tasks.push({ name, title, play: run.play, turn, headings: [], history: [] });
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
      const task = this.#task(run, name, run.turns.get(name));
      task.headings.push({ line, slice: run.slice, attempt: run.attempt });
      run.latest = { task, line, at: event.at, hosts: new Set() };
      run.begun.set(name, run.latest);
    } else if (host && name) {
      if (line && !run.firstLines.has(host)) run.firstLines.set(host, line);
      if (line && event.failed && !run.failedItems.has(host)) run.failedItems.set(host, line);
      if (RESULTS[kind]) this.#conclude(run, event);
    }
  }

  #conclude(run, event) {
    const { host, task: name, slice, attempt, seconds, at } = event;
    // A name with a variable in it may differ from the heading's.
    const begun = run.begun.get(name) ?? (run.latest?.hosts.has(host) ? null : run.latest);
    const line = run.failedItems.get(host) ?? run.firstLines.get(host) ?? begun?.line ?? Math.max(this.lines.length, 1);
    const result = resultOf(event);
    let task = begun?.task ?? this.#task(run, name, 1);
    while (run.concluded.get(task)?.has(host)) task = this.#task(run, task.name, task.turn + 1);
    run.concluded.set(task, (run.concluded.get(task) ?? new Set()).add(host));
    task.history.push({ host, result, line, seconds, at, slice, attempt });
    begun?.hosts.add(host);
    if (event.failed) {
      // Ansible prints the result after a general error line. A loop has only the lines of its items.
      const text = plain(event.stdout).match(/^fatal: .*/ms)?.[0] ?? this.lines[line - 1]?.text;
      this.failures.push({ line, host, task: name, result, text: text?.slice(0, MESSAGE_CHARS), slice, attempt });
    }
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
    const task = this.#task(run, name, 1);
    return run.concluded.get(task)?.has(host) ? null : { task, line: null };
  }
}

// For lines and failures. What it says of a heading changes when the host's count of batches does.
export function filterOf({ slice, attempt, host }) {
  return (one) =>
    (!slice || String(one.slice) === slice) && (!attempt || String(one.attempt) === attempt) &&
    (!host || one.host === host || one.heads?.has(host));
}

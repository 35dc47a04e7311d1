// One Job: its output, hosts, task timings and runs.

import { act, call, repeat, tell } from "./api.js";
import { button, confirmed, count, fill, h, moment, pill, progress, shortcuts, span, table, wide } from "./dom.js";
import { Log } from "./log.js";

const RESULTS = ["failed", "unreachable", "interrupted", "incomplete", "running", "untouched", "pending", "ok"];
const COUNTS = ["ok", "changed", "failed", "unreachable", "skipped", "rescued", "ignored"];
const TABS = ["Output", "Hosts", "Tasks", "Runs", "Spec"];
const MAX_TABLE_ROWS = 300;

export function showJob(main, namespace, name, signal) {
  const where = `jobs/${namespace}/${name}`;
  const log = new Log(signal);
  const tasks = new Map();
  let [job, hosts, tab, matches] = [null, [], "Output", []];

  const [title, message, facts] = [h("div", { class: "bar" }), h("p", { class: "message" }), h("dl")];
  const [tabs, tools, panel] = [
    h("div", { class: "bar" }),
    h("div", { class: "bar" }),
    h("div", { class: "card panel", tabindex: 0, hidden: true }),
  ];
  const search = h("input", {
    type: "search",
    placeholder: "Search  ( / )",
    "aria-label": "Search",
    oninput: find,
    onkeydown: (event) => {
      if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") log.element.focus();
    },
  });
  main.replaceChildren(
    title,
    message,
    facts,
    h("div", { class: "bar" }, tabs, h("div", { class: "buttons" }, tools, search)),
    log.element,
    panel,
  );
  const numbered = Object.fromEntries(TABS.map((label, place) => [place + 1, () => open(label)]));
  shortcuts({ "/": () => search.focus(), n: () => step(1), N: () => step(-1), f: jumpToFailure, ...numbered }, signal);

  function open(label) {
    tab = label;
    log.element.hidden = tab !== "Output";
    panel.hidden = tab === "Output";
    draw();
  }

  function find() {
    matches = log.search(search.value);
    if (matches.length && tab === "Output") log.show(matches[0]);
    draw();
  }

  function step(direction) {
    matches = log.search(search.value);
    const next = direction > 0
      ? (matches.find((line) => line > log.current) ?? matches[0])
      : (matches.findLast((line) => line < log.current) ?? matches.at(-1));
    if (next !== undefined) log.show(next);
    draw();
  }

  function jumpToFailure() {
    if (log.firstFailure < 0) return;
    open("Output");
    log.show(log.firstFailure);
  }

  async function abort() {
    if (await confirmed(`Abort ${name}? Its playbook stops at once, and hosts may be left half changed.`, "Abort")) {
      await act(`${where}/abort`, { uid: job.metadata.uid });
    }
  }

  async function rerun(failed) {
    const left = hosts.filter((row) => row.result !== "ok").map((row) => row.host);
    const named = left.slice(0, 20).join(", ") + (left.length > 20 ? ` and ${count(left.length - 20)} more` : "");
    if (
      !(await confirmed(
        `Run ${name} again, on ${failed ? named || "the hosts that have not succeeded" : "all its hosts"}?`,
        "Run",
      ))
    ) return;
    const copy = await act(`${where}/rerun`, { uid: job.metadata.uid, failed });
    if (copy) location.hash = `#/jobs/${namespace}/${copy.name}`;
  }

  function draw() {
    if (!job) return;
    const { status, spec } = job;
    const buttons = status.completionTime
      ? [status.phase !== "Succeeded" && button("Rerun failed", () => rerun(true)), button("Rerun", () => rerun(false))]
      : button("Abort", abort, { disabled: spec.abort });
    fill(
      title,
      h("h1", {}, name),
      pill(status.phase ?? "Pending"),
      h("span", { class: "muted" }, namespace),
      h("div", { class: "buttons" }, buttons),
    );
    fill(message, status.message ?? "No operator has seen it yet.");
    const known = {
      Playbook: spec.playbook.path ?? spec.playbook.paths?.join(", ") ?? "inline",
      Commit: status.revision && h("span", { class: "mono", title: spec.source.git.url }, status.revision.slice(0, 12)),
      Runner: status.runner,
      Started: moment(status.startTime),
      Took: span(status.startTime, status.completionTime),
      Slices: status.slices && progress(status.slices.succeeded, status.slices.total),
      Hosts: status.hosts &&
        [...COUNTS, "interrupted", "incomplete", "untouched"].filter((kind) => status.hosts[kind]).map((kind) =>
          `${count(status.hosts[kind])} ${kind}`
        ).join(" · "),
    };
    fill(
      facts,
      Object.entries(known).map(([label, value]) => value && h("div", {}, h("dt", {}, label), h("dd", {}, value))),
    );
    fill(
      tabs,
      TABS.map((label, place) =>
        button(label, () => open(label), { "aria-pressed": String(label === tab), title: `Key: ${place + 1}` })
      ),
    );
    const place = search.value
      ? `${count(matches.indexOf(log.current) + 1)} of ${count(matches.length)}`
      : `${count(log.lines.length)} lines`;
    fill(
      tools,
      tab === "Output" &&
        [
          h("span", { class: "muted", id: "place-in-log" }, place),
          button("First failure", jumpToFailure, { disabled: log.firstFailure < 0, title: "Key: f" }),
        ],
    );
    if (tab !== "Output") fill(panel, { Hosts: hostTable, Tasks: taskTable, Runs: runTable, Spec: specText }[tab]());
  }

  function bounded(header, items, nameOf, cells, whenEmpty) {
    const found = items.filter((item) => nameOf(item).toLowerCase().includes(search.value.toLowerCase()));
    const rest = found.length > MAX_TABLE_ROWS &&
      h("p", { class: "muted" }, `And ${count(found.length - MAX_TABLE_ROWS)} more. Search narrows the list.`);
    return [table(header, found.slice(0, MAX_TABLE_ROWS).map(cells), whenEmpty), rest];
  }

  function hostTable() {
    const inOutput = (host) => (event) => {
      event.preventDefault();
      search.value = `[${host}]`;
      open("Output");
      find();
    };
    const cells = (
      row,
    ) => [
      h("a", { href: location.hash, "data-key": row.host, onclick: inOutput(row.host) }, row.host),
      pill(row.result),
      ...COUNTS.map((kind) => row[kind]),
      row.result !== "ok" && wide([row.task, row.message].filter(Boolean).join(": ")),
    ];
    return bounded(["Host", "Result", ...COUNTS, "Task"], hosts, (row) => row.host, cells, "No host result here.");
  }

  function taskTable() {
    const slowestFirst = [...tasks.values()].sort((a, b) => b.longest - a.longest);
    const cells = (
      task,
    ) => [
      wide(task.name),
      h("progress", { value: task.longest, max: slowestFirst[0].longest || 1 }),
      `${task.longest.toFixed(2)}s`,
      task.host,
      `${(task.total / task.results).toFixed(2)}s`,
      count(task.results),
    ];
    return bounded(
      ["Task", "", "Longest", "On", "Mean", "Results"],
      slowestFirst,
      (task) => task.name,
      cells,
      "No finished task here.",
    );
  }

  function runTable() {
    const rows = (job.status.runs ?? []).map((
      run,
    ) => [
      run.slice === 0 ? "host list" : run.slice,
      run.attempt,
      pill(run.phase),
      run.reason,
      wide(run.replica),
      moment(run.startTime),
      span(run.startTime, run.completionTime),
    ]);
    return table(["Slice", "Attempt", "Phase", "Reason", "Replica", "Started", "Took"], rows, "No run has started.");
  }

  function specText() {
    const { inline } = job.spec.playbook;
    const rest = {
      spec: { ...job.spec, playbook: inline ? undefined : job.spec.playbook },
      outputs: job.status.outputs,
    };
    return [inline && h("pre", {}, inline), h("pre", {}, JSON.stringify(rest, null, 2))];
  }

  function time({ task: name, host, seconds }) {
    const task = tasks.get(name) ?? tasks.set(name, { name, longest: -1, total: 0, results: 0 }).get(name);
    if (seconds > task.longest) Object.assign(task, { longest: seconds, host });
    task.total += seconds;
    task.results += 1;
  }

  let after = 0;
  async function readLog() {
    const page = await call(`${where}/events`, { after, uid: job.metadata.uid }, { signal });
    after = page.next;
    log.add(page.events);
    page.events.filter((event) => event.task && event.seconds !== null).forEach(time);
    if (search.value) matches = log.search(search.value);
    draw();
    if (log.isFull) {
      tell("length", `The page shows no more than this. For all of it: troupe logs -n ${namespace} ${name}`);
    }
    return log.isFull || (page.final && page.next >= page.last);
  }

  let [reading, hostsRead] = [false, undefined];
  repeat(
    "job",
    async () => {
      job = await call(where, job ? { uid: job.metadata.uid } : {}, { signal });
      if (job.status.log && !reading) reading = repeat("log", readLog, 0, signal);
      draw();
      const tally = JSON.stringify(job.status.hosts);
      if (tally !== hostsRead || (tab === "Hosts" && job.status.phase === "Running")) {
        hosts = (await call(`${where}/hosts`, {}, { signal })).sort((a, b) =>
          RESULTS.indexOf(a.result) - RESULTS.indexOf(b.result)
        );
        hostsRead = tally;
        draw();
      }
      return Boolean(job.status.completionTime);
    },
    1000,
    signal,
  );
}

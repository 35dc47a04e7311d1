// A Job's Hosts and Tasks tabs: searchable tables of each host's result, and of each task's results and duration.

import { count, preciseDuration } from "../format.js";
import { html, useMemo } from "../html.js";
import { emptyText, Pager, paginate, Pill, Search, Table, Toggle, toneOf, useUser } from "../parts/widgets.js";
import { link, linkHere, route } from "../route.js";
import { plain } from "./ansi.js";
import { countsOf, hostsOf, resultName, tasksOf, timeOf } from "./results.js";
import { RunChoice } from "./run_choice.js";

const WORST_FIRST = "failed unreachable interrupted incomplete running retried untouched pending ok".split(" ");
const COUNTS = ["ok", "changed", "failed", "unreachable", "interrupted", "running", "skipped", "rescued", "ignored"];
const UNFILTERED = { tab: null, search: null, page: null, line: null, host: null };

// Links to the Output tab without the current search, and with these query parameters.
export const linkToOutput = (change) => linkHere({ ...UNFILTERED, ...change });
export const worstFirst = (hosts) =>
  hosts.toSorted((a, b) => WORST_FIRST.indexOf(a.result) - WORST_FIRST.indexOf(b.result));

// Returns the rows that contain the search text as a phrase, or if none does, the rows that contain all its words.
export function filterBySearch(all, textsOf) {
  const wordsIn = (text) => plain(text).toLowerCase().split(/\s+/).filter(Boolean);
  const words = wordsIn(route.get().query.search ?? "");
  if (!words.length) return all;
  const texts = all.map((one) => wordsIn(textsOf(one).join(" ")).join(" "));
  const having = (parts) => all.filter((_, index) => parts.every((part) => texts[index].includes(part)));
  const exact = having([words.join(" ")]);
  return exact.length ? exact : having(words);
}

const kindsIn = (counts) => COUNTS.filter((kind) => counts[kind]);
const formatCount = (counts, kind, isCheck) => `${count(counts[kind])} ${resultName(kind, isCheck)}`;
const tallyText = (counts, isCheck) => kindsIn(counts).map((kind) => formatCount(counts, kind, isCheck)).join(" ");
const originOf = (row) => row.file && `${row.file}:${row.line}`;

const Tally = ({ counts, isCheck, label }) =>
  html`
    <div class="tally">
      ${label && html`<span class="muted">${label}</span>`}
      ${kindsIn(counts).map((kind) => html`<span class=${toneOf(kind)}>${formatCount(counts, kind, isCheck)}</span>`)}
    </div>
  `;

export function HostsTab({ record, hosts, namespace, isCheck }) {
  const { query } = route.get();
  const hasArchive = useUser().archives.includes(namespace);
  const all = useMemo(() => hostsOf(record, hosts, query), [record.version, hosts, query.slice, query.attempt]);
  const errorTexts = (row) => row.result === "ok" ? [] : [row.task, originOf(row), row.message];
  const found = filterBySearch(all, (row) => [row.host, row.result, tallyText(row, isCheck), ...errorTexts(row)]);
  const list = paginate(worstFirst(found), query.page);

  function taskAndError(row) {
    if (row.result === "ok") return null;
    const line = record.unfinished(row)?.line ?? row.failedAt;
    return html`
      <div>
        <strong>${row.task}</strong> ${row.file && html`<span class="muted">${originOf(row)}</span>`}
        ${" "}${line && html`<a class="nowrap" href=${linkToOutput({ line })}>Output, line ${count(line)}</a>`}
      </div>
      ${row.message && html`<div class="error">${row.message}</div>`}
      ${row.lost && html`<div class="muted">It may have run more tasks than are shown here.</div>`}
    `;
  }
  const columns = {
    Host: (row) => html`<a class="name" href=${linkToOutput({ host: row.host })} title="Its output">${row.host}</a>`,
    Result: (row) => html`<${Pill} state=${row.result} />`,
    Tasks: (row) => html`<${Tally} counts=${row} isCheck=${isCheck} />`,
    "Current or failed task": taskAndError,
    "": (row) => hasArchive && html`<a href=${link(["hosts", namespace, row.host])}>History</a>`,
  };
  return html`
    <div class="bar">
      <${Search} label="Search the hosts" hint="Host, result, task or error" />
      <${RunChoice} record=${record} />
      <${Pager} list=${list} />
    </div>
    <${Table} label="Hosts" columns=${columns} rows=${list.rows} keyOf=${(row) => row.host}
      grow="Current or failed task" empty=${emptyText({ unfiltered: all.length }, "hosts", "No host has a result.")} />
  `;
}

// Results are counted separately for each attempt, because a retried host has one in each.
function summarizeTask(task, index, now, showsAttempts) {
  const tallies = [...Map.groupBy(task.history, (one) => one.attempt)].sort(([a], [b]) => a - b)
    .map(([attempt, results]) => ({ label: showsAttempts ? `Attempt ${attempt}:` : "", counts: countsOf(results) }));
  return { ...task, index, tallies, ...timeOf(task, now) };
}

export function TasksTab({ record, hosts, completionTime, isCheck }) {
  const { query } = route.get();
  const all = useMemo(() => {
    const now = (completionTime ? Date.parse(completionTime) : Date.now()) / 1000;
    const showsAttempts = !query.attempt && [...record.runs.values()].some((run) => run.attempt > 1);
    return tasksOf(record, hosts, query).map((task, index) => summarizeTask(task, index, now, showsAttempts));
  }, [record.version, hosts, completionTime, query.slice, query.attempt]);
  const tallyTexts = (task) => task.tallies.flatMap(({ label, counts }) => [label, tallyText(counts, isCheck)]);
  const found = filterBySearch(all, (task) => [task.title, task.play, task.slowest?.host, ...tallyTexts(task)]);
  const list = paginate(query.slowest ? found.toSorted((a, b) => b.seconds - a.seconds) : found, query.page);
  const longest = all.reduce((most, task) => Math.max(most, task.seconds), 0) || 1;
  const columns = {
    Task: ({ title, line }) => line ? html`<a href=${linkToOutput({ line })}>${title}</a>` : title,
    Play: (task) => html`<span class="muted">${task.play}</span>`,
    Hosts: (task) => task.tallies.map((tally) => html`<${Tally} ...${tally} isCheck=${isCheck} />`),
    Took: ({ slowest, seconds }) =>
      slowest && html`<progress value=${seconds} max=${longest} />${preciseDuration(seconds)}`,
    "Slowest host": ({ slowest }) =>
      slowest && html`${slowest.host} <span class="muted nowrap">${preciseDuration(slowest.seconds)}</span>`,
  };
  return html`
    <div class="bar">
      <${Search} label="Search the tasks" />
      <${RunChoice} record=${record} />
      <${Toggle} name="slowest">Slowest first<//><${Pager} list=${list} />
    </div>
    <${Table} label="Tasks" columns=${columns} rows=${list.rows} keyOf=${(task) => task.index} grow="Task"
      empty=${emptyText({ unfiltered: all.length }, "tasks", "No task has begun.")} />
  `;
}

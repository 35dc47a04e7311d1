// A Job's hosts and tasks, as lists.

import { count, precisely } from "../format.js";
import { html, useMemo } from "../html.js";
import { emptiness, pageOf, Pager, Pill, Search, Table, Toggle, toneOf, useMe } from "../parts/widgets.js";
import { here, link, route } from "../route.js";
import { plain } from "./ansi.js";
import { countsOf, hostsOf, resultName, tasksOf, timeOf } from "./results.js";
import { RunChoice } from "./run_choice.js";

const WORST_FIRST = [
  "failed",
  "unreachable",
  "interrupted",
  "incomplete",
  "running",
  "retried",
  "untouched",
  "pending",
  "ok",
];
const COUNTS = ["ok", "changed", "failed", "unreachable", "interrupted", "running", "skipped", "rescued", "ignored"];
const UNFILTERED = { tab: null, search: null, page: null, line: null, host: null };

export const inOutput = (change) => here({ ...UNFILTERED, ...change });
export const worstFirst = (hosts) =>
  hosts.toSorted((a, b) => WORST_FIRST.indexOf(a.result) - WORST_FIRST.indexOf(b.result));

// Those that have the phrase, or if none has, those that have all its words.
export function searched(all, textsOf) {
  const wordsIn = (text) => plain(text).toLowerCase().split(/\s+/).filter(Boolean);
  const words = wordsIn(route.get().query.search ?? "");
  if (!words.length) return all;
  const texts = all.map((one) => wordsIn(textsOf(one).join(" ")).join(" "));
  const having = (parts) => all.filter((_, place) => parts.every((part) => texts[place].includes(part)));
  const exact = having([words.join(" ")]);
  return exact.length ? exact : having(words);
}

const kindsIn = (counts) => COUNTS.filter((kind) => counts[kind]);
const tallied = (counts, kind, isCheck) => `${count(counts[kind])} ${resultName(kind, isCheck)}`;
const tallyText = (counts, isCheck) => kindsIn(counts).map((kind) => tallied(counts, kind, isCheck)).join(" ");
const originOf = (row) => row.file && `${row.file}:${row.line}`;

const Tally = ({ counts, isCheck, label }) =>
  html`
    <div class="tally">
      ${label && html`<span class="muted">${label}</span>`}
      ${kindsIn(counts).map((kind) => html`<span class=${toneOf(kind)}>${tallied(counts, kind, isCheck)}</span>`)}
    </div>
  `;

export function HostsTab({ record, hosts, namespace, isCheck }) {
  const { query } = route.get();
  const hasArchive = useMe().archives.includes(namespace);
  const all = useMemo(() => hostsOf(record, hosts, query), [record.version, hosts, query.slice, query.attempt]);
  const troubleTexts = (row) => row.result === "ok" ? [] : [row.task, originOf(row), row.message];
  const found = searched(all, (row) => [row.host, row.result, tallyText(row, isCheck), ...troubleTexts(row)]);
  const list = pageOf(worstFirst(found), query.page);

  function trouble(row) {
    if (row.result === "ok") return null;
    const line = record.unfinished(row)?.line ?? row.failedAt;
    return html`
      <div>
        <strong>${row.task}</strong> ${row.file && html`<span class="muted">${originOf(row)}</span>`}
        ${" "}${line && html`<a class="nowrap" href=${inOutput({ line })}>Output, line ${count(line)}</a>`}
      </div>
      ${row.message && html`<div class="error">${row.message}</div>`}
      ${row.lost && html`<div class="muted">It may have run more tasks than are shown here.</div>`}
    `;
  }
  const columns = {
    Host: (row) => html`<a class="name" href=${inOutput({ host: row.host })} title="Its output">${row.host}</a>`,
    Result: (row) => html`<${Pill} state=${row.result} />`,
    Tasks: (row) => html`<${Tally} counts=${row} isCheck=${isCheck} />`,
    "Current or failed task": trouble,
    "": (row) => hasArchive && html`<a href=${link(["hosts", namespace, row.host])}>History</a>`,
  };
  return html`
    <div class="bar">
      <${Search} label="Search the hosts" hint="Host, result, task or error" />
      <${RunChoice} record=${record} />
      <${Pager} list=${list} />
    </div>
    <${Table} label="Hosts" columns=${columns} rows=${list.rows} keyOf=${(row) => row.host}
      grow="Current or failed task" empty=${emptiness({ unfiltered: all.length }, "hosts", "No host has a result.")} />
  `;
}

// Attempts are counted apart, since a host may have a result in each.
function summary(task, place, now, namesAttempts) {
  const tallies = [...Map.groupBy(task.history, (one) => one.attempt)].sort(([a], [b]) => a - b)
    .map(([attempt, results]) => ({ label: namesAttempts ? `Attempt ${attempt}:` : "", counts: countsOf(results) }));
  return { ...task, place, tallies, ...timeOf(task, now) };
}

export function TasksTab({ record, hosts, completionTime, isCheck }) {
  const { query } = route.get();
  const all = useMemo(() => {
    const now = (completionTime ? Date.parse(completionTime) : Date.now()) / 1000;
    const namesAttempts = !query.attempt && [...record.runs.values()].some((run) => run.attempt > 1);
    return tasksOf(record, hosts, query).map((task, place) => summary(task, place, now, namesAttempts));
  }, [record.version, hosts, completionTime, query.slice, query.attempt]);
  const tallyTexts = (task) => task.tallies.flatMap(({ label, counts }) => [label, tallyText(counts, isCheck)]);
  const found = searched(all, (task) => [task.title, task.play, task.slowest?.host, ...tallyTexts(task)]);
  const list = pageOf(query.slowest ? found.toSorted((a, b) => b.seconds - a.seconds) : found, query.page);
  const longest = all.reduce((most, task) => Math.max(most, task.seconds), 0) || 1;
  const columns = {
    Task: ({ title, line }) => line ? html`<a href=${inOutput({ line })}>${title}</a>` : title,
    Play: (task) => html`<span class="muted">${task.play}</span>`,
    Hosts: (task) => task.tallies.map((tally) => html`<${Tally} ...${tally} isCheck=${isCheck} />`),
    Took: ({ slowest, seconds }) => slowest && html`<progress value=${seconds} max=${longest} />${precisely(seconds)}`,
    "Slowest host": ({ slowest }) =>
      slowest && html`${slowest.host} <span class="muted nowrap">${precisely(slowest.seconds)}</span>`,
  };
  return html`
    <div class="bar">
      <${Search} label="Search the tasks" />
      <${RunChoice} record=${record} />
      <${Toggle} name="slowest">Slowest first<//><${Pager} list=${list} />
    </div>
    <${Table} label="Tasks" columns=${columns} rows=${list.rows} keyOf=${(task) => task.place} grow="Task"
      empty=${emptiness({ unfiltered: all.length }, "tasks", "No task has begun.")} />
  `;
}

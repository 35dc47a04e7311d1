// A Job's hosts and tasks, as lists.

import { count, precisely, took } from "../format.js";
import { html, useMemo } from "../html.js";
import { emptiness, pageOf, Pager, Pill, Search, Table, Toggle, toneOf, useMe } from "../parts/widgets.js";
import { here, link, route } from "../route.js";
import { plain } from "./ansi.js";
import { tasksOf } from "./record.js";

const WORST_FIRST = ["failed", "unreachable", "interrupted", "incomplete", "running", "untouched", "pending", "ok"];
const COUNTS = ["ok", "changed", "failed", "unreachable", "interrupted", "running", "skipped", "rescued", "ignored"];
const UNFILTERED = { tab: null, search: null, page: null, line: null, slice: null, attempt: null, host: null };

export const inOutput = (change) => here({ ...UNFILTERED, ...change });
export const worstFirst = (hosts) =>
  hosts.toSorted((a, b) => WORST_FIRST.indexOf(a.result) - WORST_FIRST.indexOf(b.result));

export function searched(all, textOf) {
  const words = (route.get().query.search ?? "").toLowerCase().split(" ").filter(Boolean);
  return all.filter((one) => words.every((word) => textOf(one).toLowerCase().includes(word)));
}

const Tally = ({ counts }) =>
  html`
    <span class="tally">
      ${COUNTS.filter((kind) => counts[kind]).map((kind) =>
        html`
          <span class=${toneOf(kind)}>${count(counts[kind])} ${kind}</span>
        `
      )}
    </span>
  `;

export function HostsTab({ record, hosts, namespace }) {
  const hasArchive = useMe().archives.includes(namespace);
  const failedAt = new Map(record.failures.map((one) => [one.host, one.line]));
  const found = searched(hosts, (row) => [row.host, row.result, row.message].join(" "));
  const list = pageOf(worstFirst(found), route.get().query.page);

  function trouble(row) {
    if (row.result === "ok") return null;
    const line = record.unfinished(row)?.line ?? (row.message && failedAt.get(row.host));
    return html`
      <div>
        <strong>${plain(row.task ?? "")}</strong> ${row.file &&
          html`<span class="muted">${row.file}:${row.line}</span>`}
        ${" "}${line && html`<a class="nowrap" href=${inOutput({ line })}>Output, line ${count(line)}</a>`}
      </div>
      ${row.message && html`<div class="error">${row.message}</div>`}
      ${row.lost && html`<div class="muted">Its last results may be lost.</div>`}
    `;
  }
  const columns = {
    Host: (row) => html`<a class="name" href=${inOutput({ host: row.host })} title="Its output">${row.host}</a>`,
    Result: (row) => html`<${Pill} state=${row.result} />`,
    Tasks: (row) => html`<${Tally} counts=${row} />`,
    "Where it is or stopped": trouble,
    "": (row) => hasArchive && html`<a href=${link(["hosts", namespace, row.host])}>History</a>`,
  };
  return html`
    <div class="bar">
      <${Search} label="Search the hosts" hint="Host, result or error" />
      <${Pager} list=${list} />
    </div>
    <${Table} label="Hosts" columns=${columns} rows=${list.rows} keyOf=${(row) =>
      row.host} grow="Where it is or stopped"
      empty=${emptiness({ unfiltered: hosts.length }, "hosts", "No host has a result.")} />
  `;
}

function summary(task, place, end) {
  const [counts, slowest] = [{}, { seconds: 0 }];
  for (const [host, { result, seconds, at }] of task.results) {
    counts[result] = (counts[result] ?? 0) + 1;
    const spent = seconds ?? (at ? ((end ? new Date(end) : Date.now()) - new Date(at)) / 1000 : 0);
    if (spent > slowest.seconds) Object.assign(slowest, { seconds: spent, host, since: at });
  }
  return { ...task, place, counts, slowest };
}

export function TasksTab({ record, hosts, completionTime }) {
  const { query } = route.get();
  const all = useMemo(
    () => tasksOf(record, hosts).map((task, place) => summary(task, place, completionTime)),
    [record.version, hosts, completionTime],
  );
  const found = searched(all, (task) => `${task.title} ${task.play}`);
  const list = pageOf(
    query.slowest ? found.toSorted((a, b) => b.slowest.seconds - a.slowest.seconds) : found,
    query.page,
  );
  const longest = all.reduce((most, task) => Math.max(most, task.slowest.seconds), 0) || 1;
  const columns = {
    Task: ({ title, line }) => line ? html`<a href=${inOutput({ line })}>${title}</a>` : title,
    Play: (task) => html`<span class="muted">${task.play}</span>`,
    Hosts: (task) => html`<${Tally} counts=${task.counts} />`,
    Longest: ({ slowest: { host, seconds, since } }) =>
      host && html`
        <span class="nowrap"><progress value=${seconds} max=${longest} />${since
          ? took(since, completionTime)
          : precisely(seconds)}</span>
      `,
    On: (task) => task.slowest.host,
  };
  return html`
    <div class="bar">
      <${Search} label="Search the tasks" />
      <${Toggle} name="slowest">Slowest first<//><${Pager} list=${list} />
    </div>
    <${Table} label="Tasks" columns=${columns} rows=${list.rows} keyOf=${(task) => task.place} grow="Task"
      empty=${emptiness({ unfiltered: all.length }, "tasks", "No task has begun.")} />
  `;
}

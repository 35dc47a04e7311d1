// The Hosts screen, which lists every host that a namespace's Jobs have run on, and the screen with one host's history.
//
// A host has "drifted" if a run in check mode found something to change on it.

import { count, formatTime } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";
import { ArchivePager, EntryLink, Filters, NO_ARCHIVE, useArchive, useEntries, userOf } from "./archive.js";

const when = (time) => time && html`<${ui.RelativeTime} time=${time} />`;

const hasChangedSinceDrift = (row) => row.drifted && new Date(row.last_change) > new Date(row.drifted);

export const HostState = ({ row }) =>
  html`
    <span class="nowrap"><${ui.Pill} state=${row.last_result} /> ${row.drifted &&
      html`<${ui.Pill} state="drifted" />`}</span>
    <${ui.Aside} text=${hasChangedSinceDrift(row) && "not checked since its last change"} />
    <${ui.Aside} look="bad nowrap" text=${row.failures > 1 && `${count(row.failures)} failures in a row`} />
  `;

export function Hosts({ query }) {
  const { namespace, chooser, where } = useArchive(query);
  const { data, error } = usePoll(where && `${where}/hosts`, query, () => 5000);
  const columns = {
    Host: (row) => html`<a class="name" href=${link(["hosts", namespace, row.host])}>${row.host}</a>`,
    State: (row) => html`<${HostState} row=${row} />`,
    "Latest Job": ({ last_job: name, last_job_uid: uid }) =>
      name && html`<a href=${linkTo("jobs", { namespace, name, uid })}>${name}</a>`,
    System: (row) => row.system,
    Reached: (row) => when(row.last_reached),
    Succeeded: (row) => when(row.last_success),
    Changed: (row) => when(row.last_change),
  };
  return html`
    <${ui.Title} name="Hosts" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      ${chooser}<${ui.Search} label="Search the hosts" hint="Name or system" />
      ${data && html`
        <${ui.Toggle} name="only" value="failed">Failed last time ${count(data.counts.failed)}<//>
        <span title="Failed twice or more in a row">
          <${ui.Toggle} name="only" value="failing">Failing ${count(data.counts.failing)}<//>
        </span>
        <${ui.Toggle} name="only" value="drifted">Drifted ${count(data.counts.drifted)}<//>
      `}
    <//>
    ${!data ? html`<${ui.Loading} error=${where ? error : NO_ARCHIVE} />` : html`
      <${ui.Table} label="Hosts" columns=${columns} rows=${data.rows} keyOf=${(row) => row.host} grow="Latest Job"
        empty=${ui.emptyText(data, "hosts", "No Job has run on a host of this namespace yet.")} />
    `}
  `;
}

const DIFF_TONES = { "+": "good", "-": "bad", "@": "busy" };
const diffLine = (text) => html`<span class=${DIFF_TONES[text[0]]}>${text}${"\n"}</span>`;

// Shows a task from the host's history, with its diff if one was recorded.
function Task({ task: { task, result, module, file, line, diff } }) {
  const tone = ui.toneOf(result);
  const origin = [module, file && `${file}:${line}`].filter(Boolean).join(" · ");
  return html`
    <p><span class=${tone}>${result}</span> <strong>${task}</strong> <span class="muted">${origin}</span></p>
    ${diff && html`<pre class="diff">${diff.trimEnd().split("\n").map(diffLine)}</pre>`}
  `;
}

// Says who ran and approved an entry of the host's history, and when it ended.
function describeRun(entry) {
  const approval = entry.approved_by?.length && `approved by ${entry.approved_by.join(" and ")}`;
  return [userOf(entry), approval, formatTime(entry.ended)].filter(Boolean).join(" · ");
}

export function Host({ parts: [namespace, host], query }) {
  const { where } = useArchive({ ns: namespace });
  const row = usePoll(`${where}/hosts`, { host }, () => 10_000).data?.rows[0];
  const { data, error } = useEntries(where, query, host);
  const facts = row && {
    State: html`<${HostState} row=${row} />`,
    System: row.system,
    Reached: when(row.last_reached),
    Succeeded: when(row.last_success),
    Changed: when(row.last_change),
    "Drift found": when(row.drifted),
    Namespace: namespace,
  };
  const card = (entry) =>
    html`
      <section key=${entry.uid} class="card entry" aria-label=${entry.name}>
        <div class="bar">
          <${ui.Pill} state=${entry.result} />
          <span><${EntryLink} namespace=${namespace} entry=${entry} query=${{ host }} /></span>
          ${entry.revision?.split(" ").map((id) => html`<${ui.Commit} id=${id} />`)}
          <span class="buttons muted">${describeRun(entry)}</span>
        </div>
        ${entry.tasks.map((task) => html`<${Task} task=${task} />`)}
        ${entry.message && html`<p class="error">${entry.message}</p>`}
      </section>
    `;
  return html`
    <${ui.Title} name=${host} />
    ${facts && html`<${ui.Facts} facts=${facts} />`}
    <div class="bar">
      <h2>History</h2>
      <${Filters} query=${query} />
    </div>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      ${data.rows.map(card)}
      ${!data.rows.length &&
        html`<p class="card empty">${row ? "No Job matches." : "No Job has run on this host yet."}</p>`}
      <${ArchivePager} data=${data} query=${query} />
    `}
  `;
}

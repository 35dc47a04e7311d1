// The hosts that Jobs have run on, and what has happened to one.

import { count, moment } from "../format.js";
import { html } from "../html.js";
import { plain } from "../output/ansi.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";
import { EntryLink, Filters, noArchive, Older, useArchive, useEntries } from "./archive.js";

const when = (time) => time && html`<${ui.When} time=${time} />`;

const State = ({ one }) =>
  html`
    <span class="nowrap"><${ui.Pill} state=${one.last_result} /> ${one.drifted &&
      html`<${ui.Pill} state="drifted" />`}</span>
    ${one.drifted && new Date(one.last_change) > new Date(one.drifted) && html`
      <span class="muted aside">not checked since its last change</span>
    `}
    ${one.failures > 1 && html`
      <span class="bad nowrap aside">${count(one.failures)} failures in a row</span>
    `}
  `;

export function Hosts({ query }) {
  const { namespace, chooser, where } = useArchive(query);
  const { data, error } = usePoll(where && `${where}/hosts`, query, () => 5000);
  const columns = {
    Host: (one) => html`<a class="name" href=${link(["hosts", namespace, one.host])}>${one.host}</a>`,
    State: (one) => html`<${State} one=${one} />`,
    "Latest Job": ({ last_job: name, last_job_uid: uid }) =>
      name && html`<a href=${linkTo("jobs", { namespace, name, uid })}>${name}</a>`,
    System: (one) => one.system,
    Reached: (one) => when(one.last_reached),
    Succeeded: (one) => when(one.last_success),
    Changed: (one) => when(one.last_change),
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
    ${!data ? html`<${ui.Waiting} error=${where ? error : noArchive} />` : html`
      <${ui.Table} label="Hosts" columns=${columns} rows=${data.rows} keyOf=${(one) => one.host} grow="Latest Job"
        empty=${ui.emptiness(data, "hosts", "No Job has run on a host of this namespace yet.")} />
    `}
  `;
}

const SIGNS = { "+": "good", "-": "bad", "@": "busy" };

function Task({ task: { task, result, module, file, line, diff } }) {
  const origin = [module, file && `${file}:${line}`].filter(Boolean).join(" · ");
  return html`
    <p><span class=${ui.toneOf(
      result,
    )}>${result}</span> <strong>${plain(task ?? "")}</strong> <span class="muted">${origin}</span></p>
    ${diff &&
      html`<pre class="diff">${
        diff.trimEnd().split("\n").map((text) => html`<span class=${SIGNS[text[0]]}>${text}${"\n"}</span>`)
      }</pre>`}
  `;
}

export function Host({ parts: [namespace, host], query }) {
  const { where } = useArchive({ ns: namespace });
  const one = usePoll(`${where}/hosts`, { host }, () => 10_000).data?.rows[0];
  const { data, error } = useEntries(where, query, host);
  const facts = one && {
    State: html`<${State} one=${one} />`,
    System: one.system,
    Reached: when(one.last_reached),
    Succeeded: when(one.last_success),
    Changed: when(one.last_change),
    "Drift found": when(one.drifted),
    Namespace: namespace,
  };
  const card = (entry) =>
    html`
      <section key=${entry.uid} class="card entry" aria-label=${entry.name}>
        <div class="bar">
          <${ui.Pill} state=${entry.result} /><span><${EntryLink} namespace=${namespace} entry=${entry} query=${{
            host,
          }} /></span>
          ${entry.revision && html`<${ui.Commit} id=${entry.revision} />`}
          <span class="buttons muted">${[entry.by, moment(entry.ended)].filter(Boolean).join(" · ")}</span>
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
    ${!data ? html`<${ui.Waiting} error=${error} />` : html`
      ${data.rows.map(card)}
      ${!data.rows.length &&
        html`<p class="card empty">${one ? "No Job matches." : "No Job has run on this host yet."}</p>`}
      <${Older} data=${data} query=${query} />
    `}
  `;
}

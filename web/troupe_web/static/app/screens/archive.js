// The Archive screen: a namespace's finished Jobs and Launches, including deleted ones. The Hosts screens use its parts
// too.

import { callApi } from "../api.js";
import { formatTime, pluralize } from "../format.js";
import { html } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { linkHere, linkTo, nonEmptyEntries } from "../route.js";

// Each namespace has its own archive. Returns the chosen namespace, a menu to change it, and the archive's API path.
export function useArchive(query) {
  const { archives } = ui.useUser();
  const namespace = query.ns ?? archives[0];
  const options = archives.map((name) => [name, name]);
  const chooser = archives.length > 1 &&
    html`<${ui.Select} label="Archive of" name="ns" options=${options} value=${namespace} />`;
  return { namespace, chooser, where: namespace && `archive/${encodeURIComponent(namespace)}` };
}

export const NO_ARCHIVE = {
  message: "there is no history to show: either no Job has run yet, or you lack the right to read it",
};

// Turns the filters from the URL into the API's query. A date means its start in the user's time zone.
function toFilters({ search, cron_job, changed, failed, by, template, selector, since, until }) {
  const startOf = (date) => date && new Date(`${date}T00:00`).toJSON();
  const times = { since: startOf(since), until: startOf(until) };
  return { name: search, cron_job, changed, failed, by, template, selector, ...times };
}

// Polls the archive's entries with the filters from the URL, and for one host if that is given.
export function useEntries(where, chosen, host) {
  const query = { ...toFilters(chosen), host, before: chosen.before, before_uid: chosen.before_uid };
  return usePoll(where && `${where}/entries`, query, () => 10_000);
}

export const userOf = ({ by, names_verified }) => by && (names_verified === false ? `${by} (unverified)` : by);

// The browser saves the file as it arrives, so the page never holds it.
async function exportCsv(where, chosen) {
  const filters = toFilters(chosen);
  try {
    // A download can neither renew the sign-in nor show an error, so an ordinary call with its filters goes first.
    await callApi(`${where}/entries`, filters);
    const href = `api/${where}/export?${new URLSearchParams(nonEmptyEntries(filters))}`;
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  } catch (error) {
    openDialog({ title: "Cannot export the archive", text: error.message });
  }
}

const DateFilter = ({ name, label, query }) =>
  html`
    <label class="bar muted">${label} <input type="date" value=${query[name] ?? ""} onChange=${({ target }) =>
      ui.setFilter({ [name]: target.value })} /></label>
  `;

export function Filters({ query }) {
  return html`
    <${ui.Toggle} name="changed">Changed<//><${ui.Toggle} name="failed">Failed<//>
    <${DateFilter} name="since" label="Since" query=${query} />
    <${DateFilter} name="until" label="Before" query=${query} />
  `;
}

// The archive is paged by the end time and uid of the last entry shown, not by page number.
export function ArchivePager({ data: { rows, hasMore }, query }) {
  return html`
    <div class="buttons">
      ${query.before && html`<a class="button" href=${linkHere({ before: null, before_uid: null })}>Latest</a>`}
      ${hasMore &&
        html`<a class="button" href=${linkHere({ before: rows.at(-1).ended, before_uid: rows.at(-1).uid })}>Older</a>`}
    </div>
  `;
}

export function EntryLink({ namespace, entry: { kind, name, uid, mode }, query }) {
  return html`
    <a class="name" href=${linkTo(kind === "launch" ? "launches" : "jobs", { namespace, name, uid }, query)}>${name}</a>
    <${ui.Aside} look="pill idle" text=${mode !== "apply" && mode} />
  `;
}

export function Archive({ query }) {
  const { namespace, chooser, where } = useArchive(query);
  const { data, error } = useEntries(where, query);
  const hostCounts = (entry) => ({ changed: entry.changed, "would change": entry.would_change, failed: entry.failed });
  const columns = {
    Name: (entry) => html`<${EntryLink} namespace=${namespace} entry=${entry} />`,
    Phase: (entry) => html`<${ui.Pill} state=${entry.phase} />`,
    What: (entry) => entry.kind === "launch" ? `A Launch of ${entry.template}` : entry.template ?? entry.playbook,
    Hosts: (entry) =>
      html`
        <span class="tally">
          <span>${pluralize(entry.hosts, "host")}</span>
          ${ui.countSpans(Object.entries(hostCounts(entry)))}
        </span>
      `,
    Commit: (entry) => entry.revision && html`<${ui.Commit} id=${entry.revision} />`,
    By: userOf,
    Ended: (entry) => html`<span class="nowrap">${formatTime(entry.ended)}</span>`,
  };
  const isFiltered = Object.keys(query).some((name) => name !== "ns");
  const exportButton = where &&
    html`<button data-key="export" onClick=${() => exportCsv(where, query)}>Export CSV</button>`;
  return html`
    <${ui.Title} name="Archive" buttons=${exportButton}>
      ${chooser}<${ui.Search} label="Search the archive" hint="Name of a Job or Launch" />
      <${ui.FilterChip} name="cron_job" label="Schedule" />
    <//>
    <div class="bar filters">
      <${ui.Search} name="template" label="Template" /><${ui.Search} name="by" label="User" />
      <${ui.Search} name="selector" label="Labels" hint="label=value" /><${Filters} query=${query} />
    </div>
    ${!data ? html`<${ui.Loading} error=${where ? error : NO_ARCHIVE} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <${ui.Table} label="Archive" columns=${columns} rows=${data.rows} grow="What"
        empty=${isFiltered
          ? `Nothing matches.${query.template || query.by ? " Give the full name of a Template or a user." : ""}`
          : "Nothing has ended in this namespace."} />
      <${ArchivePager} data=${data} query=${query} />
    `}
  `;
}

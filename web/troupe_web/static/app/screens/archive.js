// All that has ended in a namespace, deleted or not.

import { count, counted, moment } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { here, linkTo } from "../route.js";

// Each namespace has an archive of its own.
export function useArchive(query) {
  const { archives } = ui.useMe();
  const namespace = query.ns ?? archives[0];
  const options = archives.map((name) => [name, name]);
  const chooser = archives.length > 1 &&
    html`<${ui.Select} label="Archive of" name="ns" options=${options} value=${namespace} />`;
  return { namespace, chooser, where: namespace && `archive/${encodeURIComponent(namespace)}` };
}

export const noArchive = {
  message: "there is no history to show: either no Job has run yet, or you lack the right to read it",
};

export function useEntries(where, chosen, host) {
  const { search, cron_job, changed, failed, by, template, selector, since, before, before_uid } = chosen;
  const query = { name: search, cron_job, host, changed, failed, by, template, selector, before, before_uid };
  return usePoll(
    where && `${where}/entries`,
    { ...query, since: since && new Date(`${since}T00:00`).toJSON() },
    () => 10_000,
  );
}

export function Filters({ query }) {
  return html`
    <${ui.Toggle} name="changed">Changed<//><${ui.Toggle} name="failed">Failed<//>
    <label class="bar muted">Since <input type="date" value=${query.since ?? ""} onChange=${({ target }) =>
      ui.narrow({ since: target.value })} /></label>
  `;
}

export function Older({ data: { rows, hasMore }, query }) {
  return html`
    <div class="buttons">
      ${query.before && html`<a class="button" href=${here({ before: null, before_uid: null })}>Latest</a>`}
      ${hasMore &&
        html`<a class="button" href=${here({ before: rows.at(-1).ended, before_uid: rows.at(-1).uid })}>Older</a>`}
    </div>
  `;
}

export function EntryLink({ namespace, entry: { kind, name, uid, mode }, query }) {
  return html`
    <a class="name" href=${linkTo(kind === "launch" ? "launches" : "jobs", { namespace, name, uid }, query)}>${name}</a>
    ${mode && mode !== "apply" && html`
      <span class="pill idle aside">${mode}</span>
    `}
  `;
}

export function Archive({ query }) {
  const { namespace, chooser, where } = useArchive(query);
  const { data, error } = useEntries(where, query);
  const effects = (
    entry,
  ) => [["changed", entry.changed], ["would change", entry.would_change], ["failed", entry.failed]];
  const columns = {
    Name: (entry) => html`<${EntryLink} namespace=${namespace} entry=${entry} />`,
    Phase: (entry) => html`<${ui.Pill} state=${entry.phase} />`,
    What: (entry) => entry.kind === "launch" ? `A Launch of ${entry.template}` : entry.template ?? entry.playbook,
    Hosts: (entry) =>
      html`
        <span class="tally">
          <span>${counted(entry.hosts, "host")}</span>
          ${effects(entry).filter(([, some]) => some).map(([word, some]) =>
            html`
              <span class=${ui.toneOf(word)}>${count(some)} ${word}</span>
            `
          )}
        </span>
      `,
    Commit: (entry) => entry.revision && html`<${ui.Commit} id=${entry.revision} />`,
    By: (entry) => entry.by,
    Ended: (entry) => html`<span class="nowrap">${moment(entry.ended)}</span>`,
  };
  const isNarrowed = Object.keys(query).some((name) => name !== "ns");
  return html`
    <${ui.Title} name="Archive">
      ${chooser}<${ui.Search} label="Search the archive" hint="Name of a Job or Launch" />
      <${ui.Chip} name="cron_job" label="Schedule" />
    <//>
    <div class="bar filters">
      <${ui.Search} name="template" label="Template" /><${ui.Search} name="by" label="User" />
      <${ui.Search} name="selector" label="Labels" hint="label=value" /><${Filters} query=${query} />
    </div>
    ${!data ? html`<${ui.Waiting} error=${where ? error : noArchive} />` : html`
      <${ui.Notice} error=${error} />
      <${ui.Table} label="Archive" columns=${columns} rows=${data.rows} grow="What"
        empty=${isNarrowed
          ? `Nothing matches.${query.template || query.by ? " Give the full name of a Template or a user." : ""}`
          : "Nothing has ended in this namespace."} />
      <${Older} data=${data} query=${query} />
    `}
  `;
}

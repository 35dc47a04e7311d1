// The Jobs screen: a table of the Jobs that are running or waiting, and a table of those that have ended.

import { count, elapsed } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";

const job = (row) => html`<${ui.ResourceLink} plural="jobs" resource=${row} />`;
const phase = (row) => html`<${ui.Pill} state=${ui.stateOf(row)} />`;
const QUEUE_COLUMNS = {
  Job: job,
  Phase: phase,
  "What it does or waits for": (row) => row.progress ? row.progress.task : row.message,
  Progress: ({ slices, progress }) =>
    (slices || progress) &&
    html`<${ui.Progress} done=${slices?.succeeded ?? progress.done} total=${(slices ?? progress).total} />`,
  Runner: (row) => row.runner,
  Priority: (row) => row.priority || null,
  Age: (row) => elapsed(row.created),
};
const ENDED_COLUMNS = {
  Job: job,
  Phase: phase,
  Result: (row) => row.message,
  Hosts: (row) => row.hosts && html`<${ui.HostCounts} hosts=${row.hosts} isCheck=${row.check} />`,
  By: (row) => row.by,
  Took: (row) => elapsed(row.startTime, row.completionTime),
  Ended: (row) => html`<${ui.RelativeTime} time=${row.completionTime} />`,
};

export function Jobs({ query }) {
  const { data, error } = usePoll("jobs", query, () => 1500);
  const runners = [["", "All runners"], ...(data?.runners ?? []).map((name) => [name, name])];
  const counts = (name) => count(data.counts[name] ?? 0);
  const countOfPhase = (name) => `${counts(name)} ${name.toLowerCase()}`;
  const noneEnded = "No Job has ended. Deleted ones are in the archive.";
  return html`
    <${ui.Title} name="Jobs">
      <${ui.Search} label="Search the Jobs" hint="Name, host, message or label=value" />
      ${(runners.length > 2 || query.runner) && html`<${ui.Select} label="Runner" name="runner" options=${runners} />`}
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <div class="bar">
        <h2>Queue</h2>
        <span class="muted">${["Running", "Queued", "Pending"].map(countOfPhase).join(" · ")}</span>
        <${ui.Pager} list=${data.queue} name="queuePage" />
      </div>
      <${ui.Table} label="Queue" columns=${QUEUE_COLUMNS} rows=${data.queue.rows} grow="What it does or waits for"
        empty=${ui.emptyText(data.queue, "Jobs in the queue", "Nothing runs or waits.")} />
      <div class="bar">
        <h2>Ended</h2>
        ${["Succeeded", "Failed", "Aborted", "Abandoned"].map((name) =>
          html`<${ui.Toggle} name="phase" value=${name}>${name} ${counts(name)}<//>`
        )}
        <${ui.Pager} list=${data.ended} />
      </div>
      <${ui.Table} label="Ended" columns=${ENDED_COLUMNS} rows=${data.ended.rows} grow="Result"
        empty=${ui.emptyText(data.ended, "Jobs that have ended", noneEnded)} />
    `}
  `;
}

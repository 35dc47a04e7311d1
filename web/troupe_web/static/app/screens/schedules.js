// The Schedules screen, which lists CronJobs with their last and next runs, and has buttons to run or suspend each.
// With a name in the URL, it shows that CronJob alone, with counts of its runs.

import { postAction } from "../api.js";
import { count, toSentence } from "../format.js";
import { html } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";

function Actions({ cronJob }) {
  const runNow = () =>
    openDialog({
      title: `Run ${cronJob.name} now?`,
      text: "Its next scheduled run is not affected.",
      verb: "Run now",
      run: () => postAction("cronjobs", cronJob, "trigger"),
      linkFor: (created) => linkTo(created.plural, created),
    });
  const verb = cronJob.suspend ? "Resume" : "Suspend";
  const toggleSuspension = () =>
    openDialog({
      title: `${verb} ${cronJob.name}?`,
      text: cronJob.suspend
        ? "If it has missed a run meanwhile, the latest one starts at once, unless its starting deadline has passed."
        : "It starts nothing until it is resumed. A run that has already started is not stopped.",
      verb,
      run: () => postAction("cronjobs", cronJob, "suspend", { suspend: !cronJob.suspend }),
    });
  return html`
    <div class="buttons nowrap">
      <button data-key="run ${cronJob.uid}" onClick=${runNow}>Run now</button>
      <button data-key="flip ${cronJob.uid}" onClick=${toggleSuspension}>${verb}</button>
    </div>
  `;
}

const COLUMNS = {
  Schedule: ({ namespace, name }) => html`<${ui.ResourceLink} plural="cronjobs" resource=${{ namespace, name }} />`,
  When: (cronJob) =>
    html`<code class=${
      cronJob.schedule.length > 30 ? "rule" : "nowrap"
    }>${cronJob.schedule}</code> <span class="muted">${cronJob.timeZone}</span>`,
  Runs: ({ namespace, template, playbook, isStalled, reason, message }) =>
    html`
      <div>${template ? html`<a href=${link(["templates", namespace, template])}>${template}</a>` : playbook}</div>
      ${!["Scheduled", "Suspended", "ScheduleEnded"].includes(reason) &&
        html`<div class=${isStalled ? "error" : "warn"}>${toSentence(message)}</div>`}
    `,
  Last: ({ namespace, last, lastScheduleTime }) =>
    !last ? html`<span class="muted"><${ui.RelativeTime} time=${lastScheduleTime} /></span>` : html`
      <a class="nowrap" href=${linkTo(last.plural, { namespace, ...last })} title=${last.message}>
        <${ui.Pill} state=${last.phase} />
        <span class="aside"><${ui.RelativeTime} time=${last.completionTime ?? last.created} /></span>
      </a>
    `,
  Next: (cronJob) =>
    cronJob.suspend || cronJob.isStalled
      ? html`<${ui.Pill} state=${cronJob.suspend ? "Suspended" : "Error"} />`
      : cronJob.reason === "ScheduleEnded"
      ? html`<${ui.Pill} state="Ended" />`
      : html`<${ui.RelativeTime} time=${cronJob.nextScheduleTime} />`,
  "": (cronJob) => cronJob.canChange && html`<${Actions} cronJob=${cronJob} />`,
};

// The counts come from the archive, so they include runs that have been deleted.
function RunCounts({ cronJob: { namespace, name, template, counts } }) {
  const total = Object.values(counts).reduce((sum, number) => sum + number, 0);
  const existing = link([template ? "launches" : "jobs"], { ns: namespace, search: `troupe.run/cronjob=${name}` });
  const phases = Object.entries({ Succeeded: 0, Failed: 0, ...counts });
  return html`
    ${total > 0 && html`
      <p class="tally">
        <span>${total > 1 ? `Its latest ${count(total)} runs` : "Its only run"}:</span>
        ${phases.map(([phase, number]) =>
          html`<span class=${number ? ui.toneOf(phase) : "muted"}>${phase} ${count(number)}</span>`
        )}
        <a href=${link(["archive"], { ns: namespace, cron_job: name })}>All its runs</a>
      </p>
    `}
    <p><a href=${existing}>Runs that are in progress or have not been deleted</a></p>
  `;
}

export function Schedules({ parts: [namespace, name], query }) {
  const { data, error } = usePoll("cronjobs", name ? { ns: namespace, name } : query);
  return html`
    <${ui.Title} name=${name ?? "Schedules"} buttons=${data && html`<${ui.Pager} list=${data} />`}>
      ${!name && html`<${ui.Search} label="Search the schedules" />`}
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <${ui.Table} label="Schedules" columns=${COLUMNS} rows=${data.rows} grow="Runs"
        empty=${name
          ? "There is no such schedule that you may see."
          : ui.emptyText(data, "schedules", "There are no schedules.")} />
      ${name && data.total > 0 && html`<${RunCounts} cronJob=${data.rows[0]} />`}
    `}
  `;
}

// CronJobs.

import { act } from "../api.js";
import { count, sentence } from "../format.js";
import { html } from "../html.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";

function Actions({ one }) {
  const runNow = () =>
    ask({
      title: `Run ${one.name} now?`,
      text: "Its next scheduled run is not affected.",
      verb: "Run now",
      run: () => act("cronjobs", one, "trigger"),
      linkFor: (made) => linkTo(made.plural, made),
    });
  const verb = one.suspend ? "Resume" : "Suspend";
  const flip = () =>
    ask({
      title: `${verb} ${one.name}?`,
      text: one.suspend
        ? "If it has missed a run meanwhile, the latest one starts at once, unless its starting deadline has passed."
        : "It starts nothing until it is resumed. A run that has already started is not stopped.",
      verb,
      run: () => act("cronjobs", one, "suspend", { suspend: !one.suspend }),
    });
  return html`
    <div class="buttons nowrap">
      <button data-key="run ${one.uid}" onClick=${runNow}>Run now</button>
      <button data-key="flip ${one.uid}" onClick=${flip}>${verb}</button>
    </div>
  `;
}

const COLUMNS = {
  Schedule: ({ namespace, name }) => html`<${ui.Name} plural="cronjobs" one=${{ namespace, name }} />`,
  When: (one) => html`<code class="nowrap">${one.schedule}</code> <span class="muted">${one.timeZone}</span>`,
  Runs: ({ namespace, template, playbook, isStalled, reason, message }) =>
    html`
      <div>${template ? html`<a href=${link(["templates", namespace, template])}>${template}</a>` : playbook}</div>
      ${!["Scheduled", "Suspended"].includes(reason) &&
        html`<div class=${isStalled ? "error" : "warn"}>${sentence(message)}</div>`}
    `,
  Last: ({ namespace, last, lastScheduleTime }) =>
    !last ? html`<span class="muted"><${ui.When} time=${lastScheduleTime} /></span>` : html`
      <a class="nowrap" href=${linkTo(last.plural, { namespace, ...last })} title=${last.message}>
        <${ui.Pill} state=${last.phase} />
        <span class="aside"><${ui.When} time=${last.completionTime ?? last.created} /></span>
      </a>
    `,
  Next: (one) =>
    one.suspend || one.isStalled
      ? html`<${ui.Pill} state=${one.suspend ? "Suspended" : "Error"} />`
      : html`<${ui.When} time=${one.nextScheduleTime} />`,
  "": (one) => one.canChange && html`<${Actions} one=${one} />`,
};

// The counts come from the archive, so they include runs that have been deleted.
function Runs({ one: { namespace, name, template, counts } }) {
  const total = Object.values(counts).reduce((sum, some) => sum + some, 0);
  const existing = link([template ? "launches" : "jobs"], { ns: namespace, search: `troupe.run/cronjob=${name}` });
  const phases = Object.entries({ Succeeded: 0, Failed: 0, ...counts });
  return html`
    ${total > 0 && html`
      <p class="tally">
        <span>${total > 1 ? `Its latest ${count(total)} runs` : "Its only run"}:</span>
        ${phases.map(([phase, some]) =>
          html`<span class=${some ? ui.toneOf(phase) : "muted"}>${phase} ${count(some)}</span>`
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
    ${!data ? html`<${ui.Waiting} error=${error} />` : html`
      <${ui.Notice} error=${error} />
      <${ui.Table} label="Schedules" columns=${COLUMNS} rows=${data.rows} grow="Runs"
        empty=${name
          ? "There is no such schedule that you may see."
          : ui.emptiness(data, "schedules", "There are no schedules.")} />
      ${name && data.total > 0 && html`<${Runs} one=${data.rows[0]} />`}
    `}
  `;
}

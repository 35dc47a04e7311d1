// CronJobs.

import { act } from "../api.js";
import { sentence } from "../format.js";
import { html } from "../html.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";

function Actions({ one }) {
  async function trigger() {
    const made = await act("cronjobs", one, "trigger");
    location.hash = linkTo(made.plural, made);
  }
  const runNow = () =>
    ask({ title: `Run ${one.name} now?`, text: "Its next run stays as it is.", verb: "Run now", run: trigger });
  const verb = one.suspend ? "Resume" : "Suspend";
  const flip = () =>
    ask({
      title: `${verb} ${one.name}?`,
      text: one.suspend
        ? "If it has missed a run meanwhile, the latest one starts at once, unless its starting deadline has passed."
        : "It starts nothing until it is resumed. What runs now goes on.",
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
  Last: ({ namespace, last }) =>
    last && html`
      <a class="nowrap" href=${linkTo(last.plural, { namespace, ...last })} title=${last.message}>
        <${ui.Pill} state=${last.phase} />
        <${ui.When} time=${last.created} />
      </a>
    `,
  Next: (one) =>
    one.suspend || one.isStalled
      ? html`<${ui.Pill} state=${one.suspend ? "Suspended" : "Error"} />`
      : html`<${ui.When} time=${one.nextScheduleTime} />`,
  "": (one) => one.canChange && html`<${Actions} one=${one} />`,
};

export function Schedules({ parts: [namespace, name], query }) {
  const { data, error } = usePoll("cronjobs", name ? { ns: namespace, name } : query);
  const ofIt = (plural) => link([plural], { ns: namespace, search: `troupe.run/cronjob=${name}` });
  return html`
    <${ui.Title} name=${name ?? "Schedules"} buttons=${data && html`<${ui.Pager} list=${data} />`}>
      ${!name && html`<${ui.Search} label="Search the schedules" />`}
    <//>
    ${!data ? html`<${ui.Waiting} error=${error} />` : html`
      <${ui.Notice} error=${error} />
      <${ui.Table} label="Schedules" columns=${COLUMNS} rows=${data.rows} grow="Runs"
        empty=${name
          ? "There is no such CronJob that you may see."
          : ui.emptiness(data, "schedules", "There is no CronJob.")} />
      ${name && data.total > 0 &&
        html`<p><a href=${ofIt(data.rows[0].template ? "launches" : "jobs")}>All its runs</a></p>`}
    `}
  `;
}

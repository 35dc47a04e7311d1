// The screen of one Launch, which is one run of a Template: its parameters, the steps that wait for approval, the graph
// of its steps, and the output of the selected step.

import { elapsed, formatTime, pluralize, toSentence } from "../format.js";
import { html } from "../html.js";
import { Panel } from "../output/panel.js";
import * as ui from "../parts/widgets.js";
import { link, linkTo } from "../route.js";
import { ZonedTime } from "../zoned_time.js";
import { AbortButton, Summary, useJobOrLaunch } from "./job_or_launch.js";
import { ApprovalStep, OverrideNotice, Parameters, startTimeOf } from "./approval_step.js";
import { Graph } from "./graph.js";
import { sourceOf } from "./preview.js";
import { chooseStep, hasSeveralSteps, pathTo, stepsWithin, writtenSteps } from "./step_tree.js";
import { Waves } from "./waves.js";

function Actions({ launch }) {
  const form = (how) => link(["templates", launch.namespace, launch.template], { earlier: launch.name, how });
  const isHeldAtStart = (step) => step.hold && step.phase === "Pending";
  const warning =
    launch.steps.some((step) => step.template && step.startTime && !step.resumedFrom && !isHeldAtStart(step))
      ? "Its steps stop at once, no rollback runs, and hosts may be left half changed."
      : "Nothing has started yet, so no host is changed.";
  // A single step that has touched no host would only start over.
  const isWorthResuming = hasSeveralSteps(launch) || launch.steps.some((step) => step.hosts || step.continues);
  return html`
    <${AbortButton} plural="launches" resource=${launch} warning=${warning} />
    ${launch.can.again && html`<a class="button" href=${form("again")}>Launch again</a>`}
    ${launch.can.resume && isWorthResuming && html`<a class="button primary" href=${form("resume")}>Resume</a>`}
  `;
}

// Shows a step's Job, or its preview: the run in check mode that was made for the approvers.
function Step({ launch, step, query }) {
  const isPreview = Boolean(step.preview?.hasLog && (query.preview || !step.hasLog));
  const job = isPreview ? step.preview : step;
  const { namespace } = launch;
  const pinned = { step: step.name, preview: isPreview ? 1 : null };
  const panel = { name: job.job, namespace, completionTime: step.completionTime, pinned };
  const other = linkTo("launches", launch, { step: step.name, preview: isPreview ? null : 1 });
  const isOneOfSeveral = hasSeveralSteps(launch);
  // While the rollout waits to be continued, its waves are on the card of that approval.
  const isAsking = launch.approvalSteps.some((request) => request.covers.includes(step.name) && step.startTime);
  return html`
    <div class="bar">
      ${(isOneOfSeveral || isPreview) && html`<h2>${step.name}${isPreview && ": preview"}</h2>`}
      ${isOneOfSeveral && html`<${ui.Pill} state=${ui.stateOf(step)} /><span>${toSentence(step.message)}</span>`}
      <${ui.HostCounts} hosts=${job.hosts} isCheck=${isPreview || step.check} />
      ${step.revision && html`<${ui.Commit} id=${step.revision} />`}
      ${step.resumedFrom && html`<span class="muted">It ran in ${step.resumedFrom}.</span>`}
      <div class="buttons">
        ${step.hasLog && step.preview?.hasLog &&
          html`<a href=${other}>${isPreview ? "The real run" : "Its preview"}</a>`}
        ${job.job && launch.can.openJobs &&
          html`<a href=${linkTo("jobs", { namespace, name: job.job, uid: job.uid })}>Its Job</a>`}
      </div>
    </div>
    ${!isPreview && !isAsking && html`<${Waves} rollout=${step.rollout} />`}
    ${job.hasLog && html`<${Panel} key=${job.uid} source=${sourceOf(launch, job)} ...${panel} />`}
  `;
}

const Decisions = ({ launch: { decisions = [], steps } }) =>
  decisions.length > 0 && html`
    <ul class="decisions" aria-label="Decisions">
      ${decisions.map(({ by, approve, step, comment }) =>
        html`
          <li>
            ${by} <span class=${approve ? "good" : "bad"}>${approve ? "approved" : "rejected"}</span>
            ${steps.length > 1 && ` ${step}`}${comment && html`: <q>${comment}</q>`}
          </li>
        `
      )}
    </ul>
  `;

function graphNode(launch, step) {
  const within = step.workflow ? stepsWithin(launch, step) : launch.steps.filter((one) => one.pauseOf === step.name);
  const state = ui.stateOf(within.find((one) => one.reason === "WaitingForApproval") ?? step);
  const time = (step.completionTime || !launch.isDeleted) && elapsed(step.startTime, step.completionTime);
  const size = step.workflow && pluralize(within.filter((one) => !one.workflow && !one.pauseOf).length, "step");
  const note = [state, step.phase === "Skipped" ? step.message : size ?? time].filter(Boolean).join(" · ");
  return { ...step, state, note, href: linkTo("launches", launch, { step: step.name }) };
}

// Draws the Launch's own workflow, and below it each nested workflow on the way to the chosen step.
const Graphs = ({ launch, chosen }) =>
  pathTo(launch, chosen).map(({ name, parent }, depth, path) => {
    const steps = writtenSteps(launch).filter((step) => step.parent === parent).map((step) => graphNode(launch, step));
    return html`
      ${parent && html`<h2>${parent} <span class="muted">runs the workflow ${path[depth - 1].workflow}</span></h2>`}
      <${Graph} key=${parent} steps=${steps} chosen=${name} label=${parent && `Steps of ${parent}`} />
    `;
  });

export function Launch({ parts, query }) {
  const { resource: launch, error } = useJobOrLaunch("launches", parts, query);
  if (!launch) return html`<${ui.LoadingScreen} name=${parts[1]} error=${error} />`;
  const { namespace } = launch;
  const chosen = chooseStep(launch, query.step);
  const related = (plural, name) => html`<a href=${link([plural, namespace, name])}>${name}</a>`;
  const facts = {
    Template: related("templates", launch.template),
    By: launch.by,
    "Aborted by": launch.abortedBy,
    Resumes: launch.resumes &&
      html`${related("launches", launch.resumes.name)}${launch.resumes.latest && ", at the newest commits"}`,
    "Resumed as": launch.resumedBy && related("launches", launch.resumedBy),
    Namespace: namespace,
    Launched: formatTime(launch.created),
    "Start time": startTimeOf(launch),
    "Held by": launch.hold?.window,
    "Held until": launch.hold?.window && launch.hold.until && html`<${ZonedTime} time=${launch.hold.until} />`,
  };
  const buttons = html`<${Actions} launch=${launch} />`;
  return html`
    <${Summary} resource=${launch} kind="Launch" state=${ui.stateOf(launch)} buttons=${buttons} facts=${facts} />
    <${OverrideNotice} launch=${launch} />
    <${Parameters} launch=${launch} />
    <${Decisions} launch=${launch} />
    ${launch.approvalSteps.map((approval) =>
      html`<${ApprovalStep} key=${approval.step} launch=${launch} request=${approval} />`
    )}
    ${hasSeveralSteps(launch) && html`<${Graphs} launch=${launch} chosen=${chosen} />`}
    ${chosen && html`<${Step} launch=${launch} step=${chosen} query=${query} />`}
    ${launch.outputs && html`
      <details>
        <summary>Outputs</summary>
        <pre class="card">${launch.outputs}</pre>
      </details>
    `}
  `;
}

// The screen of one Launch, which is one run of a Template: its parameters, the steps that wait for approval, the graph
// of its steps, and the output of the selected step.

import { elapsed, formatTime, toSentence } from "../format.js";
import { html } from "../html.js";
import { Panel } from "../output/panel.js";
import * as ui from "../parts/widgets.js";
import { link, linkTo } from "../route.js";
import { AbortButton, Summary, useJobOrLaunch } from "./job_or_launch.js";
import { ApprovalStep, Parameters, sourceOf } from "./approval_step.js";
import { Graph } from "./graph.js";

function Actions({ launch }) {
  const form = (how) => link(["templates", launch.namespace, launch.template], { earlier: launch.name, how });
  const warning = launch.steps.some((step) => step.startTime && !step.resumedFrom)
    ? "Its steps stop at once, no rollback runs, and hosts may be left half changed."
    : "Nothing has started yet, so no host is changed.";
  return html`
    <${AbortButton} plural="launches" resource=${launch} warning=${warning} />
    ${launch.can.again && html`<a class="button" href=${form("again")}>Launch again</a>`}
    ${launch.can.resume && (launch.steps.length > 1 || launch.steps[0].hosts || launch.steps[0].continues) &&
      html`<a class="button primary" href=${form("resume")}>Resume</a>`}
  `;
}

// Picks the step to show if the URL names none: a failed one, or else a running one, or else the last with output.
function defaultStep(steps) {
  const withOutput = steps.filter((step) => step.hasLog || step.preview?.hasLog);
  const failed = withOutput.find((step) => ["Failed", "Abandoned"].includes(step.phase));
  return failed ?? withOutput.find((step) => !step.completionTime) ?? withOutput.at(-1) ?? steps[0];
}

// Shows a step's Job, or its preview: the run in check mode that was made for the approvers.
function Step({ launch, step, query }) {
  const isPreview = Boolean(step.preview?.hasLog && (query.preview || !step.hasLog));
  const job = isPreview ? step.preview : step;
  const { namespace } = launch;
  const pinned = { step: step.name, preview: isPreview ? 1 : null };
  const panel = { name: job.job, namespace, completionTime: step.completionTime, pinned };
  const other = linkTo("launches", launch, { step: step.name, preview: isPreview ? null : 1 });
  return html`
    <div class="bar">
      ${(launch.steps.length > 1 || isPreview) && html`<h2>${step.name}${isPreview && ": preview"}</h2>`}
      ${launch.steps.length > 1 &&
        html`<${ui.Pill} state=${ui.stateOf(step)} /><span>${toSentence(step.message)}</span>`}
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
  const state = ui.stateOf(step);
  const time = (step.completionTime || !launch.isDeleted) && elapsed(step.startTime, step.completionTime);
  const note = [state, step.phase === "Skipped" ? step.message : time].filter(Boolean).join(" · ");
  return { ...step, state, note, href: linkTo("launches", launch, { step: step.name }) };
}

export function Launch({ parts, query }) {
  const { resource: launch, error } = useJobOrLaunch("launches", parts, query);
  if (!launch) return html`<${ui.LoadingScreen} name=${parts[1]} error=${error} />`;
  const { namespace, steps } = launch;
  const chosen = steps.find((step) => step.name === query.step) ?? defaultStep(steps);
  const related = (plural, name) => html`<a href=${link([plural, namespace, name])}>${name}</a>`;
  const facts = {
    Template: related("templates", launch.template),
    By: launch.by,
    "Aborted by": launch.abortedBy,
    Resumes: launch.resumes && related("launches", launch.resumes.name),
    "Resumed as": launch.resumedBy && related("launches", launch.resumedBy),
    Namespace: namespace,
    Launched: formatTime(launch.created),
  };
  const buttons = html`<${Actions} launch=${launch} />`;
  return html`
    <${Summary} resource=${launch} kind="Launch" state=${ui.stateOf(launch)} buttons=${buttons} facts=${facts} />
    <${Parameters} launch=${launch} />
    <${Decisions} launch=${launch} />
    ${launch.approvalSteps.map((approval) =>
      html`<${ApprovalStep} key=${approval.step} launch=${launch} request=${approval} />`
    )}
    ${steps.length > 1 &&
      html`<${Graph} steps=${steps.map((step) => graphNode(launch, step))} chosen=${chosen.name} />`}
    ${chosen && html`<${Step} launch=${launch} step=${chosen} query=${query} />`}
    ${launch.outputs && html`
      <details>
        <summary>Outputs</summary>
        <pre class="card">${launch.outputs}</pre>
      </details>
    `}
  `;
}

// The card for a step of a Launch that waits for approval, with its Approve and Reject buttons.
//
// The card shows the Template's instructions, the outputs of earlier steps, and what the approval would let run on
// which hosts. If the approval continues a rollout, it shows that rollout's waves.

import { postAction } from "../api.js";
import { count as formatCount, duration, pluralize, toSentence } from "../format.js";
import { html, useState } from "../html.js";
import { showConfirmation } from "../parts/confirmation.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { formatZonedTime, ZonedTime } from "../zoned_time.js";
import { Preview } from "./preview.js";
import { hasSeveralSteps } from "./step_tree.js";
import { Waves } from "./waves.js";

const Values = ({ label, rows, titles = {} }) =>
  rows.length > 0 && html`
    <dl class="parameters" aria-label=${label}>${rows.map(([name, value]) =>
      html`
        <dt title=${name}>${Object.hasOwn(titles, name) ? titles[name] : name}</dt>
        <dd>${value}</dd>
      `
    )}</dl>
  `;

export function Parameters({ launch: { parameters, secrets, titles } }) {
  const rows = [...Object.entries(parameters), ...secrets.map((name) => [name, "********"])];
  return html`<${Values} label="Parameters" rows=${rows} titles=${titles} />`;
}

function EarlierOutputs({ approval: { outputs, withheldOutputs = [] } }) {
  const label = "Outputs of earlier steps";
  return html`
    ${Object.keys(outputs).length > 0 && html`<strong>${label}</strong>`}
    <${Values} label=${label} rows=${Object.entries(outputs)} />
    ${withheldOutputs.length > 0 &&
      html`<p class="muted">These outputs hold a secret or are too large to show: ${withheldOutputs.join(", ")}.</p>`}
  `;
}

export const startTimeOf = ({ startAt, startingDeadlineSeconds: seconds }) =>
  startAt && html`<${ZonedTime} time=${startAt} />${seconds && `, or at most ${duration(seconds)} later`}`;

export const OverrideNotice = ({ launch: { overrideWindows, by } }) =>
  overrideWindows &&
  html`<p class="notice">${by} has overridden the maintenance windows, so none holds this Launch.</p>`;

function targetsLine({ hostCount, hosts = [] }) {
  const others = hostCount > hosts.length ? ` and ${formatCount(hostCount - hosts.length)} more` : "";
  const names = hosts.length ? `: ${hosts.join(", ")}${others}` : "";
  return html`<div>It targets <strong>${pluralize(hostCount, "host")}</strong>${names}.</div>`;
}

const inventoryLine = ({ name, repository, revision }) =>
  html`
    <div>On the Inventory <strong>${name}</strong>${repository && ` from ${repository}`} ${revision &&
      html`at commit <${ui.Commit} id=${revision} />`}</div>
  `;

function CoveredStep({ step, titles }) {
  const { name, template, description, playbook, repository, revision, parameters, inputs, rerunHosts } = step;
  const values = Object.entries(parameters).map(([name, value]) => `${titles[name] ?? name}: ${value}`).join(", ");
  const unknown = repository && !revision ? "commit, requirements" : "requirements";
  return html`
    <li>
      <strong>${name}</strong> runs ${playbook === "inline" ? `the playbook in the Template ${template}` : playbook}
      ${repository && ` from ${repository}`} ${revision && html`at commit <${ui.Commit} id=${revision} />`}
      ${step.inventories?.map(inventoryLine)}
      ${description && html`<div class="prose">${description}</div>`}
      ${values && html`<div>For this step alone: <strong>${values}</strong></div>`}
      ${rerunHosts &&
        html`<div>It runs again only on the ${pluralize(rerunHosts, "host")} that it did not finish.</div>`}
      ${inputs?.hostCount !== undefined && !step.preview?.hasLog && targetsLine(inputs)}
      ${inputs?.partial && html`<div>Its ${unknown} and hosts are not known yet. They are read when it starts.</div>`}
    </li>
  `;
}

function describeWhatFollows({ startAt }, { pauseOf, approval: { count, approvedBy = [] } }) {
  if (count - approvedBy.length > 1) return "It needs more approvals after yours.";
  if (new Date(startAt) > Date.now()) return `It then waits until ${formatZonedTime(startAt)}.`;
  return `${pauseOf ? "The rollout goes on to the remaining hosts" : "It goes on"} as soon as it may start.`;
}

// These are the words for a decision: on its button, and in the confirmation afterwards.
const WORDS = {
  approve: ["Approve", "approved"],
  reject: ["Reject", "rejected"],
  continue: ["Continue", "continued"],
  stop: ["Stop", "stopped"],
};

function DecisionButton({ launch, step, what, approve }) {
  const [verb, done] = step.pauseOf ? WORDS[approve ? "continue" : "stop"] : WORDS[approve ? "approve" : "reject"];
  const rejection = step.pauseOf ? "The remaining hosts stay untouched." : "One rejection ends it.";
  const open = () =>
    openDialog({
      title: `${verb} ${what}?`,
      text: approve ? describeWhatFollows(launch, step) : rejection,
      verb,
      isDangerous: !approve,
      takesComment: true,
      async run(comment) {
        await postAction("launches", launch, "decide", { step: step.name, approve, comment });
        showConfirmation(`You have ${done} ${what}.`);
      },
    });
  return html`<button class=${approve ? "primary" : ""} onClick=${open}>${verb}</button>`;
}

function CoveredSteps({ launch, steps }) {
  // If the approval covers several steps, the output of one can still replace a default that a later one uses.
  const replaceable = steps.length > 1 ? launch.defaulted.map((one) => launch.titles[one] ?? one) : [];
  return html`
    <ul>${steps.map((one) => html`<${CoveredStep} step=${one} titles=${launch.titles} />`)}</ul>
    ${replaceable.length > 0 &&
      html`<p class="muted">A step that has yet to run may replace these defaults: ${replaceable.join(", ")}.</p>`}
  `;
}

// `isListed` is set on the Approvals screen, where the card must also name the Launch and show its parameters. If
// `isOpen` is false, the preview is fetched only after a click. `request` names the step and those that it covers, and
// says what this user may decide. The step's own `approval` has the approvals that it has got so far.
export function ApprovalStep({ launch, request, isListed, isOpen = true }) {
  const { can, whyNot, description, covers } = request;
  const step = launch.steps.find((one) => one.name === request.step);
  const covered = launch.steps.filter((one) => covers.includes(one.name));
  const { count, approvedBy = [], deadline, instructions } = step.approval;
  const [showsPreview, setShowsPreview] = useState(false);
  const name = step.pauseOf ?? step.name;
  const whose = hasSeveralSteps(launch) ? `'${name}' of ${launch.name}` : launch.name;
  const what = step.pauseOf ? `the rollout of ${whose}` : whose;
  const heading = step.pauseOf ? "The rollout has paused" : `It waits for ${pluralize(count, "approval")}`;
  const facts = {
    By: isListed && launch.by,
    "Start time": isListed && startTimeOf(launch),
    Asked: html`<${ui.RelativeTime} time=${step.approval.openTime} />`,
    Expires: html`<${ui.RelativeTime} time=${deadline} />`,
    Approvals: `${approvedBy.length} of ${count}${approvedBy.length ? `: ${approvedBy.join(", ")}` : ""}`,
  };
  return html`
    <section class="card approval-step" aria-label="Approval of ${what}">
      <div class="bar">
        <h2>${isListed ? html`<${ui.ResourceLink} plural="launches" resource=${launch} />` : heading}</h2>
        ${hasSeveralSteps(launch) && html`<span class="muted">at the step ${name}</span>`}
        <div class="buttons">
          ${!can.approve && whyNot && html`<span class="muted">${toSentence(whyNot)}</span>`}
          ${can.reject && html`<${DecisionButton} ...${{ launch, step, what }} approve=${false} />`}
          ${can.approve && html`<${DecisionButton} ...${{ launch, step, what }} approve />`}
        </div>
      </div>
      ${description && html`<p class="prose">${description}</p>`}
      ${instructions && html`<p class="notice prose"><strong>Instructions:</strong> ${instructions}</p>`}
      <${ui.Facts} facts=${facts} />
      ${isListed && html`
        <${OverrideNotice} launch=${launch} />
        <${Parameters} launch=${launch} />
      `}
      <${EarlierOutputs} approval=${step.approval} />
      ${step.pauseOf
        ? html`<${Waves} rollout=${covered[0].rollout} />`
        : html`<${CoveredSteps} launch=${launch} steps=${covered} />`}
      ${step.preview?.hasLog &&
        (isOpen || showsPreview
          ? html`<${Preview} key=${step.preview.uid} launch=${launch} step=${step} />`
          : html`<p><button onClick=${() => setShowsPreview(true)}>Show what it would change</button></p>`)}
    </section>
  `;
}

// The card for a step of a Launch that waits for approval, with its Approve and Reject buttons.
//
// The card shows what the approval would let run, and summarizes the preview, which is a run of the playbook in check
// mode with diffs.

import { pathOf, postAction } from "../api.js";
import { listSome, pluralize, toSentence } from "../format.js";
import { html, useMemo, useState } from "../html.js";
import { plain } from "../output/ansi.js";
import { renderColoured } from "../output/log.js";
import { useEvents, useHosts } from "../output/fetch_output.js";
import { showConfirmation } from "../parts/confirmation.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { linkTo } from "../route.js";

const MAX_DIFF_LINES = 400;

// Returns the API path and parameters for reading the output of one of a Launch's Jobs.
export const sourceOf = (launch, job) => ({
  where: pathOf("launches", launch),
  query: { uid: launch.uid, job: job.uid },
});

export function Parameters({ launch: { parameters, secrets, titles } }) {
  const rows = [...Object.entries(parameters), ...secrets.map((name) => [name, "********"])];
  return rows.length > 0 && html`
    <dl class="parameters" aria-label="Parameters">${rows.map(([name, value]) =>
      html`
        <dt title=${name}>${titles[name] ?? name}</dt>
        <dd>${value}</dd>
      `
    )}</dl>
  `;
}

// Collects the changes from a preview's Ansible events, and groups the hosts that would get the same change. `gaps`
// records what the approver cannot see: skipped tasks, truncated output, or diffs hidden from this user.
function createChangeCollector() {
  const [changes, diffs, gaps] = [new Map(), new Map(), { skipped: new Set(), isCut: false, isSummary: false }];
  function addEvent({ kind, host, task: name, changed, stdout }) {
    const task = plain(name ?? "");
    // The RTE (the program that runs Ansible) or the database adds "[output cut: …]" at its size limit. The operator
    // sends "[This is a summary. …]" in place of the diffs to a user who may not approve.
    if (kind === "troupe" && stdout.includes("[output cut")) gaps.isCut = true;
    if (stdout.startsWith("[This is a summary.")) gaps.isSummary = true;
    if (kind === "runner_on_file_diff") diffs.set(host, (diffs.get(host) ?? "") + stdout);
    if (!["runner_on_ok", "runner_on_failed", "runner_on_skipped"].includes(kind)) return;
    const diff = (diffs.get(host) ?? "").trimEnd();
    diffs.delete(host);
    // Check mode skips a command, and a condition may turn out otherwise in the real run.
    if (kind === "runner_on_skipped" && !diff) gaps.skipped.add(task);
    if (!changed && !diff) return;
    // A template's diff names a temporary path that differs for each host, so that path is left out of the comparison.
    // The line looks like "+++ after: /tmp/ansible-local-12ab/tmp34cd/motd.j2".
    const key = `${task}\n${diff.replace(/^(\S*\+\+\+ after: ).*\/ansible-local-[^/]+\/[^/]+/gm, "$1")}`;
    if (!changes.has(key)) {
      changes.set(key, { task, lines: diff.split("\n").filter(plain), hosts: new Set() });
    }
    changes.get(key).hosts.add(host);
  }
  return { changes, gaps, addEvents: (events) => events.forEach(addEvent) };
}

function Preview({ launch, step }) {
  const source = sourceOf(launch, step.preview);
  const { changes, gaps: { skipped, isCut, isSummary }, addEvents } = useMemo(createChangeCollector, []);
  const { isDone, error } = useEvents(source, addEvents);
  const hosts = useHosts(source, { isWanted: true, hasEnded: true }).data?.hosts.map((row) => row.host);
  if (!isDone) return html`<${ui.Loading} error=${error} />`;
  let linesLeft = MAX_DIFF_LINES;
  let hasOmitted = false;
  function change({ task, lines, hosts }) {
    if (linesLeft <= 0) {
      hasOmitted = true;
      return null;
    }
    const fitting = lines.slice(0, linesLeft);
    linesLeft -= lines.length + 1;
    hasOmitted = linesLeft < 0;
    return html`
      <p><strong>${task}</strong> <span class="muted">would change ${listSome([...hosts], 10)}</span></p>
      ${lines.length > 0 && html`<pre class="diff">${fitting.map((line) => [renderColoured(line), "\n"])}</pre>`}
    `;
  }
  const outputLink = linkTo("launches", launch, { step: step.name, preview: 1 });
  const output = html`<a href=${outputLink}>The preview's output</a>`;
  return html`
    <div class="preview">
      ${[...changes.values()].map(change)}
      ${!changes.size && !skipped.size && !isCut && html`<p>The preview has found nothing to change.</p>`}
      ${skipped.size > 0 &&
        html`<p class="notice">Skipped in the preview, and may run: ${listSome([...skipped], 10)}.</p>`}
      ${isSummary && html`<p class="muted">Only those who may approve can see the diffs.</p>`}
      ${isCut && html`<p class="notice">The preview's output was cut, so changes are missing here.</p>`}
      ${hasOmitted && html`<p class="notice">There are more changes than fit here. ${output} has all.</p>`}
      ${hosts && html`<p class="muted">It will run on ${listSome(hosts, 30)}. ${output}</p>`}
    </div>
  `;
}

// An approval covers its own step, if that runs anything, and all later steps that depend on it. Steps whose result is
// taken over from a resumed Launch do not run again, and are left out. One pass is enough, because the status lists
// each step after those that it waits for.
function coveredSteps({ steps }, approvalStep) {
  const names = new Set([approvalStep.name]);
  for (const step of steps) if (step.after?.some((edge) => names.has(edge.step))) names.add(step.name);
  return steps.filter((step) => names.has(step.name) && step.template && !step.resumedFrom);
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
      ${inputs?.partial && html`<div>Its ${unknown} and hosts are not known yet. They are read when it starts.</div>`}
    </li>
  `;
}

function openDecisionDialog(launch, { name, approval: { count, approvedBy = [] } }, what, approve) {
  const afterApproval = count - approvedBy.length > 1 ? "It needs more approvals after yours." : "It goes on at once.";
  const verb = approve ? "Approve" : "Reject";
  openDialog({
    title: `${verb} ${what}?`,
    text: approve ? afterApproval : "One rejection ends it.",
    verb,
    isDangerous: !approve,
    takesComment: true,
    async run(comment) {
      await postAction("launches", launch, "decide", { step: name, approve, comment });
      showConfirmation(`You have ${approve ? "approved" : "rejected"} ${what}.`);
    },
  });
}

// `isListed` is set on the Approvals screen, where the card must also name the Launch and show its parameters. If
// `isOpen` is false, the preview is fetched only after a click. `request` names the step and says what this user may
// decide, while the step's own `approval` has the approvals that it has got so far.
export function ApprovalStep({ launch, request: { step: name, can, whyNot, description }, isListed, isOpen = true }) {
  const step = launch.steps.find((one) => one.name === name);
  const { count, approvedBy = [], deadline } = step.approval;
  const [showsPreview, setShowsPreview] = useState(false);
  const what = launch.steps.length > 1 ? `'${name}' of ${launch.name}` : launch.name;
  const decide = (approve) => () => openDecisionDialog(launch, step, what, approve);
  // If the approval covers several steps, the output of one can still replace a default that a later one uses.
  const replaceable = coveredSteps(launch, step).length > 1
    ? launch.defaulted.map((one) => launch.titles[one] ?? one)
    : [];
  const facts = {
    By: isListed && launch.by,
    Asked: html`<${ui.RelativeTime} time=${step.approval.openTime} />`,
    Expires: html`<${ui.RelativeTime} time=${deadline} />`,
    Approvals: `${approvedBy.length} of ${count}${approvedBy.length ? `: ${approvedBy.join(", ")}` : ""}`,
  };
  return html`
    <section class="card approval-step" aria-label="Approval of ${what}">
      <div class="bar">
        <h2>${isListed
          ? html`<${ui.ResourceLink} plural="launches" resource=${launch} />`
          : `It waits for ${pluralize(count, "approval")}`}</h2>
        ${launch.steps.length > 1 && html`<span class="muted">at the step ${name}</span>`}
        <div class="buttons">
          ${!can.approve && whyNot && html`<span class="muted">${toSentence(whyNot)}</span>`}
          ${can.reject && html`<button onClick=${decide(false)}>Reject</button>`}
          ${can.approve && html`<button class="primary" onClick=${decide(true)}>Approve</button>`}
        </div>
      </div>
      ${description && html`<p class="prose">${description}</p>`}
      <${ui.Facts} facts=${facts} />
      ${isListed && html`<${Parameters} launch=${launch} />`}
      <ul>${coveredSteps(launch, step).map((one) => html`<${CoveredStep} step=${one} titles=${launch.titles} />`)}</ul>
      ${replaceable.length > 0 &&
        html`<p class="muted">A step that has yet to run may replace these defaults: ${replaceable.join(", ")}.</p>`}
      ${step.preview?.hasLog &&
        (isOpen || showsPreview
          ? html`<${Preview} key=${step.preview.uid} launch=${launch} step=${step} />`
          : html`<p><button onClick=${() => setShowsPreview(true)}>Show what it would change</button></p>`)}
    </section>
  `;
}

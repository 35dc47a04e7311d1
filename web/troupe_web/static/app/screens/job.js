// The screen of one Job: its status, its waves, its buttons, and the tabs with its output.

import { callApi, pathOf, postAction } from "../api.js";
import { count, elapsed, formatTime, toSentence } from "../format.js";
import { html } from "../html.js";
import { Panel, Tabs } from "../output/panel.js";
import { linkToOutput } from "../output/tables.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { linkTo } from "../route.js";
import { ZonedTime } from "../zoned_time.js";
import { AbortButton, Summary, useJobOrLaunch } from "./job_or_launch.js";
import { remainingHosts, Waves } from "./waves.js";

function abortWarning({ startTime, check, rollout }) {
  if (rollout?.paused) {
    return `The canary hosts stay as they are, and the rollout leaves out ${remainingHosts(rollout)}.`;
  }
  if (!startTime) return "It has not started, so no host has been touched.";
  return check ? "Its check stops at once." : "Its playbook stops at once, and hosts may be left half changed.";
}

function Actions({ job }) {
  const rerunOptions = (failed, scope) => ({
    text: [scope, ...job.rerunNotes.map((note) => `${toSentence(note)}.`)].join(" "),
    verb: "Run",
    run: () => postAction("jobs", job, "rerun", { failed }),
    linkFor: (created) => linkTo("jobs", created),
  });
  const resume = () =>
    openDialog({ title: `Resume ${job.name}?`, verb: "Resume", run: () => postAction("jobs", job, "resume") });
  const rerun = () =>
    openDialog({ title: `Run ${job.name} again?`, ...rerunOptions(false, "It runs on all its hosts.") });
  async function rerunFailed() {
    const openedAt = location.hash;
    const dialog = await callApi(`${pathOf("jobs", job)}/unfinished`, { uid: job.uid }).then(
      ({ description }) => ({
        title: `Run ${job.name} again where it has not succeeded?`,
        ...rerunOptions(true, `It ${description}.`),
      }),
      ({ message }) => ({
        title: "Its failed hosts cannot be rerun from here",
        text: `${toSentence(message)}. The command is: troupe rerun -n ${job.namespace} ${job.name} --failed`,
      }),
    );
    // The user may have left the screen while the server was asked for the hosts.
    if (location.hash === openedAt) openDialog(dialog);
  }
  const hasFailed = job.phase !== "Succeeded";
  return html`
    ${job.can.resume && html`<button class="primary" onClick=${resume}>Resume</button>`}
    <${AbortButton} plural="jobs" resource=${job} warning=${abortWarning(job)} />
    ${job.can.rerun && hasFailed && html`<button data-key="rerun-failed" onClick=${rerunFailed}>Rerun failed</button>`}
    ${job.can.rerun && html`<button data-key="rerun" onClick=${rerun}>Rerun</button>`}
  `;
}

function ContinueButton({ job }) {
  const ask = () =>
    openDialog({
      title: `Continue the rollout of ${job.name}?`,
      text: `It goes on with ${remainingHosts(job.rollout)}, and does not pause again.`,
      verb: "Continue",
      run: () => postAction("jobs", job, "continue"),
    });
  return job.can.continue && html`<button class="primary" data-key="continue" onClick=${ask}>Continue</button>`;
}

const runKey = ({ slice, attempt }) => `${slice} ${attempt}`;

// Lists the Job's runs. A run is one attempt at the Job, or at one slice of its hosts. Slice 0 only lists the hosts.
function Runs({ job: { runs = [], runsStarted } }) {
  const columns = {
    Slice: (run) => run.slice === 0 ? "host list" : run.slice,
    Attempt: (run) => run.attempt,
    Phase: (run) => html`<${ui.Pill} state=${run.phase} />`,
    Reason: (run) => run.reason,
    Replica: (run) => run.replica,
    Started: (run) => formatTime(run.startTime),
    Took: (run) => elapsed(run.startTime, run.completionTime),
    "": ({ slice, attempt }) => html`<a href=${linkToOutput({ slice, attempt })}>Output</a>`,
  };
  if (runs.every((run) => run.slice === undefined)) delete columns.Slice;
  const shown = `${runs.length} of ${count(runsStarted ?? 0)}`;
  const notice = `These are the latest ${shown} runs. The output has all, by slice and attempt.`;
  return html`
    ${runsStarted > runs.length && html`<p class="notice">${notice}</p>`}
    <${ui.Table} label="Runs" columns=${columns} rows=${runs} keyOf=${runKey} grow="Replica"
      empty="No run has started." />
  `;
}

const specSection = ([title, text]) =>
  html`
    <h2>${title}</h2>
    <pre class="card">${text}</pre>
  `;

export function Job({ parts, query }) {
  const { resource: job, error } = useJobOrLaunch("jobs", parts, query);
  const maySeeInventories = ui.useUser().sees.inventories;
  if (!job) return html`<${ui.LoadingScreen} name=${parts[1]} error=${error} />`;
  const { namespace, progress, slices } = job;
  const related = (plural, other) => html`<a href=${linkTo(plural, { namespace, ...other })}>${other.name}</a>`;
  const inventory = ({ name, revision }) =>
    html`
      <div>${maySeeInventories ? related("inventories", { name }) : name} ${revision &&
        html`<${ui.Commit} id=${revision} />`}</div>
    `;
  const facts = {
    "Held until": job.hold?.until && html`<${ZonedTime} time=${job.hold.until} />`,
    "Held by": job.hold?.window,
    Hosts: job.hosts && html`<${ui.HostCounts} hosts=${job.hosts} isCheck=${job.check} />`,
    Task: progress && !job.isDeleted && html`${progress.task} <${ui.Progress} ...${progress} />`,
    Slices: slices && html`<${ui.Progress} done=${slices.succeeded} total=${slices.total} />`,
    Playbook: job.playbook + (job.check ? ", in check mode" : ""),
    Project: job.project,
    Commit: job.revision && html`<${ui.Commit} id=${job.revision} />`,
    Inventories: job.inventories.length > 0 && job.inventories.map(inventory),
    By: job.by,
    Launch: job.launch && related("launches", job.launch),
    Schedule: job.cronJob && related("cronjobs", { name: job.cronJob }),
    Namespace: namespace,
    Runner: job.runner,
    Ansible: job.ansible,
    "Start at": job.startAt && html`<${ZonedTime} time=${job.startAt} />`,
    Windows: job.overrideWindows && "Overridden, so none holds this Job",
    Started: job.startTime && formatTime(job.startTime),
  };
  const buttons = html`<${Actions} job=${job} />`;
  const extraTabs = { runs: html`<${Runs} job=${job} />`, spec: Object.entries(job.texts).map(specSection) };
  const source = { where: pathOf("jobs", job), query: { uid: job.uid } };
  const panel = { source, extraTabs, namespace, name: job.name, completionTime: job.completionTime };
  return html`
    <${Summary} resource=${job} kind="Job" state=${ui.stateOf(job)} buttons=${buttons} facts=${facts} />
    <${Waves} rollout=${job.rollout}><${ContinueButton} job=${job} /><//>
    ${job.hasLog ? html`<${Panel} key=${job.uid} ...${panel} />` : html`<${Tabs} names=${["spec"]} />${extraTabs.spec}`}
  `;
}

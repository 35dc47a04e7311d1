// One Job.

import { act, call, pathOf } from "../api.js";
import { count, moment, sentence, took } from "../format.js";
import { html } from "../html.js";
import { Panel, Tabs } from "../output/panel.js";
import { inOutput } from "../output/tables.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { linkTo } from "../route.js";
import { Deletion, stateOrDeleted, useExecution } from "./execution.js";

function abortWarning({ startTime, check }) {
  if (!startTime) return "It has not started, so no host has been touched.";
  return check ? "Its check stops at once." : "Its playbook stops at once, and hosts may be left half changed.";
}

function Actions({ job }) {
  const again = (failed) => ({
    verb: "Run",
    run: () => act("jobs", job, "rerun", { failed }),
    linkFor: (made) => linkTo("jobs", made),
  });
  const abort = () =>
    ask({
      title: `Abort ${job.name}?`,
      text: abortWarning(job),
      verb: "Abort",
      isGrave: true,
      run: () => act("jobs", job, "abort"),
    });
  const resume = () => ask({ title: `Resume ${job.name}?`, verb: "Resume", run: () => act("jobs", job, "resume") });
  const rerun = () => ask({ title: `Run ${job.name} again?`, text: "It runs on all its hosts.", ...again(false) });
  async function rerunFailed() {
    const asked = location.hash;
    const question = await call(`${pathOf("jobs", job)}/unfinished`, { uid: job.uid }).then(
      ({ description }) => ({
        title: `Run ${job.name} again where it has not succeeded?`,
        text: `It ${description}.`,
        ...again(true),
      }),
      ({ message }) => ({
        title: "Its failed hosts cannot be rerun from here",
        text: `${sentence(message)}. The command is: troupe rerun -n ${job.namespace} ${job.name} --failed`,
      }),
    );
    if (location.hash === asked) ask(question);
  }
  const hasFailed = job.phase !== "Succeeded";
  return html`
    ${job.can.resume && html`<button class="primary" onClick=${resume}>Resume</button>`}
    ${job.can.abort && html`<button data-key="abort" onClick=${abort}>Abort</button>`}
    ${job.can.rerun && hasFailed && html`<button data-key="rerun-failed" onClick=${rerunFailed}>Rerun failed</button>`}
    ${job.can.rerun && html`<button data-key="rerun" onClick=${rerun}>Rerun</button>`}
  `;
}

function Runs({ job: { runs = [], runsStarted } }) {
  const columns = {
    Slice: (run) => run.slice === 0 ? "host list" : run.slice,
    Attempt: (run) => run.attempt,
    Phase: (run) => html`<${ui.Pill} state=${run.phase} />`,
    Reason: (run) => run.reason,
    Replica: (run) => run.replica,
    Started: (run) => moment(run.startTime),
    Took: (run) => took(run.startTime, run.completionTime),
    "": ({ slice, attempt }) => html`<a href=${inOutput({ slice, attempt })}>Output</a>`,
  };
  if (runs.every((run) => run.slice === undefined)) delete columns.Slice;
  return html`
    ${runsStarted > runs.length && html`
      <p class="notice">These are the latest ${runs.length} of ${count(
        runsStarted,
      )} runs. The output has all, by slice and attempt.</p>
    `}
    <${ui.Table} label="Runs" columns=${columns} rows=${runs} keyOf=${(run) =>
      `${run.slice} ${run.attempt}`} grow="Replica"
      empty="No run has started." />
  `;
}

function Spec({ job: { texts } }) {
  return Object.entries(texts).map(([title, text]) =>
    html`
      <h2>${title}</h2>
      <pre class="card">${text}</pre>
    `
  );
}

export function Job({ parts, query }) {
  const { one: job, error } = useExecution("jobs", parts, query);
  if (!job) {
    return html`
      <${ui.Title} name=${parts[1]} />
      <${ui.Waiting} error=${error} />
    `;
  }
  const { namespace, progress, slices } = job;
  const related = (plural, one) => html`<a href=${linkTo(plural, { namespace, ...one })}>${one.name}</a>`;
  const facts = {
    Hosts: job.hosts && html`<${ui.HostCounts} hosts=${job.hosts} isCheck=${job.check} />`,
    Task: progress && !job.isDeleted && html`${progress.task} <${ui.Progress} ...${progress} />`,
    Slices: slices && html`<${ui.Progress} done=${slices.succeeded} total=${slices.total} />`,
    Playbook: job.playbook + (job.check ? ", in check mode" : ""),
    Commit: job.revision && html`<${ui.Commit} id=${job.revision} />`,
    By: job.by,
    Launch: job.launch && related("launches", job.launch),
    Schedule: job.cronJob && related("cronjobs", { name: job.cronJob }),
    Namespace: namespace,
    Runner: job.runner,
    Started: job.startTime && moment(job.startTime),
    Took: (job.completionTime || !job.isDeleted) && took(job.startTime, job.completionTime),
  };
  const more = { runs: html`<${Runs} job=${job} />`, spec: html`<${Spec} job=${job} />` };
  const source = { where: pathOf("jobs", job), query: { uid: job.uid } };
  return html`
    <${ui.Title} name=${job.name} state=${stateOrDeleted(job, job.phase)} buttons=${html`<${Actions} job=${job} />`} />
    <${Deletion} one=${job} kind="Job" />
    ${(job.completionTime || !job.isDeleted) && html`<p class="message">${sentence(job.message)}</p>`}
    <${ui.Facts} facts=${facts} />
    ${job.hasLog
      ? html`<${Panel} key=${job.uid} ...${{
        source,
        more,
        namespace,
      }} name=${job.name} completionTime=${job.completionTime} />`
      : html`<${Tabs} names=${["spec"]} />${more.spec}`}
  `;
}

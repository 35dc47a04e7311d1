// A step that waits for approval, with all that an approver must know.

import { act, pathOf } from "../api.js";
import { counted, sentence, someOf } from "../format.js";
import { html, useMemo, useState } from "../html.js";
import { plain } from "../output/ansi.js";
import { coloured } from "../output/log.js";
import { useEvents, useHosts } from "../output/reading.js";
import { confirm } from "../parts/confirmation.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { linkTo } from "../route.js";

const MOST_DIFF_LINES = 400;

export const sourceOf = (launch, job) => ({
  where: pathOf("launches", launch),
  query: { uid: launch.uid, job: job.uid },
});

export function Parameters({ launch: { parameters, secrets, titles } }) {
  const rows = [
    ...Object.entries(parameters),
    ...secrets.map((name) => [name, "********"]),
  ];
  return rows.length > 0 && html`
    <dl class="parameters" aria-label="Parameters">${rows.map(([name, value]) =>
      html`
        <dt title=${name}>${titles[name] ?? name}</dt>
        <dd>${value}</dd>
      `
    )}</dl>
  `;
}

// Hosts that would get the same change are listed together.
function changesFrom() {
  const [changes, diffs, unseen] = [new Map(), new Map(), { skipped: new Set(), isCut: false, isSummary: false }];
  function take({ kind, host, task: name, changed, stdout }) {
    const task = plain(name ?? "");
    if (kind === "troupe" && stdout.includes("[output cut")) unseen.isCut = true;
    if (stdout.startsWith("[This is a summary.")) unseen.isSummary = true;
    if (kind === "runner_on_file_diff") diffs.set(host, (diffs.get(host) ?? "") + stdout);
    if (!["runner_on_ok", "runner_on_failed", "runner_on_skipped"].includes(kind)) return;
    const diff = (diffs.get(host) ?? "").trimEnd();
    diffs.delete(host);
    // Check mode skips a command, and a condition may turn out otherwise in the real run.
    if (kind === "runner_on_skipped" && !diff) unseen.skipped.add(task);
    if (!changed && !diff) return;
    // A rendered template is named by a temporary path, which differs for each host.
    const key = `${task}\n${diff.replace(/^(\S*\+\+\+ after: ).*\/ansible-local-[^/]+\/[^/]+/gm, "$1")}`;
    if (!changes.has(key)) {
      changes.set(key, { task, lines: diff.split("\n").filter(plain), hosts: new Set() });
    }
    changes.get(key).hosts.add(host);
  }
  return { changes, unseen, take: (events) => events.forEach(take) };
}

function Preview({ launch, step }) {
  const source = sourceOf(launch, step.preview);
  const { changes, unseen: { skipped, isCut, isSummary }, take } = useMemo(changesFrom, []);
  const { isDone, error } = useEvents(source, take);
  const hosts = useHosts(source, { isWanted: true, hasEnded: true }).data?.hosts.map((row) => row.host);
  if (!isDone) return html`<${ui.Waiting} error=${error} />`;
  let room = MOST_DIFF_LINES;
  function change({ task, lines, hosts }) {
    if (room <= 0) return room--, null;
    const fitting = lines.slice(0, room);
    room -= lines.length + 1;
    return html`
      <p><strong>${task}</strong> <span class="muted">would change ${someOf([...hosts], 10)}</span></p>
      ${lines.length > 0 && html`<pre class="diff">${fitting.map((line) => [coloured(line), "\n"])}</pre>`}
    `;
  }
  const whole = linkTo("launches", launch, { step: step.name, preview: 1 });
  return html`
    <div class="preview">
      ${[...changes.values()].map(change)}
      ${!changes.size && !skipped.size && !isCut && html`<p>The preview has found nothing to change.</p>`}
      ${skipped.size > 0 &&
        html`<p class="notice">Skipped in the preview, and may run: ${someOf([...skipped], 10)}.</p>`}
      ${isSummary && html`<p class="muted">Only those who may approve can see the diffs.</p>`}
      ${isCut && html`<p class="notice">The preview's output was cut, so changes are missing here.</p>`}
      ${room < 0 &&
        html`<p class="notice">There are more changes than fit here. <a href=${whole}>The preview's output</a> has all.</p>`}
      ${hosts &&
        html`<p class="muted">It will run on ${someOf(hosts, 30)}. <a href=${whole}>The preview's output</a></p>`}
    </div>
  `;
}

// An approval covers its own step, if that runs anything, and all the steps behind it.
function stepsBehind({ steps }, gate) {
  const names = new Set([gate.name]);
  for (const step of steps) if (step.after?.some((edge) => names.has(edge.step))) names.add(step.name);
  return steps.filter((step) => names.has(step.name) && step.template && !step.resumedFrom);
}

function Runs({ step, titles }) {
  const { name, template, description, playbook, repository, revision, parameters, inputs, rerunHosts } = step;
  const own = Object.entries(parameters).map(([name, value]) => `${titles[name] ?? name}: ${value}`).join(", ");
  const unknown = repository && !revision ? "commit, requirements" : "requirements";
  return html`
    <li>
      <strong>${name}</strong> runs ${playbook === "inline" ? `the playbook in the Template ${template}` : playbook}
      ${repository && ` from ${repository}`} ${revision && html`at commit <${ui.Commit} id=${revision} />`}
      ${description && html`<div class="prose">${description}</div>`}
      ${own && html`<div>For this step alone: <strong>${own}</strong></div>`}
      ${rerunHosts && html`<div>It runs again only on the ${counted(rerunHosts, "host")} that it did not finish.</div>`}
      ${inputs?.partial && html`<div>Its ${unknown} and hosts are not known yet. They are read when it starts.</div>`}
    </li>
  `;
}

// `isListed` is for the inbox, where nothing else tells of the Launch. There, `isOpen` says whether to read the preview.
export function Gate({ launch, gate: { step: name, can, whyNot, description }, isListed, isOpen = true }) {
  const step = launch.steps.find((one) => one.name === name);
  const { count, approvedBy = [], deadline } = step.approval;
  const [showsPreview, setShowsPreview] = useState(false);
  const what = launch.steps.length > 1 ? `'${name}' of ${launch.name}` : launch.name;
  const decide = (approve) => () =>
    ask({
      title: `${approve ? "Approve" : "Reject"} ${what}?`,
      text: !approve
        ? "One rejection ends it."
        : count - approvedBy.length > 1
        ? "It needs more approvals after yours."
        : "It goes on at once.",
      verb: approve ? "Approve" : "Reject",
      isGrave: !approve,
      takesComment: true,
      async run(comment) {
        await act("launches", launch, "decide", { step: name, approve, comment });
        confirm(`You have ${approve ? "approved" : "rejected"} ${what}.`);
      },
    });
  const replaceable = stepsBehind(launch, step).length > 1
    ? launch.defaulted.map((one) => launch.titles[one] ?? one)
    : [];
  const facts = {
    By: isListed && launch.by,
    Asked: html`<${ui.When} time=${step.approval.openTime} />`,
    Expires: html`<${ui.When} time=${deadline} />`,
    Approvals: `${approvedBy.length} of ${count}${approvedBy.length ? `: ${approvedBy.join(", ")}` : ""}`,
  };
  return html`
    <section class="card gate" aria-label="Approval of ${what}">
      <div class="bar">
        <h2>${isListed
          ? html`<${ui.Name} plural="launches" one=${launch} />`
          : `It waits for ${counted(count, "approval")}`}</h2>
        ${launch.steps.length > 1 && html`<span class="muted">at the step ${name}</span>`}
        <div class="buttons">
          ${!can.approve && whyNot && html`<span class="muted">${sentence(whyNot)}</span>`}
          ${can.reject && html`<button onClick=${decide(false)}>Reject</button>`}
          ${can.approve && html`<button class="primary" onClick=${decide(true)}>Approve</button>`}
        </div>
      </div>
      ${description && html`<p class="prose">${description}</p>`}
      <${ui.Facts} facts=${facts} />
      ${isListed && html`<${Parameters} launch=${launch} />`}
      <ul>${stepsBehind(launch, step).map((one) => html`<${Runs} step=${one} titles=${launch.titles} />`)}</ul>
      ${replaceable.length > 0 &&
        html`<p class="muted">A step that has yet to run may replace these defaults: ${replaceable.join(", ")}.</p>`}
      ${step.preview?.hasLog &&
        (isOpen || showsPreview
          ? html`<${Preview} key=${step.preview.uid} launch=${launch} step=${step} />`
          : html`<p><button onClick=${() => setShowsPreview(true)}>Show what it would change</button></p>`)}
    </section>
  `;
}

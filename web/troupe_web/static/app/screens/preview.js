// Summarizes a step's preview for its approvers. A preview is a run of the playbook in check mode, with diffs.

import { pathOf } from "../api.js";
import { listSome } from "../format.js";
import { html, useMemo } from "../html.js";
import { plain } from "../output/ansi.js";
import { renderColoured } from "../output/log.js";
import { useEvents, useHosts } from "../output/fetch_output.js";
import * as ui from "../parts/widgets.js";
import { linkTo } from "../route.js";

const MAX_DIFF_LINES = 400;

// Returns the API path and parameters for reading the output of one of a Launch's Jobs.
export const sourceOf = (launch, job) => ({
  where: pathOf("launches", launch),
  query: { uid: launch.uid, job: job.uid },
});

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

export function Preview({ launch, step }) {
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

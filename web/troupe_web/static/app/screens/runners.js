// The Runners screen. A Runner is a pool of replicas of the RTE (runtime environment), the program that runs Ansible.
// The screen shows each pool's health, its replicas and their load, and lets a user approve a remote RTE that asks to
// join.

import { postAction } from "../api.js";
import { count, elapsed, formatTime, pluralize, toSentence } from "../format.js";
import { html } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";

const MODES = {
  Database: "connects to the database",
  Outbound: "connects to the operator",
  Inbound: "the operator connects to it",
};
const TONES = { Degraded: "warn", "Not approved": "warn", Pending: "idle", "Scaled to zero": "idle" };
// Each of these fields of a replica's status puts a label beside its name. `silent` means that the
// heartbeat is overdue.
const REPLICA_FLAGS = {
  silent: ["Not responding", "bad"],
  disconnected: ["Disconnected", "bad"],
  engineError: ["Cannot run Ansible", "bad"],
  draining: ["Shutting down", "warn"],
  standby: ["Standby", "idle"],
};

// The operator does not update the status for every heartbeat. So for a healthy replica, only an upper bound of the
// last heartbeat's age is known.
function heartbeatAge({ silent, disconnected, heartbeatTime, silentAfterSeconds = Infinity }) {
  if (silent || disconnected) return `${elapsed(heartbeatTime)} ago`;
  const seconds = Math.max(Math.ceil((Date.now() - new Date(heartbeatTime)) / 1000), 1);
  return `under ${Math.min(seconds, silentAfterSeconds)}s ago`;
}

const versions = ({ version, ansible, python }) =>
  [version, ansible && `Ansible ${ansible}`, python && `Python ${python}`].filter(Boolean).join(" · ");

const STOPPED_COLUMNS = {
  "Stopped lately": (row) => row.id,
  How: (row) => row.lost ? html`<span class="pill bad">Lost</span>` : html`<span class="pill idle">Shut down</span>`,
  "Last heartbeat": ({ heartbeatTime }) =>
    html`<span class="nowrap" title=${formatTime(heartbeatTime)}>${elapsed(heartbeatTime)} ago</span>`,
};
const REPLICA_COLUMNS = {
  Replica: (row) => [
    row.id,
    Object.entries(REPLICA_FLAGS).map(([field, [label, tone]]) =>
      row[field] && html`<span class="pill aside ${tone}">${label}</span>`
    ),
  ],
  "Last heartbeat": (row) => html`<span class="nowrap">${heartbeatAge(row)}</span>`,
  Version: (row) => html`<span class="nowrap">${versions(row)}</span>`,
  Load: (row) => row.slots ? html`<${ui.Progress} done=${row.running} total=${row.slots} />` : `${row.running} running`,
};

const replicaTable = (label, columns, rows, grow) =>
  rows.length > 0 && html`<${ui.Table} ...${{ label, columns, rows, grow }} keyOf=${(row) => row.id} />`;

// Of the `expected` replicas, `working` are alive. `members` are the present ones, and `stopped` former ones.
function Runner({ runner }) {
  const { namespace, name, fingerprint, state, working, expected, members = [], stopped = [] } = runner;
  const tone = TONES[state] ?? (["Ready", "Suspended"].includes(state) ? ui.toneOf(state) : "bad");
  const approve = () =>
    openDialog({
      title: `Approve ${name}?`,
      text:
        `It will get the Secrets of the Jobs that it runs. Its RTE must have printed the fingerprint ${fingerprint}.`,
      verb: "Approve",
      run: () => postAction("runners", runner, "approve", { fingerprint }),
    });
  const facts = [
    expected && `${count(working)} of ${pluralize(expected, "replica")}`,
    `in the namespace ${namespace}`,
    MODES[runner.mode],
    runner.default && "takes Jobs that name no Runner",
    runner.queued && `${count(runner.queued)} queued`,
  ].filter(Boolean).join(" · ");
  return html`
    <section class="stack" aria-label=${name}>
      <div class="bar">
        <h2>${name}</h2><span class="pill ${tone}">${state}</span><span class="muted">${facts}</span>
        ${!runner.approved && runner.canApprove &&
          html`<div class="buttons"><button class="primary" onClick=${approve}>Approve</button></div>`}
      </div>
      ${runner.approved
        ? state !== "Ready" && html`<p class=${tone === "bad" ? "error" : ""}>${toSentence(runner.message)}</p>`
        : html`<p>It asks to join, with the fingerprint <code>${fingerprint}</code></p>`}
      ${replicaTable("Replicas", REPLICA_COLUMNS, members, "Replica")}
      ${replicaTable("Stopped lately", STOPPED_COLUMNS, stopped, "Stopped lately")}
    </section>
  `;
}

export function Runners({ parts: [namespace, name], query }) {
  const { data, error } = usePoll("runners", { ns: namespace ?? query.ns });
  const rows = data?.rows.filter((row) => !name || row.name === name);
  return html`
    <${ui.Title} name="Runners" />
    ${!rows
      ? html`<${ui.Loading} error=${error} />`
      : rows.map((row) => html`<${Runner} key=${row.uid} runner=${row} />`)}
    ${rows?.length === 0 &&
      html`<p class="card empty">There is no Runner that you may see. Jobs may still run on one in another namespace.</p>`}
  `;
}

// Runners, with their replicas and load.

import { act } from "../api.js";
import { count, counted, moment, sentence, took } from "../format.js";
import { html } from "../html.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";

const MODES = {
  Database: "connects to the database",
  Outbound: "connects to the operator",
  Inbound: "the operator connects to it",
};
const TONES = { Degraded: "warn", "Not approved": "warn", Pending: "idle", "Scaled to zero": "idle" };
const ASIDES = {
  silent: ["Not responding", "bad"],
  disconnected: ["Disconnected", "bad"],
  draining: ["Shutting down", "warn"],
  standby: ["Standby", "idle"],
};

// Status is not written for each heartbeat, so it gives only an upper bound for the age of one that is on time.
function heartbeatAge({ silent, disconnected, heartbeatTime, silentAfterSeconds = Infinity }) {
  if (silent || disconnected) return `${took(heartbeatTime)} ago`;
  return `under ${
    Math.min(Math.max(Math.ceil((Date.now() - new Date(heartbeatTime)) / 1000), 1), silentAfterSeconds)
  }s ago`;
}

const STOPPED = {
  "Stopped lately": (one) => one.id,
  How: (one) => one.lost ? html`<span class="pill bad">Lost</span>` : html`<span class="pill idle">Shut down</span>`,
  "Last heartbeat": ({ heartbeatTime }) =>
    html`<span class="nowrap" title=${moment(heartbeatTime)}>${took(heartbeatTime)} ago</span>`,
};
const MEMBERS = {
  Replica: (one) => [
    one.id,
    Object.entries(ASIDES).map(([field, [words, tone]]) =>
      one[field] && html`<span class="pill aside ${tone}">${words}</span>`
    ),
  ],
  "Last heartbeat": (one) => html`<span class="nowrap">${heartbeatAge(one)}</span>`,
  Version: (one) => html`<span class="nowrap">${one.version} · Ansible ${one.ansible}</span>`,
  Load: (one) => one.slots ? html`<${ui.Progress} done=${one.running} total=${one.slots} />` : `${one.running} running`,
};

function Runner({ runner }) {
  const { namespace, name, fingerprint, state, working, expected, members = [], stopped = [] } = runner;
  const tone = TONES[state] ?? (["Ready", "Suspended"].includes(state) ? ui.toneOf(state) : "bad");
  const approve = () =>
    ask({
      title: `Approve ${name}?`,
      text:
        `It will get the Secrets of the Jobs that it runs. Its RTE must have printed the fingerprint ${fingerprint}.`,
      verb: "Approve",
      run: () => act("runners", runner, "approve", { fingerprint }),
    });
  const facts = [
    expected && `${count(working)} of ${counted(expected, "replica")}`,
    `in the namespace ${namespace}`,
    MODES[runner.mode],
    runner.default && "takes Jobs that name no Runner",
    runner.queued && `${count(runner.queued)} queued`,
  ];
  return html`
    <section class="stack" aria-label=${name}>
      <div class="bar">
        <h2>${name}</h2><span class="pill ${tone}">${state}</span><span class="muted">${facts.filter(Boolean).join(
          " · ",
        )}</span>
        ${!runner.approved && runner.canApprove &&
          html`<div class="buttons"><button class="primary" onClick=${approve}>Approve</button></div>`}
      </div>
      ${runner.approved
        ? state !== "Ready" && html`<p class=${tone === "bad" ? "error" : ""}>${sentence(runner.message)}</p>`
        : html`<p>It asks to join, with the fingerprint <code>${fingerprint}</code></p>`}
      ${members.length > 0 &&
        html`<${ui.Table} label="Replicas" columns=${MEMBERS} rows=${members} keyOf=${(one) =>
          one.id} grow="Replica" />`}
      ${stopped.length > 0 && html`
        <${ui.Table} label="Stopped lately" columns=${STOPPED} rows=${stopped} keyOf=${(one) => one.id}
          grow="Stopped lately" />
      `}
    </section>
  `;
}

export function Runners({ parts: [namespace, name], query }) {
  const { data, error } = usePoll("runners", { ns: namespace ?? query.ns });
  const rows = data?.rows.filter((one) => !name || one.name === name);
  return html`
    <${ui.Title} name="Runners" />
    ${!rows
      ? html`<${ui.Waiting} error=${error} />`
      : rows.map((one) => html`<${Runner} key=${one.uid} runner=${one} />`)}
    ${rows?.length === 0 &&
      html`<p class="card empty">There is no Runner that you may see. Jobs may still run on one in another namespace.</p>`}
  `;
}

// Runners, with their RTEs and load.

import { act } from "../api.js";
import { count, sentence } from "../format.js";
import { html } from "../html.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";

const MEMBERS = {
  RTE: (one) => [
    one.id,
    ["draining", "standby", "disconnected"].map((word) =>
      one[word] && html`<span class="aside"><${ui.Pill} state=${word} /></span>`
    ),
  ],
  Version: (one) => html`<span class="nowrap">${one.version} · Ansible ${one.ansible}</span>`,
  Load: (one) => one.slots ? html`<${ui.Progress} done=${one.running} total=${one.slots} />` : `${one.running} running`,
};

function Runner({ runner }) {
  const { namespace, name, fingerprint, members = [] } = runner;
  const approve = () =>
    ask({
      title: `Approve ${name}?`,
      text:
        `It will get the Secrets of the Jobs that it runs. Its RTE must have printed the fingerprint ${fingerprint}.`,
      verb: "Approve",
      run: () => act("runners", runner, "approve", { fingerprint }),
    });
  const facts = [
    namespace,
    runner.mode,
    runner.default && "default",
    runner.queued && `${count(runner.queued)} queued`,
  ];
  return html`
    <section class="stack" aria-label=${name}>
      <div class="bar">
        <h2>${name}</h2><${ui.Pill} state=${runner.reason} /><span class="muted">${facts.filter(Boolean).join(
          " · ",
        )}</span>
        ${!runner.approved && runner.canApprove &&
          html`<div class="buttons"><button class="primary" onClick=${approve}>Approve</button></div>`}
      </div>
      ${runner.approved
        ? runner.reason !== "Ready" && html`<p>${sentence(runner.message)}</p>`
        : html`<p>It asks to join, with the fingerprint <code>${fingerprint}</code></p>`}
      ${members.length > 0 &&
        html`<${ui.Table} label="RTEs" columns=${MEMBERS} rows=${members} keyOf=${(one) => one.id} grow="RTE" />`}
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
      html`<p class="card empty">No Runner is in view. One of another namespace may still serve this one.</p>`}
  `;
}

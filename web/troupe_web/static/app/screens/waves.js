// Shows the waves of a rollout, on the screen of a Job or of a Launch.

import { count, formatTime, pluralize } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";

const total = (waves, name) => waves.reduce((sum, wave) => sum + wave[name], 0);

// Returns how many hosts wait behind the pause, as in "474 hosts".
export const remainingHosts = ({ waves }) => pluralize(total(waves.filter((wave) => !wave.canary), "hosts"), "host");

function describe({ waves, maxFailedHosts, paused, pauseTime, nextWaveTime }) {
  return [
    paused && `Paused since ${formatTime(pauseTime)}`,
    nextWaveTime && `The next wave starts at ${formatTime(nextWaveTime)}`,
    maxFailedHosts > 0 && `Failure budget: ${count(total(waves, "failed"))} failed, ${count(maxFailedHosts)} allowed`,
  ].filter(Boolean).join(" · ");
}

// `rollout` is a Job's `status.rollout`. The children are the buttons that continue it.
export function Waves({ rollout, children }) {
  if (!rollout) return null;
  const rest = rollout.waves.length > 1 ? "The rest" : "All hosts";
  const rows = rollout.waves.map((wave, index) => ({ ...wave, name: wave.canary ? `Canary ${index + 1}` : rest }));
  const stateOf = ({ phase }) =>
    phase === "NotStarted" ? "Not started" : phase === "Pending" && rollout.paused ? "Paused" : phase;
  const columns = {
    Wave: (wave) => html`<span class="nowrap">${wave.name}</span>`,
    Phase: (wave) => html`<${ui.Pill} state=${stateOf(wave)} />`,
    Hosts: (wave) => html`<${ui.Progress} done=${wave.ok + wave.failed} total=${wave.hosts} />`,
    Result: (wave) => wave.ok + wave.failed > 0 && html`<${ui.HostCounts} hosts=${wave} />`,
  };
  return html`
    <div class="bar">
      <h2>Waves</h2>
      <span class="muted">${describe(rollout)}</span>
      <div class="buttons">${children}</div>
    </div>
    <${ui.Table} label="Waves" columns=${columns} rows=${rows} keyOf=${(wave) => wave.name} grow="Result" />
  `;
}

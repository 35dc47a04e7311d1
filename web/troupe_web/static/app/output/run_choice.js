// The two menus that narrow a Job's tabs to one slice (a part of its hosts) and one attempt (a retry).
//
// A menu is hidden if there is nothing to choose from. The choice is kept in the URL, so all tabs follow it.

import { html } from "../html.js";
import { Select } from "../parts/widgets.js";
import { route } from "../route.js";

function Choice({ record, name, label }) {
  const values = [...new Set([...record.runs.values()].map((run) => run[name]))].filter(Boolean).sort((a, b) => a - b);
  const options = [["", `All ${name}s`], ...values.map((value) => [value, `${label} ${value}`])];
  return (values.length > 1 || route.get().query[name]) &&
    html`<${Select} label=${label} name=${name} options=${options} />`;
}

export const RunChoice = ({ record }) =>
  html`
    <${Choice} record=${record} name="slice" label="Slice" />
    <${Choice} record=${record} name="attempt" label="Attempt" />
  `;

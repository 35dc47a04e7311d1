// The list of Launches.

import { took } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";

const COLUMNS = {
  Launch: (row) => html`<${ui.Name} plural="launches" one=${row} />`,
  State: (row) => html`<${ui.Pill} state=${ui.stateOf(row)} />`,
  What: (row) =>
    html`
      <div>${row.parameters}</div>
      <div class="muted">${row.message}</div>
    `,
  By: (row) => row.by,
  Took: (row) => took(row.startTime, row.completionTime),
  Launched: (row) => html`<${ui.When} time=${row.created} />`,
};

export const LaunchTable = (props) => html`<${ui.Table} label="Launches" columns=${COLUMNS} grow="What" ...${props} />`;

export function Launches({ query }) {
  const { data, error } = usePoll("launches", query, () => 1500);
  return html`
    <${ui.Title} name="Launches" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      <${ui.Search} label="Search the Launches" hint="Name, user, parameter or message" />
      <${ui.Toggle} name="mine">Mine<//><${ui.Chip} name="template" label="Template" />
    <//>
    ${!data ? html`<${ui.Waiting} error=${error} />` : html`
      <${ui.Notice} error=${error} />
      <${LaunchTable} rows=${data.rows} empty=${ui.emptiness(data, "Launches", "Nothing has been launched.")} />
    `}
  `;
}

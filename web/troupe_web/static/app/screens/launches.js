// The Launches screen: a searchable list of Launches, each of which is one run of a Template.

import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { ZonedTime } from "../zoned_time.js";
import { timeTaken } from "./job_or_launch.js";

const POLL_MS = 1500;
const COLUMNS = {
  Launch: (row) => html`<${ui.ResourceLink} plural="launches" resource=${row} />`,
  State: (row) => html`<${ui.Pill} state=${ui.stateOf(row)} />`,
  What: (row) =>
    html`
      <div>${row.parameters}</div>
      <div class="muted">${row.message}</div>
      ${row.startAt && !row.completionTime && html`<div>Start time: <${ZonedTime} time=${row.startAt} /></div>`}
    `,
  By: (row) => row.by,
  Took: timeTaken,
  Launched: (row) => html`<${ui.RelativeTime} time=${row.created} />`,
};

export const LaunchTable = (props) => html`<${ui.Table} label="Launches" columns=${COLUMNS} grow="What" ...${props} />`;

export function Launches({ query }) {
  const { data, error } = usePoll("launches", query, () => POLL_MS);
  return html`
    <${ui.Title} name="Launches" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      <${ui.Search} label="Search the Launches" hint="Name, user, parameter or message" />
      <${ui.Toggle} name="mine">Mine<//><${ui.FilterChip} name="template" label="Template" />
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <${LaunchTable} rows=${data.rows} empty=${ui.emptyText(data, "Launches", "Nothing has been launched.")} />
    `}
  `;
}

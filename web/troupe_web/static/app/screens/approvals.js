// The Approvals screen: every step of a Launch that waits for approval, with those that this user may approve first.

import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { ApprovalStep } from "./approval_step.js";

// Each preview is a Job's whole output to fetch, so only the first few are shown without a click.
const PREVIEWS_AT_ONCE = 5;

export function Approvals({ query }) {
  const { data, error } = usePoll("approvals", query, () => 1500);
  const cards = (isMine) =>
    data.rows.filter((approval) => approval.can.approve === isMine).map((approval, index) => {
      const props = { request: approval, launch: approval.launch, isOpen: isMine && index < PREVIEWS_AT_ONCE };
      return html`<${ApprovalStep} key="${approval.launch.uid} ${approval.step}" ...${props} isListed />`;
    });
  const [mine, others] = data ? [cards(true), cards(false)] : [];
  return html`
    <${ui.Title} name="Approvals" buttons=${data && html`<${ui.Pager} list=${data} />`} />
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      ${mine}${!mine.length && !data.page && html`<p class="card empty">Nothing waits for you.</p>`}
      ${others.length > 0 && html`<h2>Waiting for others</h2>`}${others}
    `}
  `;
}

// The inbox of approvals.

import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { Gate } from "./gate.js";

const PREVIEWS_AT_ONCE = 5;

export function Approvals({ query }) {
  const { data, error } = usePoll("approvals", query, () => 1500);
  const cards = (isMine) =>
    data.rows.filter((gate) => gate.can.approve === isMine).map((gate, place) =>
      html`<${Gate} key="${gate.launch.uid} ${gate.step}" launch=${gate.launch} gate=${gate} isListed isOpen=${
        isMine && place < PREVIEWS_AT_ONCE
      } />`
    );
  const [mine, others] = data ? [cards(true), cards(false)] : [];
  return html`
    <${ui.Title} name="Approvals" buttons=${data && html`<${ui.Pager} list=${data} />`} />
    ${!data ? html`<${ui.Waiting} error=${error} />` : html`
      ${mine}${!mine.length && !data.page && html`<p class="card empty">Nothing waits for you.</p>`}
      ${others.length > 0 && html`<h2>Waiting for others</h2>`}${others}
    `}
  `;
}

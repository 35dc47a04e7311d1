// The Templates screen: a searchable card for each Template that the user may launch, which links to its launch form.

import { pluralize } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link } from "../route.js";

const NO_TEMPLATES = "You have no Templates to launch. Ask your administrator for access.";

function Card({ template, showsNamespace }) {
  const { namespace, name, description, steps, needsApproval, reason, message } = template;
  return html`
    <a class="card tile" href=${link(["templates", namespace, name])}>
      <strong>${name}</strong>
      <span class="description">${description}</span>
      ${reason !== "Ready" && html`<span class="warn">Not ready: ${message}</span>`}
      <span class="bar muted">
        ${showsNamespace && html`<span>${namespace}</span>`}
        ${steps > 0 && html`<span class="pill idle">${pluralize(steps, "step")}</span>`}
        ${needsApproval && html`<${ui.Pill} state="Needs approval" />`}
      </span>
    </a>
  `;
}

export function Templates({ query }) {
  const { data, error } = usePoll("templates", query, () => 4000);
  const showsNamespace = ui.useUser().namespaces.length > 1 && !query.ns;
  const openFirst = ({ key }) => key === "Enter" && document.querySelector(".tile")?.focus();
  return html`
    <${ui.Title} name="Templates" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      <${ui.Search} label="Search the Templates" hint="Name, description or label=value" onKeyDown=${openFirst} />
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <div class="tiles">${data.rows.map((one) =>
        html`<${Card} key=${one.uid} template=${one} showsNamespace=${showsNamespace} />`
      )}</div>
      ${!data.total && html`<p class="card empty">${ui.emptyText(data, "Templates", NO_TEMPLATES)}</p>`}
    `}
  `;
}

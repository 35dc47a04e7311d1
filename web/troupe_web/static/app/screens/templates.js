// The Templates screen: a searchable card for each Template that the user may launch, which links to its launch form.
// The cards are grouped by folder, below links to the user's favourite and recent Templates.

import { count, pluralize } from "../format.js";
import { html } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link } from "../route.js";
import { Star, useBookmarks } from "./bookmarks.js";

const NO_TEMPLATES = "You have no Templates to launch. Ask your administrator for access.";
const NO_FOLDER = "No folder";

function Card({ template, showsNamespace }) {
  const { namespace, name, description, steps, needsApproval, isHidden, reason, message } = template;
  return html`
    <a class="card tile" href=${link(["templates", namespace, name])}>
      <strong>${name}</strong>
      <span class="description">${description}</span>
      ${reason !== "Ready" && html`<span class="warn">Not ready: ${message}</span>`}
      <span class="bar muted">
        ${showsNamespace && html`<span>${namespace}</span>`}
        ${isHidden && html`<span class="pill idle">Hidden</span>`}
        ${steps > 0 && html`<span class="pill idle">${pluralize(steps, "step")}</span>`}
        ${needsApproval && html`<${ui.Pill} state="Needs approval" />`}
      </span>
    </a>
  `;
}

// The tiles of one folder on this page of the list. A list without any folder has no headings.
function Folder({ folder, rows, hasHeading, showsNamespace, bookmarks }) {
  const tile = (template) =>
    html`
      <div key=${template.uid} class="starred">
        <${Card} ...${{ template, showsNamespace }} />
        <${Star} ...${{ template, bookmarks }} />
      </div>
    `;
  return html`
    ${hasHeading && html`<h2>${folder || NO_FOLDER}</h2>`}
    <div class="tiles">${rows.map(tile)}</div>
  `;
}

const Shortcuts = ({ title, rows, showsNamespace }) =>
  rows.length > 0 && html`
    <section class="bar" aria-label=${title}>
      <h2>${title}</h2>
      ${rows.map(({ namespace, name, uid }) =>
        html`
          <a key=${uid} class="button" href=${link(["templates", namespace, name])}>
            ${name}<${ui.Aside} text=${showsNamespace && namespace} />
          </a>
        `
      )}
    </section>
  `;

function Filters({ data: { folders, hidden }, query }) {
  const options = folders.map(({ name, total }) => [name || "/", `${name || NO_FOLDER} (${count(total)})`]);
  return html`
    ${(query.folder || folders.some(({ name }) => name)) &&
      html`<${ui.Select} label="Folder" name="folder" options=${[["", "All folders"], ...options]} />`}
    ${(hidden > 0 || query.hidden) && html`<${ui.Toggle} name="hidden">Show ${count(hidden)} hidden<//>`}
  `;
}

export function Templates({ query }) {
  const bookmarks = useBookmarks();
  const marked = { favourites: bookmarks.favourites.join(), recent: bookmarks.recent.join() };
  const { data, error } = usePoll("templates", { ...query, ...marked }, () => 4000);
  const showsNamespace = ui.useUser().namespaces.length > 1 && !query.ns;
  const openFirst = ({ key }) => key === "Enter" && document.querySelector(".tile")?.focus();
  const hasHeading = data?.folders.some(({ name }) => name);
  return html`
    <${ui.Title} name="Templates" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      <${ui.Search} label="Search the Templates" hint="Name, description or label=value" onKeyDown=${openFirst} />
      ${data && html`<${Filters} data=${data} query=${query} />`}
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <${Shortcuts} title="Favourites" rows=${data.favourites} showsNamespace=${showsNamespace} />
      <${Shortcuts} title="Recent" rows=${data.recent} showsNamespace=${showsNamespace} />
      ${[...Map.groupBy(data.rows, ({ folder }) => folder)].map(([folder, rows]) =>
        html`<${Folder} key=${folder} ...${{ folder, rows, hasHeading, showsNamespace, bookmarks }} />`
      )}
      ${!data.total && html`<p class="card empty">${ui.emptyText(data, "Templates", NO_TEMPLATES)}</p>`}
    `}
  `;
}

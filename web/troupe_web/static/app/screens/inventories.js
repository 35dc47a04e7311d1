// The Inventories screen, and the screen of one Inventory with its groups, its hosts and the Templates that use it.

import { pathOf, postAction } from "../api.js";
import { count, toSentence } from "../format.js";
import { html } from "../html.js";
import { RefreshButton } from "../parts/refresh.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkHere, linkTo } from "../route.js";
import { HostState } from "./hosts.js";

const NO_INVENTORIES = "There are no Inventories. They are created with kubectl or from git.";
const STATES = { Ready: "Ready", Refreshing: "Refreshing", Unknown: "Waiting", CredentialsUnmatched: "Warning" };
const stateOf = ({ reason }) => STATES[reason] ?? "Error";
const hasProblem = (inventory) => ["Error", "Warning"].includes(stateOf(inventory));

const COLUMNS = {
  Inventory: ({ namespace, name }) => html`<${ui.ResourceLink} plural="inventories" resource=${{ namespace, name }} />`,
  State: (row) => html`<${ui.Pill} state=${stateOf(row)} />`,
  Source: (row) =>
    html`
      <div>${row.source}</div>
      ${hasProblem(row) &&
        html`<div class=${stateOf(row) === "Error" ? "error" : "warn"}>${toSentence(row.message)}</div>`}
    `,
  Hosts: ({ hostCount }) => hostCount !== undefined && count(hostCount),
  Groups: ({ groupCount }) => groupCount !== undefined && count(groupCount),
  Commit: ({ revision }) => revision && html`<${ui.Commit} id=${revision} />`,
  Listed: (row) => html`<${ui.RelativeTime} time=${row.lastRefreshTime} />`,
};

export function Inventories({ query }) {
  const { data, error } = usePoll("inventories", query, () => 4000);
  return html`
    <${ui.Title} name="Inventories" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      <${ui.Search} label="Search the Inventories" hint="Name, source or label=value" />
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      <${ui.Table} label="Inventories" columns=${COLUMNS} rows=${data.rows} grow="Source"
        empty=${ui.emptyText(data, "Inventories", NO_INVENTORIES)} />
    `}
  `;
}

const linkToGroup = (group) => linkHere({ group, page: null });
const withCommas = (items) => items.map((item, index) => [index > 0 && ", ", item]);

function Groups({ groups, hostCount, chosen = "" }) {
  const entry = (name, label, hosts) =>
    html`
      <a key=${name} href=${linkToGroup(name)} aria-current=${name === chosen} tabindex=${name ? -1 : 0}>
        <span>${label}</span><span class="muted">${count(hosts)}</span>
      </a>
    `;
  return html`
    <section class="stack" aria-label="Groups">
      <div class="bar">
        <h2>Groups</h2>
        <${ui.Search} label="Search the groups" name="groupSearch" />
      </div>
      <div class="card groups" onKeyDown=${ui.moveFocus}>
        ${entry("", "All hosts", hostCount)} ${groups.rows.map(({ name, hosts }) => entry(name, name, hosts))}
        ${!groups.total && html`<p class="muted">${ui.emptyText(groups, "groups", "There are no groups.")}</p>`}
      </div>
      <${ui.Pager} list=${groups} name="groupPage" />
    </section>
  `;
}

function Hosts({ inventory: { namespace, hosts, hasResults, refreshTime } }) {
  const columns = {
    Host: ({ host }) =>
      hasResults
        ? html`<a class="name" href=${link(["hosts", namespace, host])}>${host}</a>`
        : html`<span class="name">${host}</span>`,
    Groups: ({ groups, moreGroups }) => [
      withCommas(groups.map((name) => html`<a href=${linkToGroup(name)} tabindex="-1">${name}</a>`)),
      moreGroups > 0 && ` and ${count(moreGroups)} more`,
    ],
    ...hasResults && {
      "Last result": (row) =>
        row.last_result ? html`<${HostState} row=${row} />` : html`<span class="muted">None yet</span>`,
      "Latest Job": ({ last_job: name, last_job_uid: uid, last_run: time }) =>
        name && html`
          <a href=${linkTo("jobs", { namespace, name, uid })}>${name}</a>
          <span class="muted aside"><${ui.RelativeTime} time=${time} /></span>
        `,
    },
  };
  const whenNone = refreshTime ? "The Inventory has no hosts." : "Its hosts have not been listed yet.";
  return html`
    <div class="stack">
      <div class="bar">
        <h2>Hosts</h2>
        <${ui.Search} label="Search the hosts" />
        <${ui.FilterChip} name="group" label="Group" />
        <${ui.Pager} list=${hosts} />
      </div>
      <${ui.Table} label="Hosts" columns=${columns} rows=${hosts.rows} keyOf=${(row) => row.host} grow="Groups"
        empty=${ui.emptyText(hosts, "hosts", whenNone)} />
    </div>
  `;
}

function Problem({ inventory }) {
  const { message, refreshTime } = inventory, isError = stateOf(inventory) === "Error";
  return stateOf(inventory) !== "Ready" && html`
    <p class="notice prose-lines ${isError ? "bad" : ""}" role="status">
      ${toSentence(message)}${isError && refreshTime && "\nThe hosts below are from the last list that succeeded."}
    </p>
  `;
}

export function Inventory({ parts: [namespace, name], query }) {
  const delayAfter = (found) => found.isRefreshing || !found.hosts ? 1000 : 4000;
  const { data: inventory, error } = usePoll(pathOf("inventories", { namespace, name }), query, delayAfter);
  if (!inventory) return html`<${ui.LoadingScreen} name=${name} error=${error} />`;
  const { hosts, groups, templates, revision, isRefreshing, listError } = inventory;
  const templateLink = (one) => html`<a href=${link(["templates", namespace, one])}>${one}</a>`;
  const listed = inventory.refreshTime ?? inventory.lastRefreshTime;
  const facts = {
    Source: inventory.source,
    Commit: revision && html`<${ui.Commit} id=${revision} />`,
    Listed: listed && html`<${ui.RelativeTime} time=${listed} />`,
    Namespace: namespace,
    "Used by the Templates": templates && (templates.length ? withCommas(templates.map(templateLink)) : "None"),
  };
  const request = () => postAction("inventories", inventory, "refresh");
  const refresh = html`<${RefreshButton} request=${request} isRefreshing=${isRefreshing} />`;
  return html`
    <${ui.Title} name=${name} state=${stateOf(inventory)} buttons=${refresh} />
    <${Problem} inventory=${inventory} />
    <${ui.ErrorNotice} error=${error ?? (listError && { message: `its hosts cannot be shown: ${listError}` })} />
    <${ui.Facts} facts=${facts} />
    ${hosts && html`
      <div class="inventory">
        <${Groups} groups=${groups} hostCount=${hosts.unfiltered} chosen=${query.group} />
        <${Hosts} inventory=${inventory} />
      </div>
    `}
  `;
}

// The tabs of one Job, on its own screen or on its Launch's.

import { html, useLayoutEffect } from "../html.js";
import { useKeys } from "../parts/keys.js";
import { Notice, Waiting } from "../parts/widgets.js";
import { goWith, recall } from "../place.js";
import { choose, here, route } from "../route.js";
import { MatrixTab } from "./matrix.js";
import { OutputTab } from "./output_tab.js";
import { useHosts, useRecord } from "./reading.js";
import { HostsTab, TasksTab } from "./tables.js";

const OF_HOSTS = { hosts: HostsTab, tasks: TasksTab, matrix: MatrixTab };

export function Tabs({ names }) {
  const chosen = names.includes(route.get().query.tab) ? route.get().query.tab : names[0];
  // Each tab keeps its own search and its place while another is shown.
  const searches = { ...recall("searches"), [chosen]: route.get().query.search };
  const address = (tab) => here({ tab: tab === names[0] ? null : tab, search: searches[tab], page: null });
  const open = (tab) => goWith(address(tab), { searches, log: recall("log"), matrix: recall("matrix") });
  const click = (tab) => (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(tab);
  };
  useKeys(Object.fromEntries(names.map((tab, place) => [place + 1, () => open(tab)])));
  return html`
    <div class="tabs">
      ${names.map((tab, place) =>
        html`
          <a key=${tab} id="tab-${tab}" href=${address(tab)} aria-current=${tab === chosen} onClick=${click(tab)}
            title="Key: ${place + 1}">${tab[0].toUpperCase() + tab.slice(1)}</a>
        `
      )}
    </div>
  `;
}

// It needs a `key` that changes with the source. `more` has further tabs, each with its content.
export function Panel({ source, name, namespace, completionTime, more = {}, pinned }) {
  const { tab, line, search, step } = route.get().query;
  // A Launch shows the step that matters now. A link to a line must keep to the one that it was made on.
  useLayoutEffect(() => void (pinned && !step && (tab || line || search) && choose(pinned)));
  const { record, isCaughtUp, isDone, isCheck, error } = useRecord(source);
  const Tab = Object.hasOwn(OF_HOSTS, tab) && OF_HOSTS[tab];
  const hosts = useHosts(source, {
    isWanted: Tab,
    hasEnded: Boolean(isDone && !record.isFull) || Boolean(completionTime),
  });

  function content() {
    if (Object.hasOwn(more, tab)) return more[tab];
    if (error && !record.lines.length) return html`<${Notice} error=${error} />`;
    if (!Tab) {
      return html`
        <${Notice} error=${error} />
        <${OutputTab} ...${{ record, isCaughtUp, source, name }} />
      `;
    }
    if (!hosts.data) return html`<${Waiting} error=${hosts.error} />`;
    return html`
      ${record.isFull &&
        html`<p class="notice">The output is too long for the page, so later tasks are missing here.</p>`}
      <${Tab} ...${{ record, namespace, completionTime, isCheck }} hosts=${hosts.data.hosts} />
    `;
  }
  return html`<${Tabs} names=${["output", ...Object.keys(OF_HOSTS), ...Object.keys(more)]} />${content()}`;
}

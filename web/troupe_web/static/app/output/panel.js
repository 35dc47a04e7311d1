// The tabbed panel with a Job's output and results. The screens of a Job and of a Launch's step both show it.

import { html, useLayoutEffect } from "../html.js";
import { useKeys } from "../parts/keys.js";
import { ErrorNotice, Loading } from "../parts/widgets.js";
import { loadViewState, navigateWithState } from "../view_state.js";
import { linkHere, route, setQuery } from "../route.js";
import { ArtifactsTab } from "./artifacts.js";
import { MatrixTab } from "./matrix.js";
import { OutputTab } from "./output_tab.js";
import { useHosts, useRecord } from "./fetch_output.js";
import { HostsTab, TasksTab } from "./tables.js";

const RESULT_TABS = { hosts: HostsTab, tasks: TasksTab, matrix: MatrixTab };

export function Tabs({ names }) {
  const chosen = names.includes(route.get().query.tab) ? route.get().query.tab : names[0];
  // Each tab keeps its own search text and scroll position while another tab is shown.
  const searches = { ...loadViewState("searches"), [chosen]: route.get().query.search };
  const address = (tab) => linkHere({ tab: tab === names[0] ? null : tab, search: searches[tab], page: null });
  const openTab = (tab) =>
    navigateWithState(address(tab), { searches, log: loadViewState("log"), matrix: loadViewState("matrix") });
  const click = (tab) => (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openTab(tab);
  };
  useKeys(Object.fromEntries(names.map((tab, index) => [index + 1, () => openTab(tab)])));
  return html`
    <div class="tabs">
      ${names.map((tab, index) =>
        html`
          <a key=${tab} id="tab-${tab}" href=${address(tab)} aria-current=${tab === chosen} onClick=${click(tab)}
            title="Key: ${index + 1}">${tab[0].toUpperCase() + tab.slice(1)}</a>
        `
      )}
    </div>
  `;
}

// The caller must give the panel a `key` that changes with `source`, because the fetched output is never reset.
// `extraTabs` maps the names of further tabs to their content. `pinned` holds the query parameters that name a Launch's
// step.
export function Panel({ source, name, namespace, completionTime, extraTabs = {}, pinned }) {
  const { tab, line, search, step } = route.get().query;
  // A Launch's screen moves on to whichever step is running. Once the user picks a tab, a line or a search, the step is
  // put in the URL, so that the view and its link stay with that step.
  useLayoutEffect(() => void (pinned && !step && (tab || line || search) && setQuery(pinned)));
  const { record, isCaughtUp, isDone, isCheck, hasArtifacts, error } = useRecord(source);
  const Tab = Object.hasOwn(RESULT_TABS, tab) && RESULT_TABS[tab];
  const hasEnded = Boolean((isDone && !record.isFull) || completionTime);
  const hosts = useHosts(source, { isWanted: Tab, hasEnded });

  function content() {
    if (Object.hasOwn(extraTabs, tab)) return extraTabs[tab];
    if (tab === "artifacts") return html`<${ArtifactsTab} source=${source} hasEnded=${hasEnded} />`;
    if (error && !record.lines.length) return html`<${ErrorNotice} error=${error} />`;
    if (!Tab) {
      return html`
        <${ErrorNotice} error=${error} />
        <${OutputTab} ...${{ record, isCaughtUp, source, name }} />
      `;
    }
    if (!hosts.data) return html`<${Loading} error=${hosts.error} />`;
    return html`
      ${record.isFull &&
        html`<p class="notice">The output is too long for the page, so later tasks are missing here.</p>`}
      <${Tab} ...${{ record, namespace, completionTime, isCheck }} hosts=${hosts.data.hosts} />
    `;
  }
  const names = ["output", ...Object.keys(RESULT_TABS), ...Object.keys(extraTabs)];
  // A page that is full has stopped reading the output, and so does not learn of artifacts that are stored later.
  if (hasArtifacts || record.isFull || tab === "artifacts") names.push("artifacts");
  return html`<${Tabs} names=${names} />${content()}`;
}

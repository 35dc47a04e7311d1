// The page's entry point. It loads who the user is, and renders the header and the screen that the URL names.

import { signInLink, signOutReason } from "./api.js";
import { html, render, useEffect, useRef } from "./html.js";
import { Confirmation } from "./parts/confirmation.js";
import { Dialog } from "./parts/dialog.js";
import { Loading, UserContext } from "./parts/widgets.js";
import { restoreViewsOnNavigation } from "./view_state.js";
import { usePoll } from "./polling.js";
import { route } from "./route.js";
import { Approvals } from "./screens/approvals.js";
import { Archive } from "./screens/archive.js";
import { TemplateForm } from "./screens/form.js";
import { Host, Hosts } from "./screens/hosts.js";
import { Inventories, Inventory } from "./screens/inventories.js";
import { Job } from "./screens/job.js";
import { Jobs } from "./screens/jobs.js";
import { Launch } from "./screens/launch.js";
import { Launches } from "./screens/launches.js";
import { Runners } from "./screens/runners.js";
import { Schedules } from "./screens/schedules.js";
import { SignedOut } from "./screens/signed_out.js";
import { Templates } from "./screens/templates.js";
import { Timeline } from "./screens/timeline.js";
import { Header, NoRights, OutageBanner } from "./header.js";

// Maps the first part of the URL to two screens: the list, and the screen of one item in it.
const SCREENS = new Map(Object.entries({
  templates: [Templates, TemplateForm],
  launches: [Launches, Launch],
  approvals: [Approvals],
  jobs: [Jobs, Job],
  cronjobs: [Schedules, Schedules],
  timeline: [Timeline],
  inventories: [Inventories, Inventory],
  hosts: [Hosts, Host],
  archive: [Archive],
  runners: [Runners, Runners],
}));

const NotFound = () => html`<h1>There is no such page</h1>`;
const Forbidden = () => html`<h1>You may not see this list</h1>`;

// The start screen depends only on permissions, not on data, so that it does not change while the user looks at it.
const firstScreenOf = ({ sees, mayLaunch }) =>
  sees.jobs ? "jobs" : sees.launches && !mayLaunch ? "approvals" : "templates";

function Console({ current: { path, parts: [first, ...parts], query } }) {
  const { data: me, error } = usePoll("me", {}, () => 3000);
  const reason = signOutReason.use();
  const wasSignedIn = useRef(false);
  wasSignedIn.current ||= Boolean(me);
  // A user who arrives signed out goes straight to the provider. One whose sign-in ends later does not, because the
  // provider's own session would sign them back in and make the expiry pointless.
  useEffect(() => void (reason && !wasSignedIn.current && location.replace(signInLink())), [reason]);
  if (reason) return wasSignedIn.current && html`<${SignedOut} reason=${reason} />`;
  if (!me) {
    return html`
      <${OutageBanner} key="outages" />
      <main tabindex="-1">
        <${Loading} error=${error} />
      </main>
    `;
  }

  const section = first || firstScreenOf(me);
  const isList = parts.length < 2;
  const hasRights = me.namespaces.length || me.sees.jobs || !me.isConsoleUser;
  const found = isList && me.sees[section] === false ? Forbidden : SCREENS.get(section)?.[isList ? 0 : 1];
  const Screen = hasRights ? found ?? NotFound : NoRights;
  return html`
    <${Header} me=${me} section=${section} isList=${isList && !["hosts", "archive"].includes(section)} />
    <${OutageBanner} key="outages" />
    <main tabindex="-1">
      <${Confirmation} />
      <${UserContext} value=${me}>
        <${Screen} key=${path} parts=${isList ? [] : parts} query=${query} me=${me} />
        <//>
        </main>
        <${Dialog} />
  `;
}

function App() {
  const current = route.use();
  return current.path === "signed-out" ? html`<${SignedOut} />` : html`<${Console} current=${current} />`;
}

document.body.replaceChildren();
render(html`<${App} />`, document.body);
restoreViewsOnNavigation();

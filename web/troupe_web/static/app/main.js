// Chooses the screen for the address.

import { signedOut, signInLink } from "./api.js";
import { html, render, useEffect, useRef } from "./html.js";
import { Confirmation } from "./parts/confirmation.js";
import { Dialog } from "./parts/dialog.js";
import { Me, Waiting } from "./parts/widgets.js";
import { keepPlaces } from "./place.js";
import { usePoll } from "./polling.js";
import { route } from "./route.js";
import { Approvals } from "./screens/approvals.js";
import { Archive } from "./screens/archive.js";
import { TemplateForm } from "./screens/form.js";
import { Host, Hosts } from "./screens/hosts.js";
import { Job } from "./screens/job.js";
import { Jobs } from "./screens/jobs.js";
import { Launch } from "./screens/launch.js";
import { Launches } from "./screens/launches.js";
import { Runners } from "./screens/runners.js";
import { Schedules } from "./screens/schedules.js";
import { SignedOut } from "./screens/signed_out.js";
import { Templates } from "./screens/templates.js";
import { Header, NoRights, Troubles } from "./shell.js";

// For each section, its list and the screen of one item.
const SCREENS = new Map(Object.entries({
  templates: [Templates, TemplateForm],
  launches: [Launches, Launch],
  approvals: [Approvals],
  jobs: [Jobs, Job],
  cronjobs: [Schedules, Schedules],
  hosts: [Hosts, Host],
  archive: [Archive],
  runners: [Runners, Runners],
}));

const Unknown = () => html`<h1>There is no such page</h1>`;
const Closed = () => html`<h1>You may not see this list</h1>`;

// It goes by rights alone, so that the screen does not change under the user.
const firstScreenOf = ({ sees, mayLaunch }) =>
  sees.jobs ? "jobs" : sees.launches && !mayLaunch ? "approvals" : "templates";

function Console({ at: { path, parts: [first, ...parts], query } }) {
  const { data: me, error } = usePoll("me", {}, () => 3000);
  const reason = signedOut.use();
  const wasIn = useRef(false);
  wasIn.current ||= Boolean(me);
  // Only on arrival: later, the provider's own sign-in would undo an expiry unseen.
  useEffect(() => void (reason && !wasIn.current && location.replace(signInLink())), [reason]);
  if (reason) return wasIn.current && html`<${SignedOut} reason=${reason} />`;
  if (!me) {
    return html`
      <${Troubles} key="troubles" />
      <main tabindex="-1">
        <${Waiting} error=${error} />
      </main>
    `;
  }

  const section = first || firstScreenOf(me);
  const isList = parts.length < 2;
  const hasRights = me.namespaces.length || me.sees.jobs || !me.isGuest;
  const found = isList && me.sees[section] === false ? Closed : SCREENS.get(section)?.[isList ? 0 : 1];
  const Screen = hasRights ? found ?? Unknown : NoRights;
  return html`
    <${Header} me=${me} section=${section} isList=${isList && !["hosts", "archive"].includes(section)} />
    <${Troubles} key="troubles" />
    <main tabindex="-1">
      <${Confirmation} />
      <${Me} value=${me}>
        <${Screen} key=${path} parts=${isList ? [] : parts} query=${query} me=${me} />
        <//>
        </main>
        <${Dialog} />
  `;
}

function App() {
  const at = route.use();
  return at.path === "signed-out" ? html`<${SignedOut} />` : html`<${Console} at=${at} />`;
}

document.body.replaceChildren();
render(html`<${App} />`, document.body);
keepPlaces();

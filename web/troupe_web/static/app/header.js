// The parts that surround every screen: the menu with the user's name, and the banner that warns of an outage.
//
// `me` is the answer of the API's `me` call: who the user is, and what they may see.

import { callApi, sendRequest } from "./api.js";
import { toSentence } from "./format.js";
import { html } from "./html.js";
import { openDialog } from "./parts/dialog.js";
import { Select } from "./parts/widgets.js";
import { outages, runRepeatedly, useAbortableEffect } from "./polling.js";
import { link, route } from "./route.js";

const CONNECTION_CHECK_MS = 1500;
const NO_ANSWER = { ms: 5500, message: "the page's server does not answer" };

// Returns [section, title] for each screen that the user has permission to use.
function menuOf({ sees, archives, namespaces }) {
  const entries = {
    templates: namespaces.length && "Templates",
    launches: sees.launches && "Launches",
    approvals: sees.launches && "Approvals",
    jobs: sees.jobs && "Jobs",
    cronjobs: sees.cronjobs && "Schedules",
    timeline: (sees.maintenancewindows || sees.cronjobs || sees.launches || sees.jobs) && "Timeline",
    inventories: sees.inventories && "Inventories",
    hosts: archives.length && "Hosts",
    archive: archives.length && "Archive",
    runners: sees.runners && "Runners",
  };
  return Object.entries(entries).filter(([, title]) => title);
}

async function signOut() {
  const withoutAnswer = (error) => ({ answer: { error: error.message } });
  const { status, answer } = await sendRequest("auth/logout", {}).catch(withoutAnswer);
  if (status !== 200) return openDialog({ title: "You are still signed in", text: toSentence(answer.error) });
  sessionStorage.clear();
  location.hash = "#/signed-out";
  location.reload();
}

export function Header({ me, section, isList }) {
  const { query: { ns } } = route.get();
  const namespaces = [["", "All namespaces"], ...me.namespaces.map((name) => [name, name])];
  const badge = me.approvals > 0 && html`<span class="badge">${me.approvals}</span>`;
  const menuLink = ([name, title]) =>
    html`
      <a key=${name} id="menu-${name}" href=${link([name], { ns })} aria-current=${name === section}>
        ${title}${name === "approvals" && badge}
      </a>
    `;
  return html`
    <header>
      <button class="skip" onClick=${() => document.querySelector("main").focus()}>Skip the menu</button>
      <a class="brand" href="#/"><img src="static/icon.svg" alt="" width="22" height="22" />Troupe</a>
      <nav aria-label="Screens">${menuOf(me).map(menuLink)}</nav>
      <div class="buttons">
        ${isList && me.namespaces.length > 1 && html`<${Select} label="Namespace" name="ns" options=${namespaces} />`}
        <span class="muted who" title=${me.server ?? me.groups.join(", ")}>${me.user}</span>
        ${me.isConsoleUser && html`<button onClick=${signOut}>Sign out</button>`}
      </div>
    </header>
  `;
}

// Shows why the page's data may be stale. It also polls the server, so that every screen notices an outage.
export function OutageBanner() {
  const messages = [...new Set(outages.use().values())].slice(0, 2).map(toSentence).join(". ");
  useAbortableEffect((signal) => {
    const check = () => callApi("pulse", {}, { signal }).then(() => CONNECTION_CHECK_MS);
    runRepeatedly(check, signal, { slow: NO_ANSWER });
  }, []);
  const warning = messages && html`<p>${messages}. What you see may be old. The page keeps trying.</p>`;
  return html`<div id="outages" role="alert">${warning}</div>`;
}

// This screen is for a user who has signed in but has no RBAC binding. It shows the names that an admin must bind.
export function NoRights({ me: { user, groups } }) {
  return html`
    <h1>You have no rights here yet</h1>
    <p class="prose">The cluster knows you as <code>${user}</code>${groups.length > 0 &&
      html`, in the groups <code>${groups.join(", ")}</code>`}.</p>
    <p
      class="prose">An admin can bind you, or one of your groups, to <code>troupe-launcher</code>, <code>troupe-approver</code> or <code>view</code> in a namespace.</p>
  `;
}

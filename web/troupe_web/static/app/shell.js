// What surrounds every screen: the menu, who is signed in, and the notice that things may be old.

import { call, send } from "./api.js";
import { sentence } from "./format.js";
import { html } from "./html.js";
import { ask } from "./parts/dialog.js";
import { Select } from "./parts/widgets.js";
import { repeat, troubles, useWork } from "./polling.js";
import { link, route } from "./route.js";

const PULSE_MS = 1500;
const SILENCE = { ms: 5500, message: "the page's server does not answer" };

export function menuOf({ sees, archives, namespaces }) {
  const entries = {
    templates: namespaces.length && "Templates",
    launches: sees.launches && "Launches",
    approvals: sees.launches && "Approvals",
    jobs: sees.jobs && "Jobs",
    cronjobs: sees.cronjobs && "Schedules",
    hosts: archives.length && "Hosts",
    archive: archives.length && "Archive",
    runners: sees.runners && "Runners",
  };
  return Object.entries(entries).filter(([, title]) => title);
}

async function signOut() {
  const { status, answer } = await send("auth/logout", {}).catch((error) => ({ answer: { error: error.message } }));
  if (status !== 200) return ask({ title: "You are still signed in", text: sentence(answer.error) });
  sessionStorage.clear();
  location.hash = "#/signed-out";
  location.reload();
}

export function Header({ me, section, isList }) {
  const { query: { ns } } = route.get();
  const namespaces = [["", "All namespaces"], ...me.namespaces.map((name) => [name, name])];
  return html`
    <header>
      <button class="skip" onClick=${() => document.querySelector("main").focus()}>Skip the menu</button>
      <a class="brand" href="#/"><img src="static/icon.svg" alt="" width="22" height="22" />Troupe</a>
      <nav aria-label="Screens">
        ${menuOf(me).map(([name, title]) =>
          html`
            <a key=${name} id="menu-${name}" href=${link([name], { ns })} aria-current=${name === section}>
              ${title}${name === "approvals" && me.approvals > 0 && html`
                <span class="badge">${me.approvals}</span>
              `}
            </a>
          `
        )}
      </nav>
      <div class="buttons">
        ${isList && me.namespaces.length > 1 && html`<${Select} label="Namespace" name="ns" options=${namespaces} />`}
        <span class="muted who" title=${me.server ?? me.groups.join(", ")}>${me.user}</span>
        ${me.isGuest && html`<button onClick=${signOut}>Sign out</button>`}
      </div>
    </header>
  `;
}

export function Troubles() {
  const messages = [...new Set(troubles.use().values())];
  useWork((signal) => repeat(() => call("pulse", {}, { signal }).then(() => PULSE_MS), signal, { slow: SILENCE }), []);
  return html`
    <div id="troubles" role="alert">
      ${messages.length > 0 &&
        html`<p>${messages.slice(0, 2).map(sentence).join(". ")}. What you see may be old. The page keeps trying.</p>`}
    </div>
  `;
}

export function NoRights({ me: { user, groups } }) {
  return html`
    <h1>You have no rights here yet</h1>
    <p class="prose">The cluster knows you as <code>${user}</code>${groups.length > 0 &&
      html`, in the groups <code>${groups.join(", ")}</code>`}.</p>
    <p
      class="prose">An admin can bind you, or one of your groups, to <code>troupe-launcher</code>, <code>troupe-approver</code> or <code>view</code> in a namespace.</p>
  `;
}

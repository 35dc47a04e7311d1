// What many screens show in the same way.

import { count, fromNow, moment, sentence } from "../format.js";
import { createContext, html, useContext, useEffect, useRef } from "../html.js";
import { plain } from "../output/ansi.js";
import { choose, linkTo, route } from "../route.js";
import { useKeys } from "./keys.js";

export const Me = createContext();
export const useMe = () => useContext(Me);

const TONES = {
  good: "Succeeded Ready Scheduled ok approved",
  bad: "Failed failed unreachable Disconnected disconnected Rejected rejected Error",
  lost: "Abandoned",
  warn: "Aborted NotApproved Suspended TickMissed draining incomplete interrupted changed drifted approval change",
  busy: "Running running Previewing Preparing",
};
const TONE_OF = new Map(Object.entries(TONES).flatMap(([tone, all]) => all.split(" ").map((state) => [state, tone])));
export const toneOf = (state) => TONE_OF.get(state?.split(" ").at(-1)) ?? "idle";

// A Launch or a step may have a state that says more than its phase.
export const stateOf = ({ state, phase }) => state ?? phase;

export const Pill = ({ state }) => html`<span class="pill ${toneOf(state)}">${state}</span>`;
export const When = ({ time }) => time && html`<time datetime=${time} title=${moment(time)}>${fromNow(time)}</time>`;
export const Commit = ({ id }) => html`<code title=${id}>${id.slice(0, 12)}</code>`;

export const Progress = ({ done, total }) =>
  html`<span class="nowrap"><progress value=${done} max=${total || 1} />${count(done)}/${count(total)}</span>`;

export function HostCounts({ hosts, isCheck }) {
  const kinds = ["ok", "failed", "unreachable", "interrupted", "incomplete", "untouched"];
  return hosts && html`
    <span class="tally">
      ${kinds.filter((kind) => hosts[kind]).map((kind) =>
        html`
          <span class=${toneOf(kind)}>${count(hosts[kind])} ${kind}</span>
        `
      )}
      ${hosts.changed > 0 &&
        html`<span class=${toneOf("changed")}>(${count(hosts.changed)} ${isCheck ? "would change" : "changed"})</span>`}
    </span>
  `;
}

export function Name({ plural, one }) {
  const isAmbiguous = useMe().namespaces.length > 1 && !route.get().query.ns;
  return html`
    <a class="name" href=${linkTo(plural, one)}>${one.name}</a>
    ${isAmbiguous && html`
      <span class="muted aside">${one.namespace}</span>
    `}
  `;
}

export function Title({ children, name, state, buttons }) {
  useEffect(() => void (document.title = plain(`${name} · Troupe`)), [name]);
  return html`
    <div class="bar title">
      <h1>${name}</h1>${state && html`<${Pill} state=${state} />`}${children}
      <div class="buttons">${buttons}</div>
    </div>
  `;
}

export const Facts = ({ facts }) =>
  html`
    <dl class="facts">
      ${Object.entries(facts).map(([name, value]) =>
        value
          ? html`
            <div key=${name}>
              <dt>${name}</dt>
              <dd>${value}</dd>
            </div>
          `
          : null
      )}
    </dl>
  `;

export const Notice = ({ error }) => error && html`<p class="notice bad" role="alert">${sentence(error.message)}</p>`;
export const Waiting = ({ error }) => error ? html`<${Notice} error=${error} />` : html`<p class="empty">Loading…</p>`;

// `columns` maps each title to what its cell shows. `grow` names the one that takes the spare width.
export function Table({ label, columns, rows, grow, empty, keyOf = (row) => row.uid }) {
  if (!rows.length) {
    return html`
      <section class="card" aria-label=${label}>
        <p class="empty">${empty}</p>
      </section>
    `;
  }
  const titles = Object.keys(columns);
  const cell = (row, title) =>
    html`<td data-title=${title} class=${title === grow ? "grow" : ""}>${columns[title](row)}</td>`;
  return html`
    <section class="card" aria-label=${label}>
      <table class="list">
        <thead>
          <tr>${titles.map((title) => html`<th scope="col">${title}</th>`)}</tr>
        </thead>
        <tbody>${rows.map((row) => html`<tr key=${keyOf(row)}>${titles.map((title) => cell(row, title))}</tr>`)}</tbody>
      </table>
    </section>
  `;
}

export const emptiness = ({ unfiltered }, things, whenNone) =>
  unfiltered > 1 ? `None of the ${count(unfiltered)} ${things} matches.` : unfiltered ? "Nothing matches." : whenNone;

export function pageOf(all, number, size = 100) {
  const page = Math.min(Math.max(Number(number) || 0, 0), Math.max(Math.ceil(all.length / size) - 1, 0));
  return { total: all.length, page, first: page * size, rows: all.slice(page * size, (page + 1) * size) };
}

export function Pager({ list: { total, page, first, rows }, name = "page" }) {
  const turn = (label, step, isEnd) =>
    html`<button data-key="${name} ${label}" aria-disabled=${isEnd} onClick=${() =>
      isEnd || choose({ [name]: page + step || null })}>${label}</button>`;
  return total > rows.length && html`
    <div class="buttons">
      <span class="muted">${count(first + 1)}–${count(first + rows.length)} of ${count(total)}</span>
      ${turn("Previous", -1, !page)}${turn("Next", 1, first + rows.length >= total)}
    </div>
  `;
}

export const narrow = (change) => choose({ page: null, queuePage: null, before: null, before_uid: null, ...change });

export function Search({ label, hint = label, name = "search", onInput, onKeyDown }) {
  const input = useRef();
  useKeys(name === "search" ? { "/": () => input.current.focus() } : {});
  const enter = ({ target }) => {
    narrow({ [name]: target.value });
    onInput?.(target.value);
  };
  return html`
    <input ref=${input} type="search" aria-label=${label} placeholder=${hint} maxlength="500"
      value=${route.get().query[name] ?? ""} onInput=${enter} onKeyDown=${onKeyDown} />
  `;
}

export function Toggle({ name, value = "true", children }) {
  const isOn = route.get().query[name] === value;
  const flip = () => narrow({ [name]: isOn ? null : value });
  return html`<button data-key="${name} ${value}" aria-pressed=${isOn} onClick=${flip}>${children}</button>`;
}

// `options` are pairs of a value and its words.
export function Select({ label, name, options, value = route.get().query[name] ?? "" }) {
  const all = options.some(([one]) => String(one) === value) ? options : [...options, [value, value]];
  return html`
    <select aria-label=${label} value=${value} onChange=${({ target }) => narrow({ [name]: target.value })}>
      ${all.map(([one, words]) => html`<option key=${one} value=${one}>${words}</option>`)}
    </select>
  `;
}

// A filter that came with a link.
export function Chip({ name, label }) {
  const value = route.get().query[name];
  return value && html`
    <button aria-pressed="true" title="Remove this filter" onClick=${() =>
      narrow({ [name]: null })}>${label}: ${value} ×</button>
  `;
}

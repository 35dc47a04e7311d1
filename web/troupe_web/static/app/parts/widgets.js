// Small components that many screens share: status pills, tables, pagers and filters.
//
// The filters keep their values in the URL's query, from which each screen reads them.

import { count, formatTime, fromNow, toSentence } from "../format.js";
import { createContext, html, useContext, useEffect, useRef } from "../html.js";
import { plain } from "../output/ansi.js";
import { linkTo, route, setQuery } from "../route.js";
import { useKeys } from "./keys.js";

// The context holds the answer of the API's `me` call: who the user is, and what they may see.
export const UserContext = createContext();
export const useUser = () => useContext(UserContext);

// A tone is the CSS class that gives a state its colour. A state of several words is looked up by its last word.
const TONES = {
  good: "Succeeded Ready Scheduled ok approved",
  bad: "Failed failed unreachable Disconnected disconnected Rejected rejected Error",
  lost: "Abandoned",
  warn: "Aborted NotApproved Suspended TickMissed draining incomplete interrupted changed drifted approval change " +
    "Warning Paused Held Stopped",
  busy: "Running running Previewing Preparing Refreshing",
};
const TONE_OF = new Map(Object.entries(TONES).flatMap(([tone, all]) => all.split(" ").map((state) => [state, tone])));
export const toneOf = (state) => TONE_OF.get(state?.split(" ").at(-1)) ?? "idle";

// A Launch or a step may have a `state`, such as "Needs approval", that says more than its phase.
export const stateOf = ({ state, phase }) => state ?? phase;

export const Pill = ({ state }) => html`<span class="pill ${toneOf(state)}">${state}</span>`;
export const RelativeTime = ({ time }) =>
  time && html`<time datetime=${time} title=${formatTime(time)}>${fromNow(time)}</time>`;
export const Commit = ({ id }) => html`<code title=${id}>${id.slice(0, 12)}</code>`;

export const Progress = ({ done, total }) =>
  html`<span class="nowrap"><progress value=${done} max=${total || 1} />${count(done)}/${count(total)}</span>`;

// Renders each count that is not zero, in the colour of its word. `entries` are [word, number] pairs.
export const countSpans = (entries) =>
  entries.map(([word, number]) => number > 0 && html`<span class=${toneOf(word)}>${count(number)} ${word}</span>`);

export function HostCounts({ hosts, isCheck }) {
  const kinds = ["ok", "failed", "unreachable", "interrupted", "incomplete", "untouched"];
  return hosts && html`
    <span class="tally">
      ${countSpans(kinds.map((kind) => [kind, hosts[kind]]))}
      ${hosts.changed > 0 &&
        html`<span class=${toneOf("changed")}>(${count(hosts.changed)} ${isCheck ? "would change" : "changed"})</span>`}
    </span>
  `;
}

// A remark beside a name. Nothing is shown without a text.
export const Aside = ({ text, look = "muted" }) => text && html`<span class="${look} aside">${text}</span>`;

// The link also shows the namespace if the list may span several.
export function ResourceLink({ plural, resource }) {
  const isAmbiguous = useUser().namespaces.length > 1 && !route.get().query.ns;
  return html`
    <a class="name" href=${linkTo(plural, resource)}>${resource.name}</a>
    <${Aside} text=${isAmbiguous && resource.namespace} />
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

const fact = ([name, value]) =>
  html`
    <div key=${name}>
      <dt>${name}</dt>
      <dd>${value}</dd>
    </div>
  `;
// Lists named values, and leaves out the empty ones.
export const Facts = ({ facts }) =>
  html`<dl class="facts">${Object.entries(facts).filter(([, value]) => value).map(fact)}</dl>`;

export const ErrorNotice = ({ error }) =>
  error && html`<p class="notice bad" role="alert">${toSentence(error.message)}</p>`;
// Stands in for data that has not arrived, and shows the error if its call has failed.
export const Loading = ({ error }) =>
  error ? html`<${ErrorNotice} error=${error} />` : html`<p class="empty">Loading…</p>`;

export const LoadingScreen = ({ name, error }) =>
  html`
    <${Title} name=${name} />
    <${Loading} error=${error} />
  `;

// `columns` maps each column's title to a function that renders a row's cell. `grow` is the title of the column that
// takes the spare width, and `empty` is the text to show if there are no rows.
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

// Words an empty list: either the filters hide all of its `unfiltered` rows, or it has none.
export const emptyText = ({ unfiltered }, things, whenNone) =>
  unfiltered > 1 ? `None of the ${count(unfiltered)} ${things} matches.` : unfiltered ? "Nothing matches." : whenNone;

// Cuts out one page in the browser, in the same shape as the pages that the server sends.
export function paginate(all, number, size = 100) {
  const page = Math.min(Math.max(Number(number) || 0, 0), Math.max(Math.ceil(all.length / size) - 1, 0));
  return { total: all.length, page, first: page * size, rows: all.slice(page * size, (page + 1) * size) };
}

export function Pager({ list: { total, page, first, rows }, name = "page" }) {
  const button = (label, step, isEnd) =>
    html`<button data-key="${name} ${label}" aria-disabled=${isEnd} onClick=${() =>
      isEnd || setQuery({ [name]: page + step || null })}>${label}</button>`;
  return total > rows.length && html`
    <div class="buttons">
      <span class="muted">${count(first + 1)}–${count(first + rows.length)} of ${count(total)}</span>
      ${button("Previous", -1, !page)}${button("Next", 1, first + rows.length >= total)}
    </div>
  `;
}

// Makes a list of controls behave like radio buttons: Tab stops at it once, and the arrow keys move within it.
export function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  const controls = [...event.currentTarget.querySelectorAll("input, button, a")];
  controls[controls.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

// A changed filter also returns every list to its first page.
export const setFilter = (change) =>
  setQuery({ page: null, queuePage: null, groupPage: null, before: null, before_uid: null, ...change });

export function Search({ label, hint = label, name = "search", onInput, onKeyDown }) {
  const input = useRef();
  useKeys(name === "search" ? { "/": () => input.current.focus() } : {});
  const onType = ({ target }) => {
    setFilter({ [name]: target.value });
    onInput?.(target.value);
  };
  return html`
    <input ref=${input} type="search" aria-label=${label} placeholder=${hint} maxlength="500"
      value=${route.get().query[name] ?? ""} onInput=${onType} onKeyDown=${onKeyDown} />
  `;
}

export function Toggle({ name, value = "true", children }) {
  const isOn = route.get().query[name] === value;
  const toggle = () => setFilter({ [name]: isOn ? null : value });
  return html`<button data-key="${name} ${value}" aria-pressed=${isOn} onClick=${toggle}>${children}</button>`;
}

// `options` are [value, label] pairs. A value from the URL that is not among them is added, so that it stays visible.
export function Select({ label, name, options, value = route.get().query[name] ?? "" }) {
  const all = options.some(([option]) => String(option) === value) ? options : [...options, [value, value]];
  return html`
    <select aria-label=${label} value=${value} onChange=${({ target }) => setFilter({ [name]: target.value })}>
      ${all.map(([option, text]) => html`<option key=${option} value=${option}>${text}</option>`)}
    </select>
  `;
}

// Shows a filter that was set by a link and has no control of its own. A click removes it.
export function FilterChip({ name, label }) {
  const value = route.get().query[name];
  return value && html`
    <button aria-pressed="true" title="Remove this filter" onClick=${() =>
      setFilter({ [name]: null })}>${label}: ${value} ×</button>
  `;
}

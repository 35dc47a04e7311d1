// The Timeline screen, which shows the coming week: maintenance windows, Launches and Jobs with a start time, and
// schedules. Each row has its times both as text and as a picture, and screen readers get only the text.

import { count, toSentence } from "../format.js";
import { html, useMemo } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";

const POLL_MS = 5000;
// Every time zone's midnight is on a quarter of an hour.
const STEP_MS = 15 * 60_000;
const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
// On a phone, a shorter part of a day has no room for its name.
const NAMED_DAY_MS = 20 * 3600 * 1000;
const DAY = { weekday: "short", day: "numeric" };
const TIME = { ...DAY, month: "short", hour: "numeric", minute: "2-digit", timeZoneName: "short" };
const SECTIONS = [
  ["Maintenance windows", ["maintenancewindows"]],
  ["At a set time", ["launches", "jobs"]],
  ["Schedules", ["cronjobs"]],
];
const LEGEND = { allow: "Allowed", deny: "Denied", start: "Starts", held: "Held by a window" };

function isKnownZone(timeZone) {
  try {
    return Boolean(Intl.DateTimeFormat("en", { timeZone }));
  } catch {
    return false;
  }
}

// Returns what the rows need to place and to word a time. `days` has the start, end and name of each day in the zone.
function weekOf(from, to, timeZone) {
  const [start, end] = [Date.parse(from), Date.parse(to)];
  const formatter = (options) => new Intl.DateTimeFormat(undefined, { ...options, timeZone });
  const [dayName, timeName, withYear] = [DAY, TIME, { ...TIME, year: "numeric" }].map(formatter);
  const days = [];
  for (let time = start; time < end; time += STEP_MS - time % STEP_MS) {
    const parts = Object.fromEntries(dayName.formatToParts(time).map(({ type, value }) => [type, value]));
    const name = `${parts.weekday} ${parts.day}`;
    if (days.at(-1)?.name !== name) days.push({ name, start: time });
    days.at(-1).end = time + STEP_MS;
  }
  const percent = (time) => Math.min(Math.max((new Date(time) - start) / (end - start), 0), 1) * 100;
  return {
    days,
    format: (time) => (Date.parse(time) > end ? withYear : timeName).format(new Date(time)),
    isPast: (time) => Date.parse(time) <= start,
    place: (first, last) => ({ left: `${percent(first)}%`, width: last && `${percent(last) - percent(first)}%` }),
  };
}

// A period's `end` is null if it goes on beyond what the server has looked at.
function describePeriod({ start, end }, week) {
  const first = week.isPast(start) ? "Now" : week.format(start);
  return end ? `${first} until ${week.format(end)}` : `${first} onwards`;
}

function describeStart({ time, hold }, week) {
  if (!hold) return week.format(time);
  return `${week.format(time)}, held by ${hold.window}${hold.until ? ` until ${week.format(hold.until)}` : ""}`;
}

// Returns the look, the place and the text of each of a row's periods or starts.
function marksOf(row, week, weekEnd) {
  const period = (one) => ({
    look: row.type.toLowerCase(),
    style: week.place(one.start, one.end ?? weekEnd),
    text: describePeriod(one, week),
  });
  const start = (one) => ({
    look: one.hold ? "held" : "start",
    style: week.place(one.time),
    text: describeStart(one, week),
  });
  return row.periods?.map(period) ?? row.starts.map(start);
}

function Times({ row, marks: [first, ...others], week }) {
  if (!first) {
    const later = row.nextOpenTime && `, and next on ${week.format(row.nextOpenTime)}`;
    return !row.problem && html`<p>${row.periods ? "Not open" : "No run"} in this week${later}</p>`;
  }
  if (!others.length) return html`<p>${first.text}</p>`;
  const held = others.filter(({ look }) => look === "held").length;
  const more = row.note ? "many more" : `${count(others.length)} more${held ? ` (${count(held)} held)` : ""}`;
  return html`
    <details>
      <summary>${first.text}; ${more}</summary>
      ${row.note && html`<p class="muted">${row.note}</p>`}
      <ul>${others.map(({ text }) => html`<li>${text}</li>`)}</ul>
    </details>
  `;
}

function Name({ row }) {
  const { plural, namespace, name, uid } = row;
  if (plural === "maintenancewindows") return html`<span class="name">${name}</span> <${ui.Aside} text=${namespace} />`;
  return html`<${ui.ResourceLink} plural=${plural} resource=${{ namespace, name, uid }} />`;
}

function Row({ row, week, weekEnd }) {
  const marks = marksOf(row, week, weekEnd);
  return html`
    <li class="row">
      <div>
        <${Name} row=${row} />
        <p class="muted">${[row.summary, row.timeZone && `set in ${row.timeZone}`].filter(Boolean).join(" · ")}</p>
        ${row.problem && html`<p class="error">${toSentence(row.problem)}</p>`}
        <${Times} row=${row} marks=${marks} week=${week} />
      </div>
      <div class="track" aria-hidden="true">
        ${week.days.map(({ start, end }) => html`<span class="day" style=${week.place(start, end)}></span>`)}
        ${marks.map(({ look, style, text }) => html`<span class="mark ${look}" style=${style} title=${text}></span>`)}
      </div>
    </li>
  `;
}

function Week({ data, zone }) {
  const week = useMemo(() => weekOf(data.start, data.end, zone), [data.start, zone]);
  const section = ([title, plurals]) => {
    const rows = data.rows.filter(({ plural }) => plurals.includes(plural));
    return rows.length > 0 && html`
      <section key=${title} aria-label=${title}>
        <h2>${title}</h2>
        <ul>${rows.map((row) => html`<${Row} key=${row.uid} row=${row} week=${week} weekEnd=${data.end} />`)}</ul>
      </section>
    `;
  };
  const day = ({ name, start, end }) =>
    html`<span class="day" style=${week.place(start, end)}>${end - start >= NAMED_DAY_MS ? name : ""}</span>`;
  return html`
    <div class="card timeline">
      <div class="axis muted">
        <p>The next seven days, in ${zone}</p>
        <div class="track" aria-hidden="true">${week.days.map(day)}</div>
      </div>
      ${SECTIONS.map(section)}
      <p class="legend" aria-hidden="true">
        ${Object.entries(LEGEND).map(([look, text]) => html`<span><span class="mark ${look}"></span>${text}</span>`)}
      </p>
    </div>
  `;
}

export function Timeline({ query: { zone: chosen, ...query } }) {
  const { data, error } = usePoll("timeline", query, () => POLL_MS);
  const zone = chosen && isKnownZone(chosen) ? chosen : OWN_ZONE;
  const zones = [...new Set([OWN_ZONE, "UTC", ...data?.rows.map((row) => row.timeZone).filter(Boolean) ?? []])];
  return html`
    <${ui.Title} name="Timeline" buttons=${data && html`<${ui.Pager} list=${data} />`}>
      <${ui.Search} label="Search the timeline" />
      <${ui.Select} label="Time zone" name="zone" value=${zone}
        options=${zones.filter(isKnownZone).map((one) => [one, one])} />
    <//>
    ${!data ? html`<${ui.Loading} error=${error} />` : html`
      <${ui.ErrorNotice} error=${error} />
      ${data.total ? html`<${Week} data=${data} zone=${zone} />` : html`
        <p class="card empty">${ui.emptyText(data, "entries", "Nothing that you may see is planned for this week.")}</p>
      `}
    `}
  `;
}

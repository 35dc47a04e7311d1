// The part of the launch form that says when the Launch starts: a start time, and the maintenance windows that hold it.

import { duration, fromNow, toSentence } from "../format.js";
import { html } from "../html.js";
import { ZonedTime } from "../zoned_time.js";

// The server reports a wrong start time under this name, among the errors of the parameters.
export const START_ERROR = "troupe_start";
const DEADLINES = [300, 900, 3600, 14_400, 43_200];

// The arguments are the spec's fields of an earlier Launch that has not started yet.
export function initialTiming({ startAt, startingDeadlineSeconds } = {}) {
  const moment = startAt && new Date(startAt);
  const time = moment ? new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 16) : "";
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return { isTimed: Boolean(startAt), time, zone, deadlineSeconds: startingDeadlineSeconds ?? null, overrides: false };
}

export const timingToSend = ({ isTimed, time, zone, deadlineSeconds, overrides }, { canOverride }) => ({
  start: isTimed ? { time, zone, deadlineSeconds } : null,
  overrideWindows: Boolean(overrides && canOverride),
});

function StartFields({ timing, change, startAt, problem }) {
  const typed = (name) => ({
    value: timing[name],
    onInput: ({ target }) => change({ [name]: target.value }),
    "aria-invalid": Boolean(problem),
    "aria-describedby": "start-help",
  });
  const deadlines = new Set([...DEADLINES, timing.deadlineSeconds].filter(Boolean));
  const choose = ({ target }) => change({ deadlineSeconds: Number(target.value) || null });
  const summary = startAt && html`In your time zone that is <${ZonedTime} time=${startAt} /> (${fromNow(startAt)}).`;
  return html`
    <div class="start-fields">
      <label class="field"><span>Start at</span><input type="datetime-local" ...${typed("time")} /></label>
      <label class="field">
        <span>Time zone</span><input list="zones" autocapitalize="off" spellcheck=${false} ...${typed("zone")} />
      </label>
      <label class="field">
        <span>If it is delayed</span>
        <select value=${String(timing.deadlineSeconds ?? "")} onChange=${choose}>
          <option value="">Start however late</option>
          ${[...deadlines].map((seconds) => html`<option value=${seconds}>Fail after ${duration(seconds)}</option>`)}
        </select>
      </label>
    </div>
    <datalist id="zones">${Intl.supportedValuesOf("timeZone").map((zone) => html`<option value=${zone} />`)}</datalist>
    <p id="start-help" class=${problem ? "help bad" : "help muted"} aria-live="polite">${toSentence(problem) ??
      summary}</p>
  `;
}

function HoldNotice({ hold: { subject, window: name, invalid, until, missesDeadline } }) {
  const cause = `${subject} held by the maintenance window “${name}”`;
  const unknown = invalid
    ? " until a mistake in that window is corrected"
    : ", and no time is known at which it may start";
  const end = until ? html`${" until "}<${ZonedTime} time=${until} />` : unknown;
  const outcome = missesDeadline && " That is too late for its deadline, so it would fail.";
  return html`<p class="notice" role="status">${toSentence(cause)}${end}.${outcome}</p>`;
}

// `answer` is the server's reply to the form as it is now.
export function Timing({ template, draft, answer, submission }) {
  const { timing } = draft;
  function change(changes) {
    draft.change((last) => ({ timing: { ...last.timing, ...changes } }));
    submission.setError(START_ERROR);
  }
  const checkbox = (name, label) =>
    html`
      <label class="check">
        <input type="checkbox" checked=${timing[name]} onChange=${({ target }) => change({ [name]: target.checked })} />
        ${label}
      </label>
    `;
  // A time that is not complete yet is an error only once the form is submitted.
  const problem = submission.errors[START_ERROR] ?? (timing.time ? answer?.errors?.[START_ERROR] : undefined);
  return html`
    ${checkbox("isTimed", "Start at a later time")}
    ${timing.isTimed && html`<${StartFields} startAt=${answer?.startAt} ...${{ timing, change, problem }} />`}
    ${template.canOverride && checkbox("overrides", "Override the maintenance windows")}
    ${answer?.holds?.map((hold) => html`<${HoldNotice} hold=${hold} />`)}
  `;
}

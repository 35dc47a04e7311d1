// Launches a Template.

import { act, pathOf } from "../api.js";
import { counted, sentence } from "../format.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../html.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";
import { Field } from "./fields.js";
import { Graph } from "./graph.js";
import { LaunchTable } from "./launches.js";

// An untouched default is not sent, so that a step's output can replace it. A field that was emptied is sent as
// empty, or its default would run unseen.
function toSend(fields, entered) {
  const isGiven = ({ name, default: usual }) =>
    Object.hasOwn(entered, name) && (usual !== null || entered[name].length !== 0);
  return Object.fromEntries(fields.filter(isGiven).map(({ name }) => [name, entered[name]]));
}

// What was entered outlives a reload, in this tab and without its secrets.
function useDraft({ uid, fields, earlierValues }, earlier, how) {
  const key = JSON.stringify(["draft", ui.useMe().user, uid, earlier, how]);
  const [entered, setEntered] = useState(() => JSON.parse(sessionStorage.getItem(key)) ?? earlierValues);
  const kept = fields.filter(({ name, type }) => type !== "secret" && Object.hasOwn(entered, name));
  const text = JSON.stringify(Object.fromEntries(kept.map(({ name }) => [name, entered[name]])));
  useLayoutEffect(() => sessionStorage.setItem(key, text), [text]);
  return [entered, setEntered, () => sessionStorage.removeItem(key)];
}

function Form({ template, query: { earlier, how } }) {
  const { fields, approval } = template;
  const form = useRef();
  const suffix = useMemo(() => crypto.randomUUID().slice(0, 6), []);
  const [entered, setEntered, discard] = useDraft(template, earlier, how);
  const [{ faults = {}, error, isBusy }, setState] = useState({});
  const isResuming = Boolean(earlier) && how === "resume";
  const usual = Object.fromEntries(fields.map((field) => [field.name, field.default ?? undefined]));
  const values = { ...usual, ...entered };
  const body = { earlier, how, values: toSend(fields, entered) };
  const latest = useRef();
  latest.current = values;
  const setFault = (name, fault) => setState((last) => ({ ...last, faults: { ...last.faults, [name]: fault } }));

  async function check(name) {
    if (!Object.hasOwn(entered, name)) return;
    const answer = await act("templates", template, "check", body).catch(() => null); // Sending it tells of that.
    if (answer && latest.current[name] === values[name]) setFault(name, answer.faults[name]);
  }
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    setState({ faults, isBusy: true });
    try {
      const answer = await act("templates", template, "launch", { ...body, suffix });
      if (answer.launch) return discard(), location.hash = linkTo("launches", answer.launch);
      setState(answer);
      requestAnimationFrame(() => form.current?.querySelector("[aria-invalid=true]")?.focus());
    } catch (error) {
      setState({ error });
    }
  }

  const field = (one) =>
    html`
      <${Field} key=${one.name} field=${one} value=${values[one.name]} fault=${Object.hasOwn(faults, one.name)
        ? faults[one.name]
        : undefined}
        isLocked=${isResuming && one.type !== "secret"} onLeave=${() => check(one.name)}
        onChange=${(value) => (setEntered((last) => ({ ...last, [one.name]: value })), setFault(one.name))} />
    `;
  const first = approval?.preview ? "It first runs in check mode, and then" : "It";
  const waits = approval
    ? `${first} waits for ${counted(approval.count, "approval")}.`
    : template.isGated && "One of its steps waits for approval.";
  return html`
    <form ref=${form} class="card form" novalidate onSubmit=${submit}>
      ${isResuming && html`
        <p
          class="notice">This goes on where ${earlier} stopped, with its values. Steps that have succeeded do not run again.</p>
      `}
      ${fields.map(field)}
      ${!fields.length && html`<p class="muted">It has nothing to fill in.</p>`}
      <${ui.Notice} error=${error} />
      <div class="bar">
        ${template.canLaunch && template.isLaunchable && html`
          <button class="primary" aria-disabled=${isBusy}>${isResuming
            ? "Resume"
            : approval
            ? "Request approval"
            : "Launch"}</button>
        `}
        <span class="muted">${template.canLaunch ? waits : "You may not launch this Template."}</span>
      </div>
    </form>
  `;
}

function Latest({ template: { namespace, name } }) {
  const query = { ns: namespace, template: name };
  const { data } = usePoll("launches", query, () => 4000);
  return data?.total > 0 && html`
    <div class="bar"><h2>Its latest Launches</h2><a href=${link(["launches"], query)}>All</a></div>
    <${LaunchTable} rows=${data.rows.slice(0, 5)} />
  `;
}

export function TemplateForm({ parts: [namespace, name], query }) {
  const asked = { earlier: query.earlier, how: query.how };
  const { data: template, error } = usePoll(pathOf("templates", { namespace, name }), asked, () => 5000);
  if (!template || error) {
    return html`
      <${ui.Title} name=${name} />
      <${ui.Waiting} error=${error} />
    `;
  }
  const steps = template.steps.map((step) => ({
    ...step,
    note: step.templateRef?.name ?? counted(step.approval.count, "approval"),
  }));
  const obstacle = template.isLaunchable ? "A Launch may have to wait." : "It cannot be launched now.";
  return html`
    <${ui.Title} name=${name}><span class="muted">${namespace}</span><//>
    ${template.description && html`<p class="prose">${template.description}</p>`}
    ${template.reason !== "Ready" &&
      html`<p class="notice" role="status">${obstacle} ${sentence(template.message)}</p>`}
    <${Form} key=${template.uid} template=${template} query=${asked} />
    ${steps.length > 0 && template.isLaunchable && html`
      <h2>Steps</h2>
      <${Graph} steps=${steps} />
    `}
    <${Latest} template=${template} />
  `;
}

// Launches a Template.

import { act, pathOf } from "../api.js";
import { counted, sentence } from "../format.js";
import { html, useRef, useState } from "../html.js";
import { ask } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { refreshAll, usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";
import { unansweredLaunch, useDraft } from "./draft.js";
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

// A browser sends the form when Enter is pressed on any of these, though the user is still choosing.
function chooseOnEnter(event) {
  if (event.key !== "Enter" || !event.target.matches("[type=checkbox], [type=radio], select")) return;
  event.preventDefault();
  if (!event.repeat) event.target.click();
}

function approvalNote({ approval, isGated }) {
  if (!approval) return isGated && "One of its steps waits for approval.";
  const waits = `It waits for ${counted(approval.count, "approval")} before it changes anything.`;
  return approval.preview ? `${waits} The approvers see a preview of the changes.` : waits;
}

const Note = ({ children, verb, onClick }) =>
  html`
    <div class="notice bar" role="status">
      <span>${children}</span>${verb && html`<button type="button" onClick=${onClick}>${verb}</button>`}
    </div>
  `;

function Form({ template, query: { earlier, how }, unanswered, onUnanswered, onReset }) {
  const { fields, approval, removed } = template;
  const form = useRef();
  const secrets = fields.filter(({ type }) => type === "secret").map(({ name }) => name);
  const key = JSON.stringify(["draft", ui.useMe().user, template.uid, earlier, how]);
  const draft = useDraft(key, { entered: template.earlierValues, failedHostsOnly: false }, secrets);
  const [{ faults = {}, error, isBusy }, setState] = useState({});
  const isResuming = Boolean(earlier) && how === "resume";
  const made = unanswered.suffix() && template.alreadyMade;
  const locked = fields.filter(({ isLocked }) => isLocked).map((field) => [field.name, field.default]);
  const entered = { ...draft.entered, ...Object.fromEntries(locked) };
  const usual = Object.fromEntries(fields.map((field) => [field.name, field.default ?? undefined]));
  const values = { ...usual, ...entered };
  const body = { earlier, how, values: toSend(fields, entered) };
  const verb = isResuming ? "Resume" : approval ? "Request approval" : "Launch";
  const latest = useRef();
  latest.current = values;
  const setFault = (name, fault) => setState((last) => ({ ...last, faults: { ...last.faults, [name]: fault } }));

  async function check(name) {
    if (!Object.hasOwn(entered, name)) return;
    const answer = await act("templates", template, "check", body).catch(() => null); // Sending it tells of that.
    if (answer && latest.current[name] === values[name]) setFault(name, answer.faults[name]);
  }
  // An answer that comes after the user has left the form neither moves them nor counts as seen.
  async function post(deed, sent, onAccepted) {
    setState({ faults, isBusy: true });
    try {
      const answer = await act("templates", template, deed, sent);
      if (!form.current) return;
      if (!Object.keys(answer.faults ?? {}).length) return onAccepted(answer);
      setState(answer);
      requestAnimationFrame(() => form.current?.querySelector("[aria-invalid=true]")?.focus());
    } catch (error) {
      setState({ error });
      onUnanswered();
    }
  }
  const launch = () =>
    post("launch", { ...body, suffix: unanswered.begin(), failedHostsOnly: draft.failedHostsOnly }, (answer) => {
      unanswered.forget();
      draft.discard();
      location.hash = linkTo("launches", answer.launch);
    });
  function submit(event) {
    event.preventDefault();
    if (isBusy || !template.canLaunch) return;
    const unchosen = fields.find(({ name, choosesHosts }) => choosesHosts && !values[name]?.length);
    if (!unchosen || isResuming || made) return launch();
    post("check", body, () => {
      setState({});
      ask({
        title: "Run on all hosts?",
        text: `You have left “${unchosen.title ?? unchosen.name}” empty, so it will run on all of its hosts.`,
        verb: `${verb} for all hosts`,
        isGrave: true,
        run: () => void launch(), // The form shows what comes of it.
      });
    });
  }

  function enter(name, value) {
    draft.change((last) => ({ entered: { ...last.entered, [name]: value } }));
    setFault(name);
  }
  const field = (one) =>
    html`
      <${Field} key=${one.name} field=${one} value=${values[one.name]}
        fault=${Object.hasOwn(faults, one.name) ? faults[one.name] : undefined}
        onLeave=${() => check(one.name)} onChange=${(value) => enter(one.name, value)} />
    `;
  const origin = isResuming
    ? `This continues ${earlier} from where it stopped, with the same values. Steps that succeeded do not run again.`
    : `The form was filled in from ${earlier}.`;
  const madeLink = made && html`<a href=${linkTo("launches", made)} onClick=${unanswered.forget}>${made.name}</a>`;
  const left = removed.length ? ` The Template no longer has ${removed.join(", ")}, so that is left out.` : "";
  return html`
    <form ref=${form} class="card form" novalidate onSubmit=${submit} onKeyDown=${chooseOnEnter}>
      ${earlier && html`<${Note}>${origin}${left}<//>`}
      ${draft.isRestored && !made && html`
        <${Note} verb="Discard them" onClick=${() => (draft.discard(), onReset())}>Your unsent changes are shown.<//>
      `}
      ${fields.map(field)}
      ${template.hasFailedHosts && html`
        <label class="bar">
          <input type="checkbox" checked=${draft.failedHostsOnly}
            onChange=${({ target }) => draft.change(() => ({ failedHostsOnly: target.checked }))} />
          Run a failed step only on the hosts that failed or did not finish
        </label>
      `}
      ${!fields.length && !isResuming && html`<p class="muted">There is nothing to fill in.</p>`}
      ${made && html`
        <${Note} verb="Use this form for a new Launch" onClick=${() => (unanswered.forget(),
          setState({}),
          onUnanswered())}>
          You have already sent this form, as ${madeLink}. Sending it again only opens that Launch.
        <//>
      `}
      <${ui.Notice} error=${error} />
      <div class="bar">
        ${template.canLaunch && template.isLaunchable &&
          html`<button class="primary" aria-disabled=${isBusy}>${verb}</button>`}
        <span class="muted">${template.canLaunch ? approvalNote(template) : "You may not launch this Template."}</span>
      </div>
    </form>
  `;
}

function Latest({ template: { namespace, name } }) {
  const query = { ns: namespace, template: name };
  const { data } = usePoll("launches", query, () => 4000);
  return data?.total > 0 && html`
    <div class="bar"><h2>Recent Launches</h2><a href=${link(["launches"], query)}>Show all</a></div>
    <${LaunchTable} rows=${data.rows.slice(0, 5)} />
  `;
}

// The key keeps the values of one earlier Launch out of the form for another.
export const TemplateForm = ({ parts, query: { earlier, how } }) =>
  html`<${Screen} key=${JSON.stringify([earlier, how])} parts=${parts} asked=${{ earlier, how }} />`;

function Screen({ parts: [namespace, name], asked }) {
  const unanswered = unansweredLaunch(JSON.stringify(["sent", ui.useMe().user, namespace, name, asked]));
  const [suffix, setSuffix] = useState(unanswered.suffix);
  const [resets, setResets] = useState(0);
  const where = pathOf("templates", { namespace, name });
  const { data: template, error } = usePoll(where, { ...asked, unanswered: suffix }, () => 5000);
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
  const obstacle = template.isLaunchable ? "You can launch it, but it may have to wait." : "It cannot be launched now.";
  return html`
    <${ui.Title} name=${name}><span class="muted">${namespace}</span><//>
    ${template.description && html`<p class="prose">${template.description}</p>`}
    ${template.reason !== "Ready" &&
      html`<p class="notice" role="status">${obstacle} ${sentence(template.message)}</p>`}
    <${Form} key=${`${template.uid} ${resets}`} template=${template} query=${asked} unanswered=${unanswered}
      onUnanswered=${() => (setSuffix(unanswered.suffix()), refreshAll())} onReset=${() => setResets(resets + 1)} />
    ${steps.length > 0 && template.isLaunchable && html`
      <h2>Steps</h2>
      <${Graph} steps=${steps} />
    `}
    <${Latest} template=${template} />
  `;
}

// The screen on which a user fills in a Template's parameters and launches it.
//
// With `earlier` in the URL, the form starts from the values of that Launch, and `how` says whether to launch it again
// or to resume it. `unanswered` remembers a submission whose reply was lost, so that it is not launched twice.

import { pathOf, postAction } from "../api.js";
import { pluralize, toSentence } from "../format.js";
import { html, useRef, useState } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { refreshAll, usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";
import { unansweredLaunch, useDraft } from "./draft.js";
import { Field } from "./fields.js";
import { Graph } from "./graph.js";
import { LaunchTable } from "./launches.js";

// An untouched default is not sent, so that an earlier step's output can still replace it. A field with a default that
// the user has emptied is sent as empty, or the default would be used without the user seeing it.
function valuesToSend(fields, entered) {
  const isGiven = ({ name, default: defaultValue }) =>
    Object.hasOwn(entered, name) && (defaultValue !== null || entered[name].length !== 0);
  return Object.fromEntries(fields.filter(isGiven).map(({ name }) => [name, entered[name]]));
}

// Browsers submit a form on Enter in a checkbox, a radio button or a menu, although the user is still choosing. Here
// Enter acts as a click.
function chooseOnEnter(event) {
  if (event.key !== "Enter" || !event.target.matches("[type=checkbox], [type=radio], select")) return;
  event.preventDefault();
  if (!event.repeat) event.target.click();
}

function approvalNote({ approval, needsApproval }) {
  if (!approval) return needsApproval && "One of its steps waits for approval.";
  const waits = `It waits for ${pluralize(approval.count, "approval")} before it changes anything.`;
  return approval.preview ? `${waits} The approvers see a preview of the changes.` : waits;
}

const Note = ({ children, verb, onClick }) =>
  html`
    <div class="notice bar" role="status">
      <span>${children}</span>${verb && html`<button type="button" onClick=${onClick}>${verb}</button>`}
    </div>
  `;

// Validates and submits the form. `values` holds every field's value, and `body` what is sent of them.
function useSubmission(form, { template, values, body, draft, unanswered, onUnanswered }) {
  const [{ errors = {}, error, isBusy }, setState] = useState({});
  const latestValues = useRef();
  latestValues.current = values;
  const setError = (name, message) => setState((last) => ({ ...last, errors: { ...last.errors, [name]: message } }));

  async function checkField(name) {
    // A failed call is ignored here, because submitting the form will report it.
    const answer = await postAction("templates", template, "check", body).catch(() => null);
    if (answer && latestValues.current[name] === values[name]) setError(name, answer.errors[name]);
  }
  async function post(action, sent, onAccepted) {
    setState({ errors, isBusy: true });
    try {
      const answer = await postAction("templates", template, action, sent);
      // If the user has left the form, they are not redirected, and the Launch still counts as unanswered.
      if (!form.current) return;
      if (!Object.keys(answer.errors ?? {}).length) return onAccepted(answer);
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
  // An empty field for hosts means all hosts, which the user must confirm once the other fields are valid.
  const launchOnAllHosts = (field, verb) =>
    post("check", body, () => {
      setState({});
      openDialog({
        title: "Run on all hosts?",
        text: `You have left “${field.title ?? field.name}” empty, so it will run on all of its hosts.`,
        verb: `${verb} for all hosts`,
        isDangerous: true,
        // The dialog closes at once, and the form shows any error.
        run: () => void launch(),
      });
    });
  return { errors, error, isBusy, setError, checkField, launch, launchOnAllHosts, clear: () => setState({}) };
}

// Says which list the host pickers show: that of the Inventory which is chosen in the form, if it has such a field.
function hostSource(template, values) {
  const field = template.fields.find(({ use }) => use === "inventory");
  const inventory = field?.type === "string" ? values[field.name] ?? "" : "";
  return { template, inventory, needsInventory: Boolean(field?.isRequired) && !inventory };
}

// Hosts that were picked from one Inventory are dropped when another is chosen. A pattern may fit both, and so stays.
function withoutPickedHosts(fields, entered) {
  const picked = fields.filter(({ name, offersHosts, use }) => offersHosts && use !== "limit" && entered[name]?.length);
  return { ...entered, ...Object.fromEntries(picked.map(({ name, type }) => [name, type === "list" ? [] : ""])) };
}

function OriginNote({ earlier, isResuming, removed }) {
  const origin = isResuming
    ? `This continues ${earlier} from where it stopped, with the same values. Steps that succeeded do not run again.`
    : `The form was filled in from ${earlier}.`;
  const dropped = removed.length ? ` The Template no longer has ${removed.join(", ")}, so that is left out.` : "";
  return html`<${Note}>${origin}${dropped}<//>`;
}

function AlreadySentNote({ launch, unanswered, onDismissed }) {
  const launchLink = html`<a href=${linkTo("launches", launch)} onClick=${unanswered.forget}>${launch.name}</a>`;
  return html`
    <${Note} verb="Use this form for a new Launch" onClick=${() => (unanswered.forget(), onDismissed())}>
      You have already sent this form, as ${launchLink}. Sending it again only opens that Launch.
    <//>
  `;
}

const FailedHostsOnly = ({ draft }) =>
  html`
    <label class="bar">
      <input type="checkbox" checked=${draft.failedHostsOnly}
        onChange=${({ target }) => draft.change(() => ({ failedHostsOnly: target.checked }))} />
      Run a failed step only on the hosts that failed or did not finish
    </label>
  `;

function Form({ template, query: { earlier, how }, unanswered, onUnanswered, onReset }) {
  const { fields, approval, removed } = template;
  const form = useRef();
  const secrets = fields.filter(({ type }) => type === "secret").map(({ name }) => name);
  const key = JSON.stringify(["draft", ui.useUser().user, template.uid, earlier, how]);
  const draft = useDraft(key, { entered: template.earlierValues, failedHostsOnly: false }, secrets);
  const isResuming = Boolean(earlier) && how === "resume";
  const created = unanswered.suffix() && template.alreadyMade;
  const locked = fields.filter(({ isLocked }) => isLocked).map((field) => [field.name, field.default]);
  const entered = { ...draft.entered, ...Object.fromEntries(locked) };
  const values = { ...Object.fromEntries(fields.map((field) => [field.name, field.default ?? undefined])), ...entered };
  const body = { earlier, how, values: valuesToSend(fields, entered) };
  const verb = isResuming ? "Resume" : approval ? "Request approval" : "Launch";
  const submission = useSubmission(form, { template, values, body, draft, unanswered, onUnanswered });
  const { errors, isBusy } = submission;
  const source = hostSource(template, values);

  function submit(event) {
    event.preventDefault();
    if (isBusy || !template.canLaunch) return;
    // A Job may have a field for hosts and one for a pattern, and either keeps it from running on all hosts.
    const isNarrowed = fields.some(({ name, use }) => ["hosts", "limit"].includes(use) && values[name]?.length);
    const emptyHosts = !isNarrowed && fields.find(({ name, choosesHosts }) => choosesHosts && !values[name]?.length);
    emptyHosts && !isResuming && !created ? submission.launchOnAllHosts(emptyHosts, verb) : submission.launch();
  }
  function renderField(field) {
    const { name } = field, problem = Object.hasOwn(errors, name) ? errors[name] : undefined;
    const onLeave = () => Object.hasOwn(entered, name) && submission.checkField(name);
    function onChange(value) {
      const others = (last) => field.use === "inventory" ? withoutPickedHosts(fields, last.entered) : last.entered;
      draft.change((last) => ({ entered: { ...others(last), [name]: value } }));
      submission.setError(name);
    }
    return html`<${Field} key=${name} value=${values[name]} ...${{ field, source, problem, onLeave, onChange }} />`;
  }
  const onDismissed = () => (submission.clear(), onUnanswered());
  return html`
    <form ref=${form} class="card form" novalidate onSubmit=${submit} onKeyDown=${chooseOnEnter}>
      ${earlier && html`<${OriginNote} ...${{ earlier, isResuming, removed }} />`}
      ${draft.isRestored && !created && html`
        <${Note} verb="Discard them" onClick=${() => (draft.discard(), onReset())}>Your unsent changes are shown.<//>
      `}
      ${fields.map(renderField)}
      ${template.hasFailedHosts && html`<${FailedHostsOnly} draft=${draft} />`}
      ${!fields.length && !isResuming && html`<p class="muted">There is nothing to fill in.</p>`}
      ${created && html`<${AlreadySentNote} launch=${created} ...${{ unanswered, onDismissed }} />`}
      <${ui.ErrorNotice} error=${submission.error} />
      <div class="bar">
        ${template.canLaunch && template.isLaunchable &&
          html`<button class="primary" aria-disabled=${isBusy}>${verb}</button>`}
        <span class="muted">${template.canLaunch ? approvalNote(template) : "You may not launch this Template."}</span>
      </div>
    </form>
  `;
}

function RecentLaunches({ template: { namespace, name } }) {
  const query = { ns: namespace, template: name };
  const { data } = usePoll("launches", query, () => 4000);
  return data?.total > 0 && html`
    <div class="bar"><h2>Recent Launches</h2><a href=${link(["launches"], query)}>Show all</a></div>
    <${LaunchTable} rows=${data.rows.slice(0, 5)} />
  `;
}

// The key resets the form when `earlier` or `how` changes, so that one Launch's values do not carry over to another.
export const TemplateForm = ({ parts, query: { earlier, how } }) =>
  html`<${Screen} key=${JSON.stringify([earlier, how])} parts=${parts} asked=${{ earlier, how }} />`;

function Screen({ parts: [namespace, name], asked }) {
  const unanswered = unansweredLaunch(JSON.stringify(["sent", ui.useUser().user, namespace, name, asked]));
  const [suffix, setSuffix] = useState(unanswered.suffix);
  const [resets, setResets] = useState(0);
  const where = pathOf("templates", { namespace, name });
  const { data: template, error } = usePoll(where, { ...asked, unanswered: suffix }, () => 5000);
  if (!template || error) return html`<${ui.LoadingScreen} name=${name} error=${error} />`;
  const steps = template.steps.map((step) => ({
    ...step,
    note: step.templateRef?.name ?? pluralize(step.approval.count, "approval"),
  }));
  const warning = template.isLaunchable ? "You can launch it, but it may have to wait." : "It cannot be launched now.";
  return html`
    <${ui.Title} name=${name}><span class="muted">${namespace}</span><//>
    ${template.description && html`<p class="prose">${template.description}</p>`}
    ${template.reason !== "Ready" &&
      html`<p class="notice" role="status">${warning} ${toSentence(template.message)}</p>`}
    <${Form} key=${`${template.uid} ${resets}`} template=${template} query=${asked} unanswered=${unanswered}
      onUnanswered=${() => (setSuffix(unanswered.suffix()), refreshAll())} onReset=${() => setResets(resets + 1)} />
    ${steps.length > 0 && template.isLaunchable && html`
      <h2>Steps</h2>
      <${Graph} steps=${steps} />
    `}
    <${RecentLaunches} template=${template} />
  `;
}

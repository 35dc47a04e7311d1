// The screen on which a user fills in a Template's parameters and launches it.
//
// With `earlier` in the URL, the form starts from the values of that Launch, and `how` says whether to launch it again
// or to resume it. `unanswered` remembers a submission whose reply was lost, so that it is not launched twice.

import { pathOf } from "../api.js";
import { pluralize, toSentence } from "../format.js";
import { html, useLayoutEffect, useRef, useState } from "../html.js";
import * as ui from "../parts/widgets.js";
import { refreshAll, usePoll } from "../polling.js";
import { link, linkTo } from "../route.js";
import { unansweredLaunch, useDraft } from "./draft.js";
import { Field } from "./fields.js";
import { Graph } from "./graph.js";
import { LaunchTable } from "./launches.js";
import { useLiveForm, valuesToSend } from "./live_form.js";
import { useSubmission } from "./submission.js";
import { initialTiming, START_ERROR, Timing, timingToSend } from "./timing.js";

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

// The two choices exclude each other, because the failed hosts would go on with the state of another commit.
function ResumeChoices({ template, draft }) {
  const choice = (name, label) =>
    html`
      <label class="check">
        <input type="checkbox" checked=${draft[name]} onChange=${({ target }) =>
          draft.change(() => ({ failedHostsOnly: false, latest: false, [name]: target.checked }))} />
        ${label}
      </label>
    `;
  return [
    template.hasFailedHosts &&
    choice("failedHostsOnly", "Run a failed step only on the hosts that failed or did not finish"),
    template.hasBranchesLeft && choice("latest", "Take the newest commit for the steps that are left"),
  ];
}

// Secrets and files are left out of the stored draft.
function useFormDraft(template, { earlier, how }) {
  const secrets = template.fields.filter(({ type }) => ["secret", "file"].includes(type)).map(({ name }) => name);
  const key = JSON.stringify(["draft", ui.useUser().user, template.uid, earlier, how]);
  const choices = { failedHostsOnly: false, latest: false, timing: initialTiming(template.earlierStart) };
  return useDraft(key, { entered: template.earlierValues, ...choices }, secrets);
}

// A Job may have a field for hosts and one for a pattern, and either keeps it from running on all hosts.
function findEmptyHostsField(fields, values) {
  const isNarrowed = fields.some(({ name, use }) => ["hosts", "limit"].includes(use) && values[name]?.length);
  return !isNarrowed && fields.find(({ name, choosesHosts }) => choosesHosts && !values[name]?.length);
}

// Returns the name, and those of the fields that depend on it directly or through others. Those always come later.
function withDependents(fields, name) {
  const names = new Set([name]);
  for (const field of fields) if (field.dependsOn.some((other) => names.has(other))) names.add(field.name);
  return names;
}

function Fields({ template, fields, entered, values, draft, submission }) {
  const source = hostSource(template, values), { errors } = submission;
  // Another value of an earlier field can change the Inventory too, so the list of hosts is what is watched here.
  const lastInventory = useRef(source.inventory);
  useLayoutEffect(() => {
    if (lastInventory.current === source.inventory) return;
    lastInventory.current = source.inventory;
    draft.change((last) => ({ entered: withoutPickedHosts(fields, last.entered) }));
  }, [source.inventory]);
  return fields.map((field) => {
    const { name } = field, problem = Object.hasOwn(errors, name) ? errors[name] : undefined;
    const onLeave = () => Object.hasOwn(entered, name) && submission.checkField(name);
    function onChange(value) {
      draft.change((last) => ({ entered: { ...last.entered, [name]: value } }));
      for (const affected of withDependents(template.fields, name)) submission.setError(affected);
    }
    return html`<${Field} key=${name} value=${values[name]} ...${{ field, source, problem, onLeave, onChange }} />`;
  });
}

// The Template may have changed a moment ago, and the server then refuses a field that the form does not show yet.
function findUnshownError(errors, fields) {
  const name = Object.keys(errors).find((name) => errors[name] && !fields.some((field) => field.name === name));
  return name && name !== START_ERROR && { message: `“${name}”: ${errors[name]}` };
}

function Form({ template, query: { earlier, how }, unanswered, onUnanswered, onReset }) {
  const form = useRef(), draft = useFormDraft(template, { earlier, how });
  const isResuming = Boolean(earlier) && how === "resume";
  const created = unanswered.suffix() && template.alreadyMade;
  const locked = template.fields.filter(({ isLocked }) => isLocked).map((field) => [field.name, field.default]);
  const settings = { earlier, how, ...timingToSend(draft.timing, template) };
  const live = useLiveForm(template, settings, { ...draft.entered, ...Object.fromEntries(locked) });
  const { fields, entered } = live;
  const values = { ...Object.fromEntries(fields.map((field) => [field.name, field.default ?? undefined])), ...entered };
  const body = { ...settings, values: valuesToSend(fields, entered) };
  const verb = isResuming ? "Resume" : template.approval ? "Request approval" : settings.start ? "Schedule" : "Launch";
  const submission = useSubmission(form, { template, values, body, draft, unanswered, onUnanswered });
  // A submission waits until the fields have followed the last change, or it would send values that no longer apply.
  const [isWanted, setIsWanted] = useState(false);
  useLayoutEffect(() => {
    if (!isWanted || !live.isSettled) return;
    setIsWanted(false);
    const emptyHosts = !isResuming && !created && findEmptyHostsField(fields, values);
    emptyHosts ? submission.launchOnAllHosts(emptyHosts, verb) : submission.launch();
  }, [isWanted, live.isSettled]);
  const isBusy = isWanted || submission.isBusy;
  const submit = (event) => (event.preventDefault(), isBusy || setIsWanted(template.canLaunch));
  const onDismissed = () => (submission.clear(), onUnanswered());
  return html`
    <form ref=${form} class="card form" novalidate onSubmit=${submit} onKeyDown=${chooseOnEnter}>
      ${earlier && html`<${OriginNote} removed=${template.removed} ...${{ earlier, isResuming }} />`}
      ${draft.isRestored && !created && html`
        <${Note} verb="Discard them" onClick=${() => (draft.discard(), onReset())}>Your unsent changes are shown.<//>
      `}
      <${Fields} ...${{ template, fields, entered, values, draft, submission }} />
      <${ResumeChoices} ...${{ template, draft }} />
      ${!fields.length && !isResuming && html`<p class="muted">There is nothing to fill in.</p>`}
      ${template.canLaunch && template.isLaunchable &&
        html`<${Timing} answer=${live.answer} ...${{ template, draft, submission }} />`}
      ${created && html`<${AlreadySentNote} launch=${created} ...${{ unanswered, onDismissed }} />`}
      <${ui.ErrorNotice} error=${submission.error ?? findUnshownError(submission.errors, fields)} />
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

// What the screens of one Job and of one Launch share: polling the resource, the summary, and the Abort button.

import { pathOf, postAction } from "../api.js";
import { elapsed, toSentence } from "../format.js";
import { html, useEffect } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { setQuery } from "../route.js";

// Returns {resource} or {error}. The uid is added to the URL, so that the link still leads to this resource when a
// later one reuses its name.
export function useJobOrLaunch(plural, [namespace, name], { uid }) {
  const delayAfter = (resource) => !resource.completionTime ? 1000 : resource.isDeleted ? 30_000 : 5000;
  const { data, error } = usePoll(pathOf(plural, { namespace, name }), { uid }, delayAfter);
  useEffect(() => void (data && !uid && setQuery({ uid: data.uid })), [data?.uid, uid]);
  if (!data || (uid && data.uid !== uid)) return { error };
  if (error?.status === 404) return { resource: { ...data, isDeleted: true, can: {}, approvalSteps: [] } };
  return { resource: data };
}

export function AbortButton({ plural, resource, warning }) {
  const run = () => postAction(plural, resource, "abort");
  const dialog = { title: `Abort ${resource.name}?`, text: warning, verb: "Abort", isDangerous: true, run };
  return resource.can.abort && html`<button data-key="abort" onClick=${() => openDialog(dialog)}>Abort</button>`;
}

// The wait for `startAt`, which may be weeks, is left out. Nothing is shown while a window holds the first playbook.
export function timeTaken({ phase, reason, startAt, startTime, completionTime }) {
  const isHeld = phase === "Pending" && ["WaitingForStartTime", "OutsideWindow"].includes(reason);
  if (isHeld || new Date(startAt) > new Date(completionTime ?? Date.now())) return null;
  return elapsed(startTime && new Date(startAt) > new Date(startTime) ? startAt : startTime, completionTime);
}

// Shows the title, the message and the facts. The status of a resource that was deleted before it ended is out of date.
export function Summary({ resource, kind, state, buttons, facts }) {
  const { name, message, isDeleted, completionTime } = resource;
  const isOutdated = isDeleted && !completionTime;
  const note = isOutdated
    ? "It had not finished, and this is its last known state."
    : "You are seeing its archived copy.";
  return html`
    <${ui.Title} name=${name} state=${isOutdated ? "Deleted" : state} buttons=${buttons} />
    ${isDeleted && html`<p class="notice" role="status">This ${kind} has been deleted. ${note}</p>`}
    ${!isOutdated && html`<p class="message">${toSentence(message)}</p>`}
    <${ui.Facts} facts=${{ ...facts, Took: !isOutdated && timeTaken(resource) }} />
  `;
}

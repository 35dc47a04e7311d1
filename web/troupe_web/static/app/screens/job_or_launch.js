// What the screens of one Job and of one Launch share: polling the resource, and showing that it has been deleted.

import { pathOf } from "../api.js";
import { html, useEffect } from "../html.js";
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

export function DeletedNotice({ resource, kind }) {
  const rest = resource.completionTime
    ? "You are seeing its archived copy."
    : "It had not finished, and this is its last known state.";
  return resource.isDeleted && html`<p class="notice" role="status">This ${kind} has been deleted. ${rest}</p>`;
}

export const stateOrDeleted = (resource, state) => resource.isDeleted && !resource.completionTime ? "Deleted" : state;

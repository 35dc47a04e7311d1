// What the screens of a Job and of a Launch share.

import { pathOf } from "../api.js";
import { html, useEffect } from "../html.js";
import { usePoll } from "../polling.js";
import { choose } from "../route.js";

// It puts the uid in the address, so that the link stays with this one when another takes its name.
export function useExecution(plural, [namespace, name], { uid }) {
  const every = (one) => !one.completionTime ? 1000 : one.isDeleted ? 30_000 : 5000;
  const { data, error } = usePoll(pathOf(plural, { namespace, name }), { uid }, every);
  useEffect(() => void (data && !uid && choose({ uid: data.uid })), [data?.uid, uid]);
  if (!data || (uid && data.uid !== uid)) return { error };
  if (error?.status === 404) return { one: { ...data, isDeleted: true, can: {}, gates: [] } };
  return { one: data };
}

export function Deletion({ one, kind }) {
  const rest = one.completionTime
    ? "You are seeing its archived copy."
    : "It had not finished, and this is its last known state.";
  return one.isDeleted && html`<p class="notice" role="status">This ${kind} has been deleted. ${rest}</p>`;
}

export const stateOrDeleted = (one, state) => one.isDeleted && !one.completionTime ? "Deleted" : state;

// Keeps a launch form up to date while it is filled in: its dependent fields, and when the Launch would start.
//
// The rules exist only on the server. It is asked again whenever something changes that they depend on.

import { postAction } from "../api.js";
import { useEffect, useRef, useState } from "../html.js";

// An untouched default is not sent, so that an earlier step's output can still replace it. A field with a default that
// the user has emptied is sent as empty, or the default would be used without the user seeing it.
export function valuesToSend(fields, entered) {
  const isGiven = ({ name, default: defaultValue }) =>
    Object.hasOwn(entered, name) && (defaultValue !== null || entered[name].length !== 0);
  return Object.fromEntries(fields.filter(isGiven).map(({ name }) => [name, entered[name]]));
}

// Leaves out what was chosen for another value of an earlier field. The draft keeps it, in case the user goes back.
function withoutOtherChoices(fields, entered) {
  const kept = { ...entered };
  for (const { name, choices, choicesBy } of fields) {
    if (!choicesBy || !Object.hasOwn(entered, name)) continue;
    const offered = new Set(choices), items = [entered[name]].flat(), left = items.filter((one) => offered.has(one));
    if (items.length && !left.length) delete kept[name];
    else if (Array.isArray(entered[name])) kept[name] = left;
  }
  return kept;
}

// Returns the `fields` that apply now, the part of `typed` that they take as `entered`, and the server's last `answer`.
// `isSettled` is false while that answer is for other values. `settings` is the request's body without the values.
export function useLiveForm(template, settings, typed) {
  const [{ answeredKey, answer }, setState] = useState({});
  const states = new Map(Object.entries(answer?.dependent ?? {}));
  const fields = template.fields.map((field) => ({ ...field, ...(field.dependsOn.length && states.get(field.name)) }))
    .filter(({ applies }) => applies);
  const entered = withoutOtherChoices(fields, typed);
  const deciding = new Set(template.fields.flatMap(({ dependsOn }) => dependsOn));
  // Windows do not hold a Launch in check mode, which a boolean may choose.
  const watched = fields.filter(({ name, type }) => deciding.has(name) || (template.hasWindows && type === "boolean"));
  const body = { ...settings, values: valuesToSend(watched, entered) }, key = JSON.stringify(body);
  const isAsked = template.canLaunch && Boolean(deciding.size || settings.start || template.hasWindows);
  const latestKey = useRef();
  latestKey.current = key;
  async function ask() {
    // A failed call leaves the fields as they are. Submitting the form reports the failure.
    const found = await postAction("templates", template, "check", body).catch(() => null);
    if (latestKey.current !== key) return;
    setState((last) => ({ answeredKey: key, answer: found ?? { dependent: last.answer?.dependent } }));
  }
  // Each poll gives a new `template`, so refreshed choices and a window that has opened arrive too.
  useEffect(() => void (isAsked && ask()), [key, template]);
  return { fields, entered, answer: isAsked ? answer : undefined, isSettled: !isAsked || answeredKey === key };
}

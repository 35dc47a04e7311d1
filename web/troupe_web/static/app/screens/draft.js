// What a launch form keeps over a reload, in this tab: its entries, and the name of a Launch that got no reply.

import { useLayoutEffect, useState } from "../html.js";

const read = (key) => JSON.parse(sessionStorage.getItem(key));
const write = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

// Once the user has left the form, only Back and Forward bring the entries back. A link opens a fresh form.
function restorable(key) {
  const saved = read(key);
  return saved && (!saved.isLeft || saved.entry === history.state?.entry) ? saved.draft : null;
}

// A draft is {entered, failedHostsOnly}. The values of `secrets` are never stored.
export function useDraft(key, fresh, secrets) {
  const [restored] = useState(() => restorable(key));
  const [draft, setDraft] = useState(restored ?? fresh);
  const entered = Object.fromEntries(Object.entries(draft.entered).filter(([name]) => !secrets.includes(name)));
  const stored = { ...draft, entered };
  useLayoutEffect(() => write(key, { draft: stored, entry: history.state?.entry }), [JSON.stringify(stored)]);
  useLayoutEffect(() => {
    const opened = location.hash;
    return () => location.hash !== opened && read(key) && write(key, { ...read(key), isLeft: true });
  }, []);
  return {
    ...draft,
    isRestored: Boolean(restored) && JSON.stringify(restored) !== JSON.stringify(fresh),
    change: (changes) => setDraft((last) => ({ ...last, ...changes(last) })),
    discard: () => sessionStorage.removeItem(key),
  };
}

// The suffix names the Launch. It is stored before it is sent and until the user has seen that Launch, so that
// sending the form again cannot make a second one.
export function unansweredLaunch(key) {
  return {
    suffix: () => read(key),
    begin: () => (write(key, read(key) ?? crypto.randomUUID().slice(0, 6)), read(key)),
    forget: () => sessionStorage.removeItem(key),
  };
}

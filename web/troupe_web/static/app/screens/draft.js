// Keeps a launch form's state in sessionStorage, so that it survives a reload: what the user has entered, and the name
// of a Launch that was submitted but not confirmed.

import { useLayoutEffect, useState } from "../html.js";

const read = (key) => JSON.parse(sessionStorage.getItem(key));
const write = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

// After the user has left the form, only Back and Forward restore the draft. Following a link opens a fresh form.
function loadDraft(key) {
  const saved = read(key);
  return saved && (!saved.isLeft || saved.entry === history.state?.entry) ? saved.draft : null;
}

// A draft has the parameters' values as `entered`, and the form's other settings. The values of the parameters named
// in `secrets` are never stored.
export function useDraft(key, initial, secrets) {
  const [restored] = useState(() => loadDraft(key));
  const [draft, setDraft] = useState({ ...initial, ...restored });
  const entered = Object.fromEntries(Object.entries(draft.entered).filter(([name]) => !secrets.includes(name)));
  const stored = { ...draft, entered };
  useLayoutEffect(() => write(key, { draft: stored, entry: history.state?.entry }), [JSON.stringify(stored)]);
  useLayoutEffect(() => {
    const opened = location.hash;
    return () => location.hash !== opened && read(key) && write(key, { ...read(key), isLeft: true });
  }, []);
  return {
    ...draft,
    isRestored: Boolean(restored) && JSON.stringify(restored) !== JSON.stringify(initial),
    change: (changes) => setDraft((last) => ({ ...last, ...changes(last) })),
    discard: () => sessionStorage.removeItem(key),
  };
}

// Stores the random suffix that ends the new Launch's name, from before the form is submitted until the user has seen
// the Launch. If the reply is lost, submitting again uses the same name, and so cannot create a second Launch.
export function unansweredLaunch(key) {
  return {
    suffix: () => read(key),
    begin: () => (write(key, read(key) ?? crypto.randomUUID().slice(0, 6)), read(key)),
    forget: () => sessionStorage.removeItem(key),
  };
}

// A notice that confirms an action, such as "You have approved …".
//
// The notice takes the keyboard focus, because the button that the user pressed has disappeared.

import { html, useEffect, useRef } from "../html.js";
import { createStore } from "../store.js";

const confirmed = createStore(null);
addEventListener("hashchange", () => confirmed.set(null));

export const showConfirmation = (text) => confirmed.set({ text });

export function Confirmation() {
  const [current, notice] = [confirmed.use(), useRef()];
  // A dialog restores the earlier focus when it closes, so the notice waits for that.
  useEffect(() => {
    const focus = () => notice.current?.focus();
    const dialog = document.querySelector("dialog[open]");
    dialog ? dialog.addEventListener("close", focus, { once: true }) : focus();
  }, [current]);
  return current && html`<p ref=${notice} class="notice good" role="status" tabindex="-1">${current.text}</p>`;
}

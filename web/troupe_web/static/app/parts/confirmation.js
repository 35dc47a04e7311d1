// Says that an action has been carried out. It takes the keyboard focus, because the button that was pressed goes away.

import { html, useEffect, useRef } from "../html.js";
import { signal } from "../signal.js";

const confirmed = signal(null);
addEventListener("hashchange", () => confirmed.set(null));

export const confirm = (text) => confirmed.set({ text });

export function Confirmation() {
  const [said, notice] = [confirmed.use(), useRef()];
  // The dialog gives the focus back as it closes, so this waits for that.
  useEffect(() => {
    const focus = () => notice.current?.focus();
    const dialog = document.querySelector("dialog[open]");
    dialog ? dialog.addEventListener("close", focus, { once: true }) : focus();
  }, [said]);
  return said && html`<p ref=${notice} class="notice good" role="status" tabindex="-1">${said.text}</p>`;
}

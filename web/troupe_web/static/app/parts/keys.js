// A hook for single-key shortcuts. They are ignored while the user types in a field or a dialog is open.

import { useLayoutEffect } from "../html.js";

// `actions` maps a key, such as "/", to the function to call.
export function useKeys(actions) {
  useLayoutEffect(() => {
    function handle(event) {
      const isTyping = event.target.closest("input:not([type=checkbox]), select, textarea, dialog");
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
      event.preventDefault();
      actions[event.key]();
    }
    document.addEventListener("keydown", handle);
    return () => document.removeEventListener("keydown", handle);
  });
}

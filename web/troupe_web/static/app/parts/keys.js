// Single-key shortcuts, which give way to typing.

import { useLayoutEffect } from "../html.js";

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

// A minimal store for state that several components share, such as the current route or the open dialog.

import { useLayoutEffect, useState } from "./html.js";

// Any code can `get` and `set` the value. A component calls the hook `use`, and is rendered again on each change.
export function createStore(value) {
  const subscribers = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      subscribers.forEach((notify) => notify(next));
    },
    use() {
      const [, notify] = useState(value);
      useLayoutEffect(() => {
        subscribers.add(notify);
        // The value may have changed between the render and this effect.
        notify(value);
        return () => subscribers.delete(notify);
      }, []);
      return value;
    },
  };
}

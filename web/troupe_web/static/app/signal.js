// A value that belongs to no component, and that any may follow.

import { useLayoutEffect, useState } from "./html.js";

export function signal(value) {
  const followers = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      followers.forEach((follow) => follow(next));
    },
    use() {
      const [, follow] = useState(value);
      useLayoutEffect(() => {
        followers.add(follow);
        follow(value);
        return () => followers.delete(follow);
      }, []);
      return value;
    },
  };
}

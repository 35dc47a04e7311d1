// The address holds all that the user has chosen, so a link, a reload and Back lead to the same view.

import { signal } from "./signal.js";

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function read() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path, parts: path.split("/").map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = signal(read());
addEventListener("hashchange", () => route.set(read()));

export const given = (query) => Object.entries(query).filter(([, value]) => value != null && value !== "");

export function link(parts, query = {}) {
  const search = new URLSearchParams(given(query)).toString();
  return `#/${parts.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

// With the uid, it keeps leading to this very one after a deletion.
export const linkTo = (plural, { namespace, name, uid }, query) => link([plural, namespace, name], { uid, ...query });
export const here = (change) => link(route.get().parts, { ...route.get().query, ...change });

// For a filter, of which Back need not undo each letter.
export function choose(change) {
  history.replaceState(history.state, "", here(change));
  route.set(read());
}

// Reads and builds the page's URLs, which look like #/jobs/NAMESPACE/NAME?tab=hosts.
//
// The URL holds every choice that the user has made, such as a tab or a filter, so a shared link, a reload and Back all
// show the same view.

import { createStore } from "./store.js";

function safeDecode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

// Jenkins links to a job of AWX's launch API by its id alone. That names no namespace, so the link becomes a search.
const AWX_JOB_LINK = /^#\/(?:jobs|workflows)\/(\d+)$/;

function parseLocation() {
  const hash = location.hash.replace(AWX_JOB_LINK, "#/launches?search=awx.$1");
  const [, path, query] = hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path, parts: path.split("/").map(safeDecode), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = createStore(parseLocation());
addEventListener("hashchange", () => route.set(parseLocation()));

export const nonEmptyEntries = (query) => Object.entries(query).filter(([, value]) => value != null && value !== "");

export function link(parts, query = {}) {
  const search = new URLSearchParams(nonEmptyEntries(query)).toString();
  return `#/${parts.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

// Links to a resource. With its uid, the link still leads to it after it is deleted and its name is reused.
export const linkTo = (plural, { namespace, name, uid }, query) => link([plural, namespace, name], { uid, ...query });
// Links to the current screen with some query parameters changed. A null value removes a parameter.
export const linkHere = (change) => link(route.get().parts, { ...route.get().query, ...change });

// Changes query parameters without adding a history entry, so that Back does not undo a search letter by letter.
export function setQuery(change) {
  history.replaceState(history.state, "", linkHere(change));
  route.set(parseLocation());
}

// Saves the scroll position, the focus and other view state for each entry of the browser's history, and restores them
// after Back, Forward or a reload.
//
// Browsers do this themselves only for content that is there at once, and this page fetches its content later.

import { route } from "./route.js";

const RESTORE_TIMEOUT_MS = 15_000;
// These hold the path and the history entry that are on screen, and the AbortController of a restoration in progress.
let [path, entry, restoring] = [null, null, null];

// Each history entry gets a random id, under which its values are kept in sessionStorage.
function storageKey(name) {
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  return `${history.state.entry} ${name}`;
}

export const loadViewState = (name) => JSON.parse(sessionStorage.getItem(storageKey(name)));
export const saveViewState = (name, value) => sessionStorage.setItem(storageKey(name), JSON.stringify(value));

// Opens a new history entry that starts with these saved values.
export function navigateWithState(address, values) {
  location.hash = address;
  for (const [name, value] of Object.entries(values)) saveViewState(name, value);
}

// Returns a CSS selector that finds the same element again after the screen has been rebuilt.
function selectorOf(element) {
  const name = ["id", "data-key", "href", "aria-label"].find((one) => element.hasAttribute(one));
  return name && `${element.localName}[${name}="${CSS.escape(element.getAttribute(name))}"]`;
}

function savePosition() {
  // The history entry changes just before the screen does, and the old screen's position must not be saved under the
  // new entry. Nothing is saved during a restoration either.
  if (history.state?.entry !== entry || restoring?.signal.aborted === false) return;
  const focused = document.activeElement?.closest("main, nav") && document.activeElement;
  const top = focused?.getBoundingClientRect().top;
  const isVisible = top >= 0 && top < innerHeight;
  saveViewState("position", { scroll: scrollY, focus: focused && selectorOf(focused), top: isVisible ? top : null });
}

// Tries again after each change of the page, as data arrives, until the user takes over or the time is up.
function restorePosition({ scroll, focus, top }) {
  const { signal } = restoring = new AbortController();
  const observer = new MutationObserver(attempt);
  const giveUp = () => restoring.signal === signal && restoring.abort();
  let hasFocused = false;
  function attempt() {
    scrollTo(0, scroll);
    const element = focus && document.querySelector(focus);
    if (!element) return;
    // Rows above the element may have been added or removed, so it is put back at its old height in the window.
    if (top !== null) scrollBy(0, element.getBoundingClientRect().top - top);
    if (!hasFocused) element.focus({ preventScroll: true });
    hasFocused = true;
  }
  observer.observe(document.body, { childList: true, subtree: true });
  signal.onabort = () => observer.disconnect();
  for (const input of ["wheel", "keydown", "pointerdown"]) addEventListener(input, giveUp, { signal, capture: true });
  setTimeout(giveUp, RESTORE_TIMEOUT_MS);
  attempt();
}

function onNavigation() {
  restoring?.abort();
  const isOtherScreen = path !== null && path !== route.get().path;
  const position = loadViewState("position");
  [path, entry] = [route.get().path, history.state.entry];
  if (position) return restorePosition(position);
  if (isOtherScreen) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  savePosition();
}

export function restoreViewsOnNavigation() {
  history.scrollRestoration = "manual";
  addEventListener("scroll", savePosition, { passive: true });
  // A scroll event fires only with the next frame, and a click may leave the screen before that.
  for (const name of ["focusin", "click"]) addEventListener(name, savePosition, { capture: true });
  addEventListener("hashchange", onNavigation);
  onNavigation();
}

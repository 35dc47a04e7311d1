// Where the user was on each page of their history. A browser cannot restore that for content that comes later.

import { route } from "./route.js";

const RESTORING_MS = 15_000;
let [path, entry, restoring] = [null, null, null];

function slot(name) {
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  return `${history.state.entry} ${name}`;
}

export const recall = (name) => JSON.parse(sessionStorage.getItem(slot(name)));
export const remember = (name, value) => sessionStorage.setItem(slot(name), JSON.stringify(value));

// Goes to the address, which starts with these remembered values.
export function goWith(address, values) {
  location.hash = address;
  for (const [name, value] of Object.entries(values)) remember(name, value);
}

function selectorOf(element) {
  const name = ["id", "data-key", "href", "aria-label"].find((one) => element.hasAttribute(one));
  return name && `${element.localName}[${name}="${CSS.escape(element.getAttribute(name))}"]`;
}

function note() {
  // The history moves on a moment before the screen does.
  if (history.state?.entry !== entry || restoring?.signal.aborted === false) return;
  const focused = document.activeElement?.closest("main, nav") && document.activeElement;
  const top = focused?.getBoundingClientRect().top;
  const isInSight = top >= 0 && top < innerHeight;
  remember("place", { scroll: scrollY, focus: focused && selectorOf(focused), top: isInSight ? top : null });
}

function restore({ scroll, focus, top }) {
  const { signal } = restoring = new AbortController();
  const observer = new MutationObserver(attempt);
  const giveUp = () => restoring.signal === signal && restoring.abort();
  let hasFocused = false;
  function attempt() {
    scrollTo(0, scroll);
    const element = focus && document.querySelector(focus);
    if (!element) return;
    // Rows above it may have come or gone meanwhile.
    if (top !== null) scrollBy(0, element.getBoundingClientRect().top - top);
    if (!hasFocused) element.focus({ preventScroll: true });
    hasFocused = true;
  }
  observer.observe(document.body, { childList: true, subtree: true });
  signal.onabort = () => observer.disconnect();
  for (const input of ["wheel", "keydown", "pointerdown"]) addEventListener(input, giveUp, { signal, capture: true });
  setTimeout(giveUp, RESTORING_MS);
  attempt();
}

function arrive() {
  restoring?.abort();
  const isOtherScreen = path !== null && path !== route.get().path;
  const place = recall("place");
  [path, entry] = [route.get().path, history.state.entry];
  if (place) return restore(place);
  if (isOtherScreen) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  note();
}

export function keepPlaces() {
  history.scrollRestoration = "manual";
  addEventListener("scroll", note, { passive: true });
  // A scroll is told with the next frame, and a click may leave the page before that.
  for (const name of ["focusin", "click"]) addEventListener(name, note, { capture: true });
  addEventListener("hashchange", arrive);
  arrive();
}

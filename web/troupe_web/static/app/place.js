// Where the user was on each page of their history. A browser cannot restore that for content that comes later.

import { route } from "./route.js";

const RESTORING_MS = 15_000;
let [path, restoring] = [null, null];

function slot(name) {
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  return `${history.state.entry} ${name}`;
}

export const recall = (name) => JSON.parse(sessionStorage.getItem(slot(name)));
export const remember = (name, value) => sessionStorage.setItem(slot(name), JSON.stringify(value));

function selectorOf(element) {
  const name = ["id", "data-key", "href", "aria-label"].find((one) => element.hasAttribute(one));
  return name && `${element.localName}[${name}="${CSS.escape(element.getAttribute(name))}"]`;
}

function arrive() {
  restoring?.abort();
  const isOtherScreen = path !== null && path !== route.get().path;
  path = route.get().path;
  let [top, focus] = [recall("top"), recall("focus")];
  if (top === null && isOtherScreen) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  if (top === null) return remember("top", scrollY);

  const { signal } = restoring = new AbortController();
  const observer = new MutationObserver(attempt);
  const giveUp = () => restoring.signal === signal && restoring.abort();
  function attempt() {
    scrollTo(0, top);
    const element = focus && document.querySelector(focus);
    if (element) {
      element.focus({ preventScroll: true });
      focus = null;
    }
  }
  observer.observe(document.body, { childList: true, subtree: true });
  signal.onabort = () => observer.disconnect();
  for (const input of ["wheel", "keydown", "pointerdown"]) addEventListener(input, giveUp, { signal, capture: true });
  setTimeout(giveUp, RESTORING_MS);
  attempt();
}

export function keepPlaces() {
  const isFree = () => path === route.get().path && (!restoring || restoring.signal.aborted);
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => isFree() && remember("top", scrollY), { passive: true });
  addEventListener("focusin", ({ target }) => {
    if (isFree() && target.closest?.("main, nav")) remember("focus", selectorOf(target) ?? null);
  });
  addEventListener("hashchange", arrive);
  arrive();
}

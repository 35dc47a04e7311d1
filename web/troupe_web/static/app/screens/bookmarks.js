// Remembers a user's favourite and recently launched Templates.
//
// The console has no accounts and no database, so they are in the browser's localStorage, under the user's name.
// `troupe ui` also saves them in a file, from which its next start begins.

import { callApi } from "../api.js";
import { html, useEffect, useState } from "../html.js";
import { useUser } from "../parts/widgets.js";

// Both lists travel in a URL's query, whose length the server limits.
const MAX_FAVOURITES = 40;
const MAX_RECENT = 6;

export const keyOf = ({ namespace, name }) => `${namespace}/${name}`;

export function useBookmarks() {
  const { user, isConsoleUser, bookmarks: fromFile } = useUser();
  // Each start of `troupe ui` has its own path, so what an earlier one left on this port cannot hide the file.
  const storageKey = JSON.stringify(["templates", user, location.pathname]);
  const load = () => ({ favourites: [], recent: [], ...(JSON.parse(localStorage.getItem(storageKey)) ?? fromFile) });
  const [, render] = useState();
  // The event reports a change that another tab has made.
  useEffect(() => (addEventListener("storage", render), () => removeEventListener("storage", render)), []);
  // Puts the Template first in a list, or takes it out. The oldest entry makes room if the list is full.
  function change(list, template, isListed, most) {
    const key = keyOf(template), saved = load(), others = saved[list].filter((one) => one !== key);
    const changed = { ...saved, [list]: isListed ? [key, ...others].slice(0, most) : others };
    localStorage.setItem(storageKey, JSON.stringify(changed));
    // The page reports an outage elsewhere, and the next change saves this one too.
    if (!isConsoleUser) callApi("bookmarks", {}, { body: changed }).catch(() => null);
    render(changed);
  }
  return {
    ...load(),
    setFavourite: (template, isFavourite) => change("favourites", template, isFavourite, MAX_FAVOURITES),
    addRecent: (template) => change("recent", template, true, MAX_RECENT),
  };
}

export function Star({ template, bookmarks }) {
  const isOn = bookmarks.favourites.includes(keyOf(template));
  return html`
    <button type="button" class="star" aria-label=${`Favourite: ${template.name}`} aria-pressed=${isOn}
      onClick=${() => bookmarks.setFavourite(template, !isOn)}>${isOn ? "★" : "☆"}</button>
  `;
}

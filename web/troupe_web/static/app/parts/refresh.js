// The Refresh button of a list that Troupe reads from somewhere else, such as an Inventory's hosts.

import { toSentence } from "../format.js";
import { html, useState } from "../html.js";
import { refreshAll } from "../polling.js";
import { openDialog } from "./dialog.js";

// The button says that it is busy for at least this long, so that a quick refresh is still seen to happen.
const BUSY_MS = 1000;

// `request` asks the server for the refresh. The button is never disabled, because it would lose the keyboard focus.
export function RefreshButton({ request, isRefreshing, describedBy }) {
  const [isAsking, setIsAsking] = useState(false);
  const isBusy = isAsking || Boolean(isRefreshing);
  async function refresh() {
    if (isBusy) return;
    setIsAsking(true);
    try {
      await request();
      refreshAll();
      await new Promise((resolve) => setTimeout(resolve, BUSY_MS));
      refreshAll();
    } catch ({ message }) {
      openDialog({ title: "It could not be refreshed", text: toSentence(message) });
    }
    setIsAsking(false);
  }
  return html`
    <button type="button" aria-disabled=${isBusy} aria-describedby=${describedBy} onClick=${refresh}>
      ${isBusy ? "Refreshing…" : "Refresh"}
    </button>
  `;
}

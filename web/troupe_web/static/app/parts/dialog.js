// The modal dialog that asks the user to confirm an action, runs it, and stays open to show an error.

import { toSentence } from "../format.js";
import { html, useLayoutEffect, useRef, useState } from "../html.js";
import { refreshAll } from "../polling.js";
import { createStore } from "../store.js";

const openedDialog = createStore(null);
addEventListener("hashchange", () => openedDialog.set(null));

// The options are {title, text, verb, isDangerous, takesComment, run, linkFor}. `verb` labels the button that calls
// `run`; without `run`, the dialog only shows its text. `linkFor` turns the result of `run` into a URL, which is opened
// unless the user has closed the dialog by then.
export const openDialog = (options) => openedDialog.set({ ...options, key: Math.random() });

export function Dialog() {
  const options = openedDialog.use();
  return options && html`<${Modal} ...${options} />`;
}

function Modal({ title, text, verb, isDangerous, takesComment, run, linkFor }) {
  const dialog = useRef();
  const [{ isBusy, error, mayHaveRun }, setState] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);

  async function submit(event) {
    event.preventDefault();
    if (isBusy || mayHaveRun) return;
    setState({ isBusy: true });
    try {
      const result = await run(event.target.elements.comment?.value.trim());
      if (dialog.current?.open && linkFor) location.hash = linkFor(result);
      dialog.current?.close();
    } catch (failure) {
      // An action with `linkFor` creates something. After an outage it may have worked all the same, so the button is
      // removed, or a second click could run it twice.
      if (dialog.current?.open) setState({ error: failure.message, mayHaveRun: Boolean(linkFor && failure.isOutage) });
      else if (!openedDialog.get()) {
        openDialog({ title: `“${verb}” ran into a problem`, text: toSentence(failure.message) });
      }
    }
    refreshAll();
  }

  return html`
    <dialog ref=${dialog} aria-labelledby="question" onClose=${() => openedDialog.set(null)}>
      <form onSubmit=${submit}>
        <h2 id="question">${title}</h2>
        <p>${text}</p>
        ${takesComment && html`
          <label class="field"><span>Comment <span class="muted">optional</span></span>
            <textarea name="comment" rows="2" maxlength="1000" autofocus /></label>
        `}
        ${error && html`<p class="notice bad" role="alert">${toSentence(error)}</p>`}
        ${mayHaveRun && html`<p>It may have started all the same. Look for it in the list before you ask again.</p>`}
        ${isBusy && html`<p class="muted" role="status">The request has been sent. Closing this does not stop it.</p>`}
        <div class="buttons">
          <button type="button" autofocus=${!takesComment} onClick=${() => dialog.current.close()}>
            ${run && !isBusy && !error ? "Cancel" : "Close"}
          </button>
          ${run && !mayHaveRun &&
            html`<button class=${isDangerous ? "danger" : "primary"} aria-disabled=${isBusy}>${verb}</button>`}
        </div>
      </form>
    </dialog>
  `;
}

// Asks before an action, and stays open to say why one has failed.

import { sentence } from "../format.js";
import { html, useLayoutEffect, useRef, useState } from "../html.js";
import { refreshAll } from "../polling.js";
import { signal } from "../signal.js";

const question = signal(null);
addEventListener("hashchange", () => question.set(null));

// {title, text, verb, isGrave, takesComment, run, linkFor}. Without `run`, it only tells.
// `linkFor` turns the result of `run` into the address to go to, if the user is still waiting by then.
export const ask = (asked) => question.set({ ...asked, key: Math.random() });

export function Dialog() {
  const asked = question.use();
  return asked && html`<${Question} ...${asked} />`;
}

function Question({ title, text, verb, isGrave, takesComment, run, linkFor }) {
  const dialog = useRef();
  const [{ isBusy, error, isInDoubt }, setState] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);

  async function submit(event) {
    event.preventDefault();
    if (isBusy || isInDoubt) return;
    setState({ isBusy: true });
    try {
      const result = await run(event.target.elements.comment?.value.trim());
      if (dialog.current?.open && linkFor) location.hash = linkFor(result);
      dialog.current?.close();
    } catch (failure) {
      if (dialog.current?.open) setState({ error: failure.message, isInDoubt: Boolean(linkFor && failure.isOutage) });
      else if (!question.get()) ask({ title: `“${verb}” ran into a problem`, text: sentence(failure.message) });
    }
    refreshAll();
  }

  return html`
    <dialog ref=${dialog} aria-labelledby="question" onClose=${() => question.set(null)}>
      <form onSubmit=${submit}>
        <h2 id="question">${title}</h2>
        <p>${text}</p>
        ${takesComment && html`
          <label class="field"><span>Comment <span class="muted">optional</span></span>
            <textarea name="comment" rows="2" maxlength="1000" autofocus /></label>
        `}
        ${error && html`<p class="notice bad" role="alert">${sentence(error)}</p>`}
        ${isInDoubt && html`<p>It may have started all the same. Look for it in the list before you ask again.</p>`}
        ${isBusy && html`<p class="muted" role="status">The request has been sent. Closing this does not stop it.</p>`}
        <div class="buttons">
          <button type="button" autofocus=${!takesComment} onClick=${() => dialog.current.close()}>
            ${run && !isBusy && !error ? "Cancel" : "Close"}
          </button>
          ${run && !isInDoubt &&
            html`<button class=${isGrave ? "grave" : "primary"} aria-disabled=${isBusy}>${verb}</button>`}
        </div>
      </form>
    </dialog>
  `;
}

// Asks before an action, and stays open to say why one has failed.

import { sentence } from "../format.js";
import { html, useLayoutEffect, useRef, useState } from "../html.js";
import { refreshAll } from "../polling.js";
import { signal } from "../signal.js";

const question = signal(null);
addEventListener("hashchange", () => question.set(null));

// {title, text, verb, isGrave, takesComment, run}. Without `run`, it only tells.
export const ask = (asked) => question.set({ ...asked, key: Math.random() });

export function Dialog() {
  const asked = question.use();
  return asked && html`<${Question} ...${asked} />`;
}

function Question({ title, text, verb, isGrave, takesComment, run }) {
  const dialog = useRef();
  const [{ isBusy, error }, setState] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);

  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    setState({ isBusy: true });
    try {
      await run(event.target.elements.comment?.value.trim());
      dialog.current?.close();
    } catch (failure) {
      setState({ error: failure.message });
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
        <div class="buttons">
          <button type="button" autofocus=${!takesComment} onClick=${() => dialog.current.close()}>
            ${run ? "Cancel" : "Close"}
          </button>
          ${run && html`<button class=${isGrave ? "grave" : "primary"} aria-disabled=${isBusy}>${verb}</button>`}
        </div>
      </form>
    </dialog>
  `;
}

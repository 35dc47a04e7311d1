// Validates and submits a launch form, and keeps the errors that the server answers with.

import { postAction } from "../api.js";
import { useRef, useState } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import { linkTo } from "../route.js";
import { useBookmarks } from "./bookmarks.js";
import { encodeFiles, findOversized, withoutFiles } from "./file_field.js";

// `values` holds every field's value, and `body` what is sent of them.
export function useSubmission(form, { template, values, body, draft, unanswered, onUnanswered }) {
  const [{ errors = {}, error, isBusy }, setState] = useState({});
  const latestValues = useRef(), bookmarks = useBookmarks();
  latestValues.current = values;
  const oversized = findOversized(body.values, template.maxFileBytes);
  const setError = (name, message) => setState((last) => ({ ...last, errors: { ...last.errors, [name]: message } }));
  const focusError = () => requestAnimationFrame(() => form.current?.querySelector("[aria-invalid=true]")?.focus());

  async function checkField(name) {
    if (values[name] instanceof File) return;
    const sent = { ...body, values: withoutFiles(body.values) };
    // A failed call is ignored here, because submitting the form will report it.
    const answer = await postAction("templates", template, "check", sent).catch(() => null);
    if (answer && latestValues.current[name] === values[name]) setError(name, answer.errors[name]);
  }
  async function post(action, more, onAccepted) {
    if (Object.keys(oversized).length) return focusError();
    setState({ errors, isBusy: true });
    try {
      const sent = { ...body, values: await encodeFiles(body.values), ...more };
      const answer = await postAction("templates", template, action, sent);
      // If the user has left the form, they are not redirected, and the Launch still counts as unanswered.
      if (!form.current) return;
      if (!Object.keys(answer.errors ?? {}).length) return onAccepted(answer);
      setState({ errors: answer.errors });
      focusError();
    } catch (error) {
      setState({ error });
      onUnanswered();
    }
  }
  const { failedHostsOnly, latest } = draft;
  const launch = () =>
    post("launch", { suffix: unanswered.begin(), failedHostsOnly, latest }, (answer) => {
      unanswered.forget();
      draft.discard();
      bookmarks.addRecent(template);
      location.hash = linkTo("launches", answer.launch);
    });
  // An empty field for hosts means all hosts, which the user must confirm once the other fields are valid.
  const launchOnAllHosts = (field, verb) =>
    post("check", {}, () => {
      setState({});
      openDialog({
        title: "Run on all hosts?",
        text: `You have left “${field.title ?? field.name}” empty, so it will run on all of its hosts.`,
        verb: `${verb} for all hosts`,
        isDangerous: true,
        // The dialog closes at once, and the form shows any error.
        run: () => void launch(),
      });
    });
  const clear = () => setState({});
  return { errors: { ...errors, ...oversized }, error, isBusy, setError, checkField, launch, launchOnAllHosts, clear };
}

// The console's screen for a user who has signed out, whose sign-in has ended, or whose login has failed.

import { sendRequest, signInLink } from "../api.js";
import { toSentence } from "../format.js";
import { html, useEffect, useState } from "../html.js";

// `reason` is given if the sign-in ended while the page was open. Otherwise the server is asked whether a login has
// just failed, and which screen it was meant to open.
export function SignedOut({ reason }) {
  const [notice, setNotice] = useState(reason ? { text: reason } : null);
  useEffect(() => {
    document.title = "Troupe";
    const show = (answer) => setNotice({ link: "/", ...answer });
    if (!reason) sendRequest("auth/notice").then(({ answer }) => show(answer), () => show({}));
  }, []);
  return notice && html`
    <main class="signed-out" tabindex="-1">
      <img src="static/icon.svg" alt="" width="48" height="48" />
      <h1>Troupe</h1>
      <p role="status">${toSentence(notice.text ?? "you have signed out")}.</p>
      <a class="button primary" href=${signInLink(notice.link)}>Sign in</a>
    </main>
  `;
}

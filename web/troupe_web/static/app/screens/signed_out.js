// For whoever has signed out, or was not let in.

import { send, signInLink } from "../api.js";
import { sentence } from "../format.js";
import { html, useEffect, useState } from "../html.js";

export function SignedOut({ reason }) {
  const [notice, setNotice] = useState(reason ? { text: reason } : null);
  useEffect(() => {
    document.title = "Troupe";
    if (!reason) {
      send("auth/notice").then(({ answer }) => setNotice({ link: "/", ...answer }), () => setNotice({ link: "/" }));
    }
  }, []);
  return notice && html`
    <main class="door" tabindex="-1">
      <img src="static/icon.svg" alt="" width="48" height="48" />
      <h1>Troupe</h1>
      <p role="status">${sentence(notice.text ?? "you have signed out")}.</p>
      <a class="button primary" href=${signInLink(notice.link)}>Sign in</a>
    </main>
  `;
}

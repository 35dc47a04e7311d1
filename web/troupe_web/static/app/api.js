// Calls the JSON API of the page's server. In the console, it also renews the user's sign-in when the server asks for
// that.

import { nonEmptyEntries } from "./route.js";
import { createStore } from "./store.js";

const TIMEOUT_MS = 90_000;
const RENEWAL_WAIT_MS = 5000;

// This store holds null while the user is signed in, and the server's explanation once the sign-in has ended.
export const signOutReason = createStore(null);

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  // An outage is a failure of the server or the network, so the same call may succeed later. Status 0 means no answer.
  get isOutage() {
    return this.status === 0 || this.status >= 500;
  }
}

// Sends a POST if there is a body, and a GET otherwise. Returns {status, answer}, and throws only if no answer comes.
export async function sendRequest(address, body, { signal, keepalive } = {}) {
  const options = body ? { method: "POST", body: JSON.stringify(body), keepalive } : {};
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  options.signal = signal ? AbortSignal.any([signal, timeout]) : timeout;
  try {
    const response = await fetch(address, options);
    const { status } = response;
    if (response.headers.get("Content-Type")?.includes("json")) return { status, answer: await response.json() };
    return { status, answer: { error: status === 403 ? await response.text() : `the server answers ${status}` } };
  } catch {
    const doubt = body ? ", so it is not known whether this was done" : "";
    throw new ApiError(0, `the page's server does not answer${doubt}`);
  }
}

// The time of the last input is in localStorage, so that activity in one tab keeps all tabs from being signed out.
const recordActivity = () => localStorage.setItem("active", Date.now());
for (const input of ["keydown", "pointerdown", "wheel"]) addEventListener(input, recordActivity, { passive: true });
recordActivity();

// A renewal spends a refresh token that works only once, so its answer, with the new cookie, must not be lost.
// `keepalive` lets the request outlive a reload, and the reloaded page waits for it before it starts another.
async function renewSignIn() {
  const sinceLastMs = Date.now() - Number(localStorage.getItem("renewing"));
  const remainingMs = RENEWAL_WAIT_MS - Math.max(sinceLastMs, 0);
  if (remainingMs > 0) await new Promise((resolve) => setTimeout(resolve, remainingMs));
  localStorage.setItem("renewing", Date.now());
  const idle = Math.max(Date.now() - localStorage.getItem("active"), 0) / 1000;
  const reply = await sendRequest("auth/renew", { idle }, { keepalive: true });
  localStorage.removeItem("renewing");
  return reply;
}

// Returns the answer's JSON, or throws an ApiError. If the sign-in is due for renewal, one tab at a time renews it, and
// the call is repeated.
export async function callApi(path, query = {}, { body, signal } = {}) {
  const address = `api/${path}?${new URLSearchParams(nonEmptyEntries(query))}`;
  const request = () => sendRequest(address, body, { signal });
  let reply = await request();
  if (reply.answer.renew && (reply = await navigator.locks.request("renewal", renewSignIn)).status === 200) {
    reply = await request();
  }
  if (reply.status === 401 && !reply.answer.renew) signOutReason.set(reply.answer.error);
  if (reply.status !== 200) throw new ApiError(reply.status, reply.answer.error);
  return reply.answer;
}

export const pathOf = (plural, { namespace, name }) => [plural, namespace, name].map(encodeURIComponent).join("/");
// Posts an action such as "abort". The uid keeps it from hitting a later resource with the same name.
export const postAction = (plural, resource, action, body = {}) =>
  callApi(`${pathOf(plural, resource)}/${action}`, { uid: resource.uid }, { body });
export const signInLink = (link = location.hash.slice(1)) => `auth/login?${new URLSearchParams({ link })}`;

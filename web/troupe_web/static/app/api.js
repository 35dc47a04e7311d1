// Calls to the server, and the sign-in that they need.

import { given } from "./route.js";
import { signal } from "./signal.js";

const PATIENCE_MS = 90_000;
const RENEWAL_MS = 5000;

// Why the sign-in has ended, if it has.
export const signedOut = signal(null);

export class CallError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  // It is not about what was asked for, and may pass.
  get isOutage() {
    return this.status === 0 || this.status >= 500;
  }
}

export async function send(address, body, { signal, keepalive } = {}) {
  const options = body ? { method: "POST", body: JSON.stringify(body), keepalive } : {};
  const limit = AbortSignal.timeout(PATIENCE_MS);
  try {
    const response = await fetch(address, { ...options, signal: signal ? AbortSignal.any([signal, limit]) : limit });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    const said = async () => response.status === 403 ? await response.text() : `the server answers ${response.status}`;
    return { status: response.status, answer: isJson ? await response.json() : { error: await said() } };
  } catch {
    throw new CallError(
      0,
      `the page's server does not answer${body ? ", so it is not known whether this was done" : ""}`,
    );
  }
}

// Tabs share it, so that work in one keeps the sign-in of all.
const noteActivity = () => localStorage.setItem("active", Date.now());
for (const input of ["keydown", "pointerdown", "wheel"]) addEventListener(input, noteActivity, { passive: true });
noteActivity();

// It spends a token that works once. So it outlives its page, and the next page lets it arrive before it tries another.
async function renew() {
  const unanswered = Math.min(Number(localStorage.getItem("renewing")) + RENEWAL_MS - Date.now(), RENEWAL_MS);
  if (unanswered > 0) await new Promise((resolve) => setTimeout(resolve, unanswered));
  localStorage.setItem("renewing", Date.now());
  const idle = Math.max(Date.now() - localStorage.getItem("active"), 0) / 1000;
  const reply = await send("auth/renew", { idle }, { keepalive: true });
  localStorage.removeItem("renewing");
  return reply;
}

export async function call(where, query = {}, { body, signal } = {}) {
  const address = `api/${where}?${new URLSearchParams(given(query))}`;
  const ask = () => send(address, body, { signal });
  let reply = await ask();
  if (reply.answer.renew && (reply = await navigator.locks.request("renewal", renew)).status === 200) {
    reply = await ask();
  }
  if (reply.status === 401 && !reply.answer.renew) signedOut.set(reply.answer.error);
  if (reply.status !== 200) throw new CallError(reply.status, reply.answer.error);
  return reply.answer;
}

export const pathOf = (plural, { namespace, name }) => [plural, namespace, name].map(encodeURIComponent).join("/");
export const act = (plural, one, deed, body = {}) => call(`${pathOf(plural, one)}/${deed}`, { uid: one.uid }, { body });
export const signInLink = (link = location.hash.slice(1)) => `auth/login?${new URLSearchParams({ link })}`;

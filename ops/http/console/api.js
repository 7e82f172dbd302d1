// Calls to the server. The token lives in this tab alone, and is never a cookie, so no other site can use it.

import { waiting } from "./dom.js";
import { me, signIn } from "./session.js";

const SLOW_MS = 2000, GIVE_UP_MS = 15_000;

export class Refused extends Error {
  constructor(status, message, code) {
    super(message);
    Object.assign(this, { status, code });
  }

  // With no answer, or a server's error, a change may have been stored even so.
  get isCertain() {
    return this.status >= 400 && this.status < 500;
  }
}

// A refused token asks for another, and the request is then made again, so nothing on the page is lost.
// But one person's change is never made in another's name.
export async function request(path, method = "GET", body = undefined, patience = GIVE_UP_MS) {
  const sender = me.name;
  for (;;) {
    const token = sessionStorage.getItem("token");
    const { response, content } = await exchange(path, method, body, token, patience);
    if (response.ok) return content;
    const said = await content.text().then(JSON.parse).catch(() => null);
    if (response.status !== 401) {
      throw new Refused(response.status, said?.error?.message ?? `the server answered ${response.status}`, said?.error?.code);
    }
    if (token === sessionStorage.getItem("token")) await signIn();
    if (method !== "GET" && (await call("/v1/me")).name !== sender) throw new Refused(403, "someone else has signed in since", "other_user");
  }
}

async function exchange(path, method, body, token, patience) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  let stopWaiting;
  const slow = setTimeout(() => { stopWaiting = waiting(); }, SLOW_MS);
  try {
    const signal = AbortSignal.timeout(patience);
    const response = await fetch(`.${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    return { response, content: await response.blob() };
  } catch (error) {
    throw new Refused(0, error.name === "TimeoutError"
      ? `the server didn't answer in ${patience / 1000} s`
      : "the server can't be reached. Check that `patmd run` is running");
  } finally {
    clearTimeout(slow);
    stopWaiting?.();
  }
}

export const call = async (...parts) => JSON.parse(await (await request(...parts)).text());

export function query(fields) {
  return new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
}

export const escaped = (id) => encodeURIComponent(id.toWellFormed());

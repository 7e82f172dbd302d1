// Calls to the server. The token lives in this tab alone, and is never a cookie, so no other site can use it.

import { me, signIn } from "./session.js";
import { app, redraw } from "./state.js";

const SLOW_MS = 2000, GIVE_UP_MS = 15_000;

export class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message, code = "") {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** With no answer, or a server's error, a change may have been stored even so. */
  get isCertain() {
    return this.status >= 400 && this.status < 500;
  }
}

/** The error, if the server refused with one of those statuses. Any other is thrown on. @param {unknown} error @param {...number} statuses */
export function refusal(error, ...statuses) {
  if (error instanceof Refused && (!statuses.length || statuses.includes(error.status))) return error;
  throw error;
}

/** @param {string} id */
export const escaped = (id) => encodeURIComponent(id.toWellFormed());

/**
 * Empty fields of the query are left out.
 * @template {Route} R
 * @param {R} route
 * @param {{} extends Asked<R> ? [Asked<R>?] : [Asked<R>]} given
 * @returns {Promise<Answer<R>>}
 */
export async function call(route, ...given) {
  const [method, template] = route.split(" ");
  const { path, query, body, patience } = /** @type {Record<string, any>} */ (given[0] ?? {});
  const fields = new URLSearchParams(Object.entries(query ?? {}).filter(([, value]) => value != null && value !== ""));
  const address = template.replace(/{(\w+)}/g, (_, name) => escaped(path[name])) + (fields.size ? `?${fields}` : "");
  return JSON.parse(await (await request(address, method, body, patience)).text());
}

/**
 * A refused token asks for another, and the request is then made again, so nothing on the page is lost.
 * But one person's change is never made in another's name.
 * @param {string} address @param {unknown} [body]
 * @returns {Promise<Blob>}
 */
export async function request(address, method = "GET", body = undefined, patience = GIVE_UP_MS) {
  const sender = me.name;
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const { response, content } = await exchange(address, { method, headers, body: JSON.stringify(body) }, patience);
    if (response.ok) return content;
    /** @type {Partial<Sent<"Failure">>} */
    const { error } = await content.text().then(JSON.parse).catch(() => null) ?? {};
    if (response.status !== 401) throw new Refused(response.status, error?.message ?? `the server answered ${response.status}`, error?.code);
    if (token === sessionStorage.getItem("token")) await signIn();
    if (method !== "GET" && (await call("GET /v1/me")).name !== sender) throw new Refused(403, "someone else has signed in since", "other_user");
  }
}

/** @param {string} address @param {RequestInit} options @param {number} patience */
async function exchange(address, options, patience) {
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    app.slowRequests += 1;
    redraw();
  }, SLOW_MS);
  try {
    const response = await fetch(`.${address}`, { ...options, signal: AbortSignal.timeout(patience) });
    return { response, content: await response.blob() };
  } catch (error) {
    throw new Refused(0, error instanceof DOMException && error.name === "TimeoutError"
      ? `the server didn't answer in ${patience / 1000} s`
      : "the server can't be reached. Check that patmd is running");
  } finally {
    clearTimeout(timer);
    if (isSlow) app.slowRequests -= 1;
    redraw();
  }
}

/** @param {File} file @returns {Promise<string>} */
export const dataUri = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(String(reader.result));
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

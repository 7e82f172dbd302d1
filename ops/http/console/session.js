// Who is signed in, and what this tab remembers across a reload.

import { el } from "./draw.js";
import { openDialog } from "./state.js";
import { bound, field, form } from "./widgets.js";

/** @type {Sent<"Me">} The name is null with the shared token, and where no sign-in is needed. */
export const me = { name: null, role: "moderator", lease_seconds: 300, policies: [] };
export const leads = () => me.role === "lead";
export const myName = () => me.name ?? (localStorage.getItem("reviewer")?.trim() || "console");
/** The options of a filter by policy. @param {string} any */
export const policyOptions = (any) => [["", any], ...me.policies.map((name) => [name])];

/** @param {string} name */
const place = (name) => `${me.name ?? ""}/${name}`;

/** @template T @param {string} name @param {T} otherwise @returns {T} */
export const recall = (name, otherwise) => JSON.parse(sessionStorage.getItem(place(name)) ?? "null") ?? otherwise;

/** @param {string} name @param {unknown} value Null forgets it. */
export function remember(name, value) {
  if (value == null) sessionStorage.removeItem(place(name));
  else sessionStorage.setItem(place(name), JSON.stringify(value));
}

/** Tells apart the tabs of those who share a token. A user's seat is their name. */
export function seat() {
  if (!recall("seat", "")) remember("seat", crypto.getRandomValues(new Uint32Array(3)).join("-"));
  return recall("seat", "");
}

/** What is typed in a field, which is kept until it is forgotten. @param {string} name @param {string} stored What it starts as. */
export function draft(name, stored = "") {
  return {
    get text() { return recall(`draft/${name}`, stored); },
    set text(typed) { remember(`draft/${name}`, typed); },
    forget: () => remember(`draft/${name}`, null),
  };
}

/** @type {Promise<void> | null} */
let signingIn = null;

export const signIn = () => signingIn ??= askForToken().finally(() => { signingIn = null; });

async function askForToken() {
  const typed = { token: "" }, title = sessionStorage.getItem("token") ? "That token was refused" : "Sign in";
  const token = { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" };
  const ask = () => openDialog({ "aria-label": "Signing in" }, (close) => [
    el("h2", {}, title),
    el("p", {}, "Enter the token that you were given, or this server's http.token. If you have none, ",
      el("code", {}, "patmd users add NAME"), " on the server prints one."),
    form(() => close("sent"), field("Token", el("input", { ...token, ...bound(typed, "token") })), el("button", { class: "main" }, "Sign in"))]);
  while (!await ask()); // Nothing works without one, so Esc asks again.
  sessionStorage.setItem("token", typed.token.trim());
  dispatchEvent(new Event("signedin"));
}

export function signOut() {
  sessionStorage.clear();
  location.reload();
}

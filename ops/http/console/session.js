// Who is signed in, and what this tab remembers across a reload.

import { el } from "./dom.js";

// As /v1/me gives it. The name is null with the shared token, and where no sign-in is needed.
export const me = { name: null, role: "moderator", lease_seconds: 300, policies: [] };
export const leads = () => me.role === "lead";
export const myName = () => me.name ?? (localStorage.getItem("reviewer")?.trim() || "console");

const place = (name) => `${me.name ?? ""}/${name}`;
export const recall = (name, otherwise) => JSON.parse(sessionStorage.getItem(place(name))) ?? otherwise;

export function remember(name, value) {
  if (value == null || value === "") sessionStorage.removeItem(place(name));
  else sessionStorage.setItem(place(name), JSON.stringify(value));
}

// Tells apart the tabs of those who share a token. A user's seat is their name.
export function seat() {
  if (!recall("seat")) remember("seat", crypto.getRandomValues(new Uint32Array(3)).join("-"));
  return recall("seat");
}

// A field that keeps what was typed in it until `forget` is called.
export function drafted(name, field) {
  field.value = recall(`draft/${name}`, field.value);
  field.addEventListener("input", () => remember(`draft/${name}`, field.value));
  return Object.assign(field, { forget: () => remember(`draft/${name}`, null) });
}

let signingIn;

export function signIn() {
  signingIn ??= new Promise((resolve) => {
    const token = el("input", { id: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
    const submit = () => {
      sessionStorage.setItem("token", token.value.trim());
      signingIn = null;
      dialog.remove();
      dispatchEvent(new Event("signedin"));
      resolve();
    };
    const dialog = el("dialog", { "aria-label": "Signing in", onclose: () => dialog.isConnected && dialog.showModal() },
      el("form", { onsubmit: (event) => { event.preventDefault(); submit(); } },
        el("h2", {}, sessionStorage.getItem("token") ? "That token was refused" : "Sign in"),
        el("p", {}, "Enter the token that you were given, or this server's http.token."),
        el("p", {}, "If you have none, ", el("code", {}, "patmd users add NAME"), " on the server prints one."),
        el("div", { class: "bar" }, el("label", { for: "token" }, "Token"), token, el("button", { class: "main" }, "Sign in"))));
    document.body.append(dialog);
    dialog.showModal();
  });
  return signingIn;
}

export function signOut() {
  sessionStorage.clear();
  location.reload();
}

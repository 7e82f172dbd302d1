// Routes, keys, the theme, and who is signed in.

import { call } from "./api.js";
import { button, el, empty, fill, notify, quiet } from "./dom.js";
import { authorPage, lookupPage, postPage } from "./lookup.js";
import { overviewPage } from "./overview.js";
import { casePage, patternsPage } from "./patterns.js";
import { policiesPage, policyPage } from "./policies.js";
import { queuePage } from "./queue.js";
import { searchPage } from "./search.js";
import { me, signOut } from "./session.js";
import { trialPage } from "./trial.js";
import { waitingPage } from "./waiting.js";
import { watchPage } from "./watch.js";

// For each first part of an address: its link in the header, its page, and its page for an id.
const PAGES = new Map([
  ["queue", ["queue", queuePage]],
  ["waiting", ["waiting", waitingPage]],
  ["lookup", ["lookup", lookupPage]],
  ["post", ["lookup", lookupPage, postPage]],
  ["author", ["lookup", lookupPage, authorPage]],
  ["search", ["search", searchPage, searchPage]],
  ["watch", ["watch", watchPage]],
  ["patterns", ["patterns", patternsPage, casePage]],
  ["policies", ["policies", policiesPage, policyPage]],
  ["overview", ["overview", overviewPage]],
  ["try", ["try", trialPage]],
]);
const main = document.querySelector("main");
let visits = 0, known = false;

async function route() {
  const [, asked, ...rest] = location.hash.split("/");
  const [section, list, one] = PAGES.get(asked) ?? PAGES.get("queue"), id = rest.join("/"), visit = ++visits;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  notify("");
  fill(main, quiet("Loading…"));
  let page;
  try {
    if (!known) await identify();
    page = await (id && one ? one(decodeURIComponent(id)) : list());
  } catch (error) {
    page = el("div", {}, el("h1", {}, error.status === 404 ? "Not found" : "This page couldn't be loaded"),
      empty(error.message, button("Try again", route)));
  }
  if (visit === visits) (fill(main, page).querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

// Returns whether it is someone else than before.
async function identify() {
  const found = await call("/v1/me"), changed = known && (found.name !== me.name || found.role !== me.role);
  Object.assign(me, found);
  known = true;
  const typed = el("input", { size: 12, maxlength: 100, placeholder: "console", autocomplete: "off",
    value: localStorage.getItem("reviewer"), oninput: () => localStorage.setItem("reviewer", typed.value) });
  fill(document.getElementById("who"),
    me.name ? el("span", {}, `${me.name} `, el("span", { class: "quiet" }, me.role)) : el("label", {}, "Reviewer ", typed),
    sessionStorage.getItem("token") && button("Sign out", signOut));
  return changed;
}

addEventListener("signedin", async () => {
  if (known && await identify().catch(() => false)) route();
});

// A control with data-key is worked by that key, unless the moderator is typing or the page says no.
document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog")) return;
  if (event.key === "Escape") return main.focus({ preventScroll: true });
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), textarea, select")) return;
  // On a layout with other letters, such as Russian or Greek, a key counts by its place.
  const key = (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^Key|^Digit/, "")).toLowerCase();
  if (main.firstChild?.ignoresKey?.(key) || event.repeat) return;
  const control = [...main.querySelectorAll("[data-key]:not([hidden])")].find((each) => each.dataset.key === key);
  if (!control) return;
  event.preventDefault();
  if (control.tagName === "BUTTON") control.click();
  else control.focus();
});

const root = document.documentElement.style;
root.colorScheme = localStorage.getItem("theme") ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", root.colorScheme = dark ? "light" : "dark");
});

addEventListener("hashchange", route);
route();

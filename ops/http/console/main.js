// Routes, keys, the theme and signing in.

import { button, el, empty, fill, notify } from "./dom.js";
import { overviewPage } from "./overview.js";
import { casePage, patternsPage } from "./patterns.js";
import { queuePage } from "./queue.js";
import { trialPage } from "./trial.js";

const PAGES = new Map([["queue", queuePage], ["patterns", patternsPage], ["overview", overviewPage], ["try", trialPage]]);
const main = document.querySelector("main");
let visits = 0;

async function route() {
  const [, asked, id] = location.hash.split("/");
  const name = PAGES.has(asked) ? asked : "queue", visit = ++visits;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  notify("");
  fill(main, el("p", { class: "quiet" }, "Loading…"));
  let page;
  try {
    page = await (name === "patterns" && id ? casePage(id) : PAGES.get(name)());
  } catch (error) {
    page = error.status === 401 ? signIn() : empty("This page couldn't be loaded", [error.message, " ", button("Try again", route)]);
  }
  if (visit === visits) (fill(main, page).querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

function signIn() {
  const token = el("input", { type: "password", "aria-label": "Token", autofocus: true, required: true, pattern: "[ -~]+" });
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", token.value.trim());
    route();
  };
  return el("form", { class: "empty", onsubmit: submit },
    el("h2", {}, sessionStorage.getItem("token") ? "That token was refused" : "Sign in"),
    el("p", {}, "Enter this server's http.token."), token, " ", el("button", { class: "main" }, "Sign in"));
}

// A control with data-key is worked by that key, unless the moderator is typing.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return main.focus({ preventScroll: true });
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const control = [...main.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (control.tagName === "BUTTON") control.click();
  else control.focus();
});

const reviewer = document.getElementById("reviewer");
reviewer.value = localStorage.getItem("reviewer") ?? "";
reviewer.addEventListener("input", () => localStorage.setItem("reviewer", reviewer.value));

const root = document.documentElement.style;
root.colorScheme = localStorage.getItem("theme") ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", root.colorScheme = dark ? "light" : "dark");
});

addEventListener("hashchange", route);
route();

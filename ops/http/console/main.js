// The frame around the pages: routes, keys, the theme, and who is signed in.

import { Refused, call } from "./api.js";
import { el } from "./draw.js";
import { authorPage, lookupPage } from "./lookup.js";
import { overviewPage } from "./overview.js";
import { casePage, patternsPage } from "./patterns.js";
import { policiesPage, policyPage } from "./policies.js";
import { postPage } from "./post.js";
import { queuePage } from "./queue_page.js";
import { searchPage } from "./search.js";
import { me, signOut } from "./session.js";
import { app, causeOf, focus, isTyping, keyOf, leaveField, notify, start } from "./state.js";
import { trialPage } from "./trial.js";
import { waitingPage } from "./waiting.js";
import { watchPage } from "./watch.js";
import { aside, button, empty, field, loading, pageHead, sentence } from "./widgets.js";

/** @typedef {(id: string) => Page | Promise<Page>} Opener */

/** @type {Map<string, [string, Opener, Opener?]>} For each first part of an address: its link, its page, and its page for an id. */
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
const LINKS = {
  Review: { queue: "Queue", waiting: "List" },
  Investigate: { lookup: "Look up", search: "Search", watch: "Watch lists" },
  Improve: { overview: "Overview", patterns: "Patterns", policies: "Policies", try: "Try a post" },
};
const frame = { section: "", visits: 0, isKnown: false };

function view() {
  const { text, failed } = app.message;
  const links = Object.entries(LINKS).map(([group, pages]) => [
    el("span", { class: "group" }, group),
    Object.entries(pages).map(([name, title]) => el("a", { href: `#/${name}`, "aria-current": name === frame.section && "page" }, title))]);
  return [
    el("header", {},
      el("strong", { class: "brand" }, "patmd"),
      el("nav", { "aria-label": "Pages" }, links),
      el("div", { id: "who" }, frame.isKnown && who(), button("Light / dark", switchTheme))),
    el("div", { class: "page" },
      el("section", { id: "messages", "aria-label": "Messages" },
        el("p", { id: "alert", role: "alert" }, failed && text),
        el("p", { id: "notice", role: "status" }, !failed && text),
        el("p", { id: "waiting", role: "status" }, app.slowRequests > 0 && "Still waiting for the server…")),
      el("main", { tabindex: -1 }, el("div", { key: frame.visits }, app.page?.view() ?? loading("Loading…"))))];
}

function who() {
  const typed = el("input", {
    size: 10, maxlength: 100, placeholder: "console", autocomplete: "off", value: localStorage.getItem("reviewer") ?? "",
    oninput: (event) => localStorage.setItem("reviewer", event.currentTarget.value) });
  return [me.name ? el("span", {}, el("strong", {}, me.name), " ", aside(me.role)) : field("Reviewer", typed),
    sessionStorage.getItem("token") && button("Sign out", signOut)];
}

async function route() {
  const [, asked, ...rest] = location.hash.split("/");
  const [section, list, one] = PAGES.get(asked) ?? ["queue", queuePage], id = rest.join("/"), visit = ++frame.visits;
  frame.section = section;
  app.page = null;
  app.revealed.clear();
  app.cases.clear();
  notify("");
  let page;
  try {
    if (!frame.isKnown) await identify();
    page = await (id && one ? one(decodeURIComponent(id)) : list(""));
  } catch (error) {
    const title = error instanceof Refused && error.status === 404 ? "Not found" : "This page couldn't be loaded";
    page = { view: () => [pageHead(title), empty(sentence(causeOf(error)), button("Try again", route))] };
  }
  if (visit !== frame.visits) return;
  app.page = page;
  focus("main [autofocus]", "main");
}

/** Returns whether it is someone else than before. */
async function identify() {
  const found = await call("GET /v1/me"), changed = frame.isKnown && (found.name !== me.name || found.role !== me.role);
  Object.assign(me, found);
  frame.isKnown = true;
  return changed;
}

/** A control with data-key is worked by that key, unless the moderator is typing or the page says no. @param {KeyboardEvent} event */
function pressed(event) {
  if (app.dialogs.length) return;
  if (event.key === "Escape") return leaveField();
  const key = keyOf(event);
  if (!key || isTyping() || event.target instanceof HTMLSelectElement) return;
  if (app.page?.ignoresKey?.(key) || event.repeat) return;
  const control = document.querySelector(`main [data-key="${CSS.escape(key)}"]`);
  if (!(control instanceof HTMLElement)) return;
  event.preventDefault();
  if (control instanceof HTMLButtonElement) control.click();
  else control.focus();
}

const root = document.documentElement.style;

function switchTheme() {
  const isDark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", root.colorScheme = isDark ? "light" : "dark");
}

root.colorScheme = localStorage.getItem("theme") ?? "";
document.addEventListener("keydown", pressed);
addEventListener("hashchange", route);
addEventListener("signedin", async () => {
  if (frame.isKnown && await identify().catch(() => false)) route();
});
start(view);
route();

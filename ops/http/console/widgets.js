// The small parts that every page is made of.

import { el } from "./draw.js";
import { causeOf, notify, openDialog } from "./state.js";

/** @type {WeakSet<Element>} */
const working = new WeakSet();

/** So that a double click acts once. @param {() => unknown} action @returns {Handler<Event>} */
const oneAtATime = (action) => async (event) => {
  const control = event.currentTarget;
  event.preventDefault();
  if (working.has(control)) return;
  working.add(control);
  try {
    await action();
  } finally {
    working.delete(control);
  }
};

/** @param {string} key */
export const keyHint = (key) => el("kbd", { "aria-hidden": "true" }, key);

/** `key` is the one that presses it. @param {Child} label @param {() => unknown} action */
export function button(label, action, { key = "", kind = "", pressed = /** @type {boolean | null} */ (null) } = {}) {
  const shortcut = key ? { "aria-keyshortcuts": key, "data-key": key } : {};
  const attributes = { type: "button", class: kind, "aria-pressed": pressed?.toString(), onclick: oneAtATime(action) };
  return el("button", { ...attributes, ...shortcut, key: typeof label === "string" ? label : key }, label, key && keyHint(key));
}

/** @param {() => unknown} action @param {...Child} controls */
export const form = (action, ...controls) => el("form", { class: "bar ends", onsubmit: oneAtATime(action) }, controls);

/**
 * The attributes of a control that shows that field of a state, and changes it.
 * @template {object} State
 * @param {State} state @param {keyof State} name @param {() => unknown} [then]
 * @returns {Attributes}
 */
export function bound(state, name, then) {
  const property = typeof state[name] === "boolean" ? "checked" : "value";
  return { [property]: state[name], oninput: (event) => Reflect.set(state, name, event.currentTarget[property]) && then?.() };
}

/** Each option is a value, its name and its tooltip. @param {Attributes} attributes @param {string[][]} options */
export const select = (attributes, options) =>
  el("select", attributes, options.map(([value, name, title]) => el("option", { value, title }, name ?? value)));

/** @param {string[]} headings @param {Child[][]} rows @param {(string | number)[]} keys Of the rows, if they have controls. */
export function table(headings, rows, keys = []) {
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((row, place) => el("tr", { key: keys[place] }, row.map((cell, column) => el("td", { "data-heading": headings[column] }, cell))));
  return el("div", { class: "scroll", tabindex: 0 }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

/** @param {Child} title @param {...Child} beside */
export const pageHead = (title, ...beside) => el("div", { class: "bar head" }, el("h1", {}, title), beside);
/** @param {string} label @param {Child} control */
export const field = (label, control) => el("label", { class: "field", key: label }, el("span", {}, label), control);
/** @param {string} text */
export const badge = (text, kind = text) => el("span", { class: `badge ${kind}` }, text);
/** @param {Child} text */
export const words = (text) => el("p", { class: "words" }, text);
/** @param {...Child} text */
export const quiet = (...text) => el("p", { class: "quiet" }, text);
/** @param {...Child} text */
export const aside = (...text) => el("span", { class: "quiet" }, text);
/** @param {...Child} text */
export const caution = (...text) => el("p", { class: "caution" }, text);
/** @param {string} title @param {Child} advice */
export const empty = (title, advice) => el("div", { class: "empty" }, el("h2", {}, title), el("p", {}, advice));
/** @param {string} what */
export const loading = (what) => el("div", { class: "loading", role: "status" }, what, el("span"), el("span"), el("span"));
export const spacer = () => el("span", { class: "grow" });

/** @param {number} count @param {string} noun */
export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString()} ${count === 1 ? noun : plural}`;
/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;
/** @param {string} iso */
export const time = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
/** @param {string} iso */
export const when = (iso) => el("time", { datetime: iso }, time(iso));
/** @param {string} text */
export const shortened = (text, most = 90) => (text.length > most ? `${text.slice(0, most).replace(/\s+\S{0,20}$/, "").toWellFormed()}…` : text);
/** A sentence of patmd's, in which commands stand between backticks. @param {string} text */
export const withCommands = (text) => text.split(/`([^`]+)`/).map((piece, place) => (place % 2 ? el("code", {}, piece) : piece));
/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.!?]$/.test(text) ? "" : "."}`;

/**
 * Whether the person went ahead. Cancel has the focus, so a stray Enter does nothing.
 * @param {string} title @param {string} action @param {...Child} content
 */
export async function confirmed(title, action, ...content) {
  const answer = await openDialog({ "aria-label": title }, (close) => [
    el("h2", {}, title), content,
    el("div", { class: "bar last" },
      el("button", { type: "button", autofocus: true, onclick: () => close() }, "Cancel"),
      el("button", { type: "button", class: "main", onclick: (event) => event.detail < 2 && close("yes") }, action))]);
  return answer === "yes";
}

/**
 * Loads a page again after a change. What was stored stays stored, even if that fails.
 * @param {() => Promise<unknown>} load @param {string} text
 */
export async function reloaded(load, text, failed = false) {
  try {
    await load();
    notify(text, failed);
  } catch (error) {
    notify(`${text} The page couldn't be loaded again: ${causeOf(error)}.`, true);
  }
}

// What is shown beside the page's own state, and the one way in which anything reaches the screen: a script changes
// a state, and all is drawn again from it. That happens by itself when a handler starts, and again when it ends.

import { draw, el } from "./draw.js";

export const app = {
  /** @type {Page | null} Null while it loads. */
  page: null,
  message: { text: "", failed: false },
  slowRequests: 0,
  /** @type {(() => Described)[]} */
  dialogs: [],
  /** @type {Set<string>} The pictures that someone has unblurred on this page, and the long texts that they have opened. */
  revealed: new Set(),
  /** @type {Map<string, Sent<"CaseSummary"> | string>} By id, the cases that this page names, or the words that stand in for one. */
  cases: new Map(),
};

/** @type {() => Child} */
let whole = () => null;
let isDue = false;

/** @param {() => Child} view */
export function start(view) {
  whole = view;
  drawNow();
}

export function redraw() {
  if (!isDue) queueMicrotask(() => isDue && drawNow());
  isDue = true;
}

function drawNow() {
  isDue = false;
  draw(/** @type {Element} */ (document.getElementById("app")), [whole(), app.dialogs.map((view) => view())], attempt);
}

export const isTyping = () => Boolean(document.activeElement?.matches("input:not([type=checkbox]), textarea"));

/**
 * Moves the focus to the first of those that is there, once the page is drawn. It never takes it from someone who is
 * typing, as their next letters would then be keys that decide a post.
 * @param {...string} selectors
 */
export function focus(...selectors) {
  drawNow();
  const found = selectors.map((selector) => document.querySelector(selector)).find(Boolean);
  if (found instanceof HTMLElement && !app.dialogs.length && !isTyping()) found.focus({ preventScroll: true });
}

export function leaveField() {
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  focus("article", "main");
}

/** "" for a chord. On a layout with other letters, such as Russian or Greek, a key counts by its place. @param {KeyboardEvent} event */
export function keyOf(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return "";
  return (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^Key|^Digit/, "")).toLowerCase();
}

/** @param {string} text */
export function notify(text, failed = false) {
  app.message = { text, failed };
  redraw();
}

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {() => unknown} work */
export async function attempt(work) {
  try {
    const running = work();
    redraw();
    await running;
  } catch (error) {
    notify(`That didn't work: ${causeOf(error)}.`, true);
  }
  redraw();
}

/** @param {string} name */
export function toggleRevealed(name) {
  if (!app.revealed.delete(name)) app.revealed.add(name);
}

let dialogsOpened = 0;

/**
 * Resolves to what it was closed with, which is "" for Esc.
 * @param {Attributes} attributes
 * @param {(close: (answer?: string) => void) => Child} content
 * @returns {Promise<string>}
 */
export function openDialog(attributes, content) {
  return new Promise((resolve) => {
    /** @type {HTMLDialogElement} */
    let node;
    const key = ++dialogsOpened;
    const close = (answer = "") => {
      node.close();
      app.dialogs = app.dialogs.filter((each) => each !== view);
      resolve(answer);
    };
    const created = (/** @type {HTMLDialogElement} */ made) => (node = made).showModal();
    const view = () => el("dialog", { ...attributes, key, created, onclose: () => close() }, content(close));
    app.dialogs.push(view);
    redraw();
  });
}

// Pictures: small, or large and one at a time in the viewer. All are blurred until someone asks to see them.

import { request } from "./api.js";
import { el } from "./draw.js";
import { app, causeOf, keyOf, openDialog, toggleRevealed } from "./state.js";
import { button, spacer } from "./widgets.js";

/** `group` names those that are unblurred together. @param {string} route @param {string} alt @param {string} group */
export function picture(route, alt, group) {
  const created = async (/** @type {HTMLImageElement} */ image) => {
    try {
      image.src = URL.createObjectURL(await request(route));
      image.onload = () => URL.revokeObjectURL(image.src);
    } catch (error) {
      Object.assign(image, { className: "failed", alt: `A picture is missing: ${causeOf(error)}` });
    }
  };
  return el("span", { class: "picture", key: route, "data-blurred": !app.revealed.has(group) }, el("img", { alt, created }));
}

/** @param {string | null | undefined} route */
export const thumbnail = (route) => route && el("span", { class: "thumbnail" }, picture(route, "Its first picture, blurred", "thumbnails"));

/** As 1:02.5. @param {number} seconds */
export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${(tenths % 600 / 10).toFixed(1).padStart(4, "0")}`;
}

/** @param {Sent<"OwnContent">} content @param {number} place */
export function caption({ pictures, seconds }, place) {
  const at = seconds[place], which = `${place + 1} of ${pictures.length}`;
  return at == null ? `Picture ${which}` : `Frame ${which}, at ${clock(at)}`;
}

/** @param {Sent<"OwnContent">} content @param {number} place @param {string} group @param {Child} beside What was said or read in them. */
export function openViewer(content, place, group, beside) {
  const count = content.pictures.length;
  const step = (/** @type {number} */ by) => { place = (place + by + count) % count; };
  /** @type {Record<string, () => void>} */
  const keys = { arrowleft: () => step(-1), arrowright: () => step(1), p: () => toggleRevealed(group) };
  return openDialog({ class: "viewer", "aria-label": "Pictures", onkeydown: (event) => event.repeat || keys[keyOf(event)]?.() }, (close) => [
    el("div", { class: "bar" },
      el("h2", { "aria-live": "polite" }, caption(content, place)), spacer(),
      count > 1 && [button("← Previous", () => step(-1)), button("Next →", () => step(1))],
      button("Show or blur", () => toggleRevealed(group), { key: "p" }), button("Close", () => close())),
    el("div", { class: "beside" }, el("div", { class: "stage" }, picture(content.pictures[place], caption(content, place), group)), beside)]);
}

// What a post says and shows, with its context.

import { el } from "./draw.js";
import { postLink } from "./links.js";
import { caption, clock, openViewer, picture } from "./pictures.js";
import { app, toggleRevealed } from "./state.js";
import { button, keyHint, quiet } from "./widgets.js";

const RELATIONS = { parent: "It replies to", quoted: "It quotes", topic: "It stands under" };
const MOST_LINES = 10, MOST_CHARACTERS = 700;

/** @param {string} text */
const opening = (text) => text.slice(0, MOST_CHARACTERS).split("\n").slice(0, MOST_LINES).join("\n");

/** @param {Sent<"ShownContent">} content @param {boolean} hasKeys Whether it is the one post on the page that the keys work on. */
export function postView(content, hasKeys = true) {
  const all = [content, ...content.context.flatMap((each) => each.content ?? [])];
  const long = all.flatMap(({ text, speech, lettering }) => [text, speech, lettering]).find((text) => opening(text) !== text);
  const [group] = all.flatMap((each) => each.pictures), isOpen = long !== undefined && app.revealed.has(long);
  return el("div", { class: "whole" },
    content.context.map(({ relation, post_id, content: other }) => el("div", { class: "context" },
      el("h3", {}, `${RELATIONS[relation]} this. It is context, not the author's post`, post_id && [": ", postLink(post_id)]),
      other ? parts(other, { group, isOpen, hasKey: false }) : quiet("Its content isn't known, or was erased."))),
    el("div", { class: "post" }, content.context.length > 0 && el("h3", {}, "The author's post"), parts(content, { group, isOpen, hasKey: hasKeys })),
    (long || group) && el("div", { class: "bar" },
      long && button("Show all or less of the text", () => toggleRevealed(long), { key: hasKeys ? "m" : "" }),
      group && button("Show or blur pictures", () => toggleRevealed(group), { key: hasKeys ? "p" : "" }),
      hasKeys && content.pictures.length > 0 && el("span", { class: "quiet hint" }, "Enlarge", keyHint("v"))));
}

/** Small, with a button of their own. @param {string[]} routes @param {string} owner */
export function picturesOf(routes, owner) {
  const [group] = routes;
  return group && el("div", { class: "pictures many" },
    routes.map((route, place) => picture(route, `Picture ${place + 1} of ${owner}`, group)), button("Show or blur", () => toggleRevealed(group)));
}

/** @param {Sent<"OwnContent">} content @param {{ group: string, isOpen: boolean, hasKey: boolean }} how */
function parts(content, { group, isOpen, hasKey }) {
  const { text, pictures, seconds } = content;
  const enlargeable = pictures.map((route, place) => el("button",
    { type: "button", key: route, title: "Enlarge", "data-key": hasKey && place === 0 && "v", onclick: () => openViewer(content, place, group, read(content, true)) },
    picture(route, caption(content, place), group), seconds[place] != null && el("small", { "aria-hidden": "true" }, clock(seconds[place]))));
  return [
    text ? passage(text, isOpen) : quiet("No text."),
    pictures.length > 0 && el("div", { class: pictures.length > 2 ? "pictures many" : "pictures" }, enlargeable),
    read(content, isOpen)];
}

/** @param {Sent<"OwnContent">} content @param {boolean} isOpen */
function read({ speech, lettering }, isOpen) {
  return (speech || lettering) && el("div", { class: "read" },
    speech && [el("h3", {}, "Said in it, as transcribed"), passage(speech, isOpen)],
    lettering && [el("h3", {}, "Words read in its pictures"), passage(lettering, isOpen)]);
}

/** @param {string} text @param {boolean} isOpen */
function passage(text, isOpen) {
  const shown = isOpen ? text : opening(text);
  return [el("p", { class: "words" }, shown), shown !== text && el("p", { class: "cut" }, "It goes on.")];
}

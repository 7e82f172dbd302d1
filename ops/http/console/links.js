// Links to other pages. A case has no name that a person could know, so it is shown by its post.

import { call, escaped } from "./api.js";
import { el } from "./draw.js";
import { thumbnail } from "./pictures.js";
import { app, redraw } from "./state.js";
import { shortened } from "./widgets.js";

const CASE_NAMED = /(?<=\bcase )([0-9a-f]{20})\b/;

/** @param {string} id @param {Child} text */
export const caseLink = (id, text) => el("a", { href: `#/patterns/${escaped(id)}` }, text);
/** @param {string} id */
export const postLink = (id) => el("a", { href: `#/post/${escaped(id)}` }, id);
/** @param {string} id */
export const authorLink = (id) => el("a", { href: `#/author/${escaped(id)}` }, id);
/** @param {string} id */
export const likeLink = (id) => el("a", { href: `#/search/${escaped(id)}` }, "Find the like");
/** @param {string} name */
export const policyLink = (name) => el("a", { href: `#/policies/${escaped(name)}` }, name);

/** @param {string | null} route @param {Child} text */
export const excerpt = (route, text) => el("span", { class: "excerpt" }, thumbnail(route), el("span", {}, text));

/** @param {Sent<"PostSummary">} post */
export function postExcerpt({ id, opening, thumbnail: route }) {
  return excerpt(route, el("a", { href: `#/post/${escaped(id)}` }, shortened(opening) || `Post ${id}`));
}

/** It is fetched when it is first shown. @param {string} case_id */
export function caseExcerpt(case_id) {
  if (!app.cases.has(case_id)) {
    app.cases.set(case_id, "…");
    call("GET /v1/cases/{case_id}", { path: { case_id } }).catch(() => "(it can't be shown)").then((found) => {
      app.cases.set(case_id, found);
      redraw();
    });
  }
  const found = app.cases.get(case_id);
  if (typeof found !== "object") return caseLink(case_id, found);
  return caseLink(case_id, [thumbnail(found.thumbnail), found.text ? `“${shortened(found.text, 60)}”` : `of post ${found.post_id}`]);
}

/** A sentence of patmd's, with an excerpt for each case that it names. @param {string} text */
export const withCases = (text) => text.split(CASE_NAMED).map((piece, place) => (place % 2 ? caseExcerpt(piece) : piece));

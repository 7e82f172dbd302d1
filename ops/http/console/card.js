// What a card of the queue says around its post and verdict.

import { el } from "./draw.js";
import { authorLink, likeLink, postExcerpt, postLink } from "./links.js";
import { aside, badge, counted, spacer, time } from "./widgets.js";

const ASKED = { report: "reported", escalation: "asked for a lead on" };

/** @param {Sent<"Claimed">} claimed */
export function heading({ card, near_copies }) {
  const { verdict, copies, reports, escalated, since } = card;
  return el("div", { class: "bar top" },
    el("h2", {}, "Post ", postLink(verdict.post_id)),
    verdict.author && el("span", {}, "by ", authorLink(verdict.author)),
    copies > 1 && badge(`${copies} ${near_copies.length ? "posts" : "copies"}`, ""),
    reports > 0 && badge(counted(reports, "report"), "review"),
    escalated && badge("for a lead", "block"),
    verdict.audit && badge("audit", ""),
    spacer(), aside(`waiting since ${time(since)}`), likeLink(verdict.post_id));
}

/** What people have said of the post, and of its author. @param {Sent<"Claimed">} claimed */
export function historyOf({ card, earlier, removals }) {
  const which = (/** @type {string} */ id) => (id === card.verdict.post_id ? "it" : ["the copy ", postLink(id)]);
  /** @param {Child} what @param {string} at @param {string | null} why */
  const said = (what, at, why) => el("li", {}, aside(what, `, ${time(at)}`), why && [" ", el("q", {}, why)]);
  const decisions = earlier.map(({ reviewer, post_id, label, policy, reviewed_at, note }) =>
    said([`${reviewer ?? "A moderator"} marked `, which(post_id), ` ${label}`, policy !== "*" && ` under ${policy}`], reviewed_at, note));
  const reasons = card.reasons.map(({ reporter, kind, post_id, reported_at, reason }) =>
    said([`${reporter || "Someone"} ${ASKED[kind]} `, which(post_id)], reported_at, reason));
  const removed = removals.posts.map((post) => el("li", {}, postExcerpt(post), aside(`${post.policy}, ${time(post.judged_at)}`)));
  /** @param {string} title @param {Child[]} items */
  const listed = (title, items, kind = "") => items.length > 0 && el("section", { class: kind }, el("h3", {}, title), el("ul", { class: "plain" }, items));
  return el("div", { class: "history" },
    listed("It has been decided before", decisions, "caution"),
    listed("Why it is here", reasons),
    removals.total > 0 && el("details", {},
      el("summary", {}, `The author has ${counted(removals.total, "other post")} removed`), el("ul", { class: "plain" }, removed)));
}

/** How many posts a decision settles, if that is more than the one on the card. @param {Sent<"Claimed">} claimed */
export function reachOf({ card, settles }) {
  const acting = card.verdicts.filter((verdict) => !verdict.shadow);
  const said = Object.entries({ harmful: "blocks", benign: "allows" }).flatMap(([label, does]) => {
    const most = Math.max(...acting.map((verdict) => settles[verdict.policy]?.[label] ?? 1));
    return most > 1 ? [`${label} ${does} ${counted(most, "post")}`] : [];
  });
  return said.length > 0 && el("p", { class: "reach" }, `This settles copies too: ${said.join(", and ")}.`);
}

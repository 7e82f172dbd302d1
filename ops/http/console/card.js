// What a card of the queue shows. `claimed` is the answer of /v1/queue/claim.

import { badge, button, counted, el, time, words } from "./dom.js";
import { authorLink, likeLink, postLink, postView, verdictView } from "./evidence.js";

export function heading({ card, near_copies }) {
  const { verdict, copies, reports, escalated, since } = card;
  return el("div", { class: "bar" },
    el("h2", {}, "Post ", postLink(verdict.post_id)),
    verdict.author && el("span", {}, "by ", authorLink(verdict.author)),
    copies > 1 && badge(`${copies} ${near_copies.length ? "posts" : "copies"}`, ""),
    reports > 0 && badge(counted(reports, "report"), "review"),
    escalated && badge("for a lead", "block"),
    verdict.audit && badge("audit", ""),
    likeLink(verdict.post_id),
    el("span", { class: "quiet" }, `waiting since ${time(since)}`));
}

export function postColumn({ card, removals }) {
  const asked = { report: "reported it", escalation: "passed it to a lead" };
  return el("div", {},
    postView(card.content),
    card.reasons.length > 0 && [el("h3", {}, "Why it is here"), el("ul", { class: "plain" }, card.reasons.map((each) =>
      el("li", {}, el("span", { class: "quiet" }, `${each.reporter || "Someone"} ${asked[each.kind]}, ${time(each.reported_at)}`),
        each.reason && words(each.reason))))],
    card.verdict.author && [
      el("h3", {}, removals.total ? `The author has ${counted(removals.total, "earlier removal")}` : "The author has no earlier removal"),
      removals.total > 0 && el("ul", { class: "plain" }, removals.posts.map((post) =>
        el("li", {}, postLink(post.id), el("span", { class: "quiet" }, ` ${post.policy}, ${time(post.judged_at)}`))))]);
}

// The verdict that the keys decide, under a button for each of the card's policies.
export function verdictColumn({ card, policies }, chosen, choose) {
  const choices = card.verdicts.map((verdict, place) => {
    const choice = button(verdict.policy, () => choose(verdict), { key: place < 9 && String(place + 1) });
    choice.ariaPressed = String(verdict.id === chosen.id);
    return choice;
  });
  return el("div", {},
    choices.length > 1 && el("div", { class: "bar policies", role: "group", "aria-label": "Policies to decide" }, choices),
    verdictView(chosen, policies[chosen.policy]));
}

// How many posts a decision settles, if that is more than the one on the card.
export function reachOf({ settles }, verdicts, labels) {
  const most = (label) => Math.max(...verdicts.map((verdict) => settles[verdict.policy][label]));
  const wide = labels.filter((label) => most(label) > 1);
  const said = wide.map((label) => `${label} ${label === "harmful" ? "blocks" : "allows"} ${counted(most(label), "post")}`);
  return wide.length > 0 && el("p", { class: "reach" }, `This settles copies too: ${said.join(", and ")}.`);
}

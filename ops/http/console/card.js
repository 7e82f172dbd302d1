// What a card of the queue shows. `claimed` is the answer of /v1/queue/claim.

import { badge, button, counted, el, time, words } from "./dom.js";
import { authorLink, likeLink, postLink, verdictView } from "./evidence.js";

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

// What people have said of the post, and of its author.
export function historyOf({ card, earlier, removals }) {
  const asked = { report: "reported", escalation: "asked for a lead on" };
  const which = (post_id) => (post_id === card.verdict.post_id ? "it" : ["the copy ", postLink(post_id)]);
  const said = (who, what, at, why) => el("li", {}, el("span", { class: "quiet" }, who, " ", what, `, ${time(at)}`), why && words(why));
  return el("div", { class: "history" },
    earlier.length > 0 && [el("h3", { class: "held" }, "It has been decided before"), el("ul", { class: "plain" }, earlier.map((each) =>
      said(each.reviewer ?? "A moderator", ["marked ", which(each.post_id), ` ${each.label}`, each.policy !== "*" && ` under ${each.policy}`], each.reviewed_at, each.note)))],
    card.reasons.length > 0 && [el("h3", {}, "Why it is here"), el("ul", { class: "plain" }, card.reasons.map((each) =>
      said(each.reporter || "Someone", [`${asked[each.kind]} `, which(each.post_id)], each.reported_at, each.reason)))],
    card.verdict.author && [
      el("h3", {}, removals.total ? `The author has ${counted(removals.total, "earlier removal")}` : "The author has no earlier removal"),
      removals.total > 0 && el("ul", { class: "plain" }, removals.posts.map((post) =>
        el("li", {}, postLink(post.id), ` ${post.opening.slice(0, 60)}`, el("span", { class: "quiet" }, ` ${post.policy}, ${time(post.judged_at)}`))))]);
}

// It starts empty, as only a rule that the moderator chose may be told to the author as theirs.
export function rulePicker(policy) {
  return policy?.rules.length > 1 && el("select", { "aria-label": "The rule that it breaks", "data-key": "r" },
    el("option", { value: "" }, "Rule…"), policy.rules.map((rule) => el("option", { value: rule.id, title: rule.text }, rule.id)));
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

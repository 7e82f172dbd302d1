// The queue's page, drawn from its state.

import { heading, historyOf, reachOf } from "./card.js";
import { postView } from "./content.js";
import { el } from "./draw.js";
import { verdictView } from "./evidence.js";
import { Queue, decided, opposite, skipped } from "./queue.js";
import { leads, me, policyOptions, recall } from "./session.js";
import { app, notify } from "./state.js";
import { aside, bound, button, counted, empty, keyHint, pageHead, select, spacer } from "./widgets.js";

const POLL_MS = 4000;
const HARMLESS_KEYS = ["n", "p", "m"];

/** @returns {Promise<Page>} */
export async function queuePage() {
  const queue = new Queue(), left = new AbortController();
  queue.show(await queue.claim(recall("post", ""), true));
  const page = {
    view: () => view(queue),
    ignoresKey: (/** @type {string} */ key) => !(queue.pause.isFresh && HARMLESS_KEYS.includes(key)) && queue.pause.swallows(),
  };
  queue.isShown = () => app.page === page;
  for (const sign of ["pointermove", "keydown"]) addEventListener(sign, () => { queue.activeAt = Date.now(); }, { signal: left.signal });
  const timer = setInterval(() => {
    if (queue.isShown()) return queue.tick();
    clearInterval(timer);
    left.abort();
  }, Math.min(POLL_MS, me.lease_seconds * 250));
  return page;
}

/** @param {Queue} queue */
function view(queue) {
  const { totals, claimed, chosen } = queue, undone = decided.last();
  return el("div", { class: "queue", "aria-busy": queue.busy && "true", "data-paused": queue.pause.isOn },
    pageHead("Queue",
      totals && aside(`${totals.flagged} flagged, ${totals.audits} drawn for audit, ${totals.escalated} for a lead`), spacer(),
      me.policies.length > 1 && select({ "aria-label": "Policy", ...bound(queue, "filter", () => queue.refilter()) }, policyOptions("All policies")),
      skipped.last() && button("Back", () => queue.back(), { key: "k" }),
      claimed.card && !queue.closed && button("Skip", () => queue.skip(), { key: "j" }),
      undone && button(["Undo ", el("span", { class: "brief" }, undone.post_id)], () => queue.undo(), { key: "u" })),
    lessonView(queue),
    claimed.card && chosen ? cardView(queue, claimed, chosen) : noCardView(queue));
}

/** After a correction with no note, it asks for one. The note is what teaches the judge most. @param {Queue} queue */
function lessonView(queue) {
  const { lesson } = queue;
  return lesson && el("div", { class: "bar asking" },
    el("label", { for: "missed" }, "What did patmd miss?", keyHint("w")),
    el("input", {
      id: "missed", autocomplete: "off", maxlength: 4000, "data-key": "w", ...bound(lesson, "answer"),
      placeholder: `In post ${lesson.review.post_id}. Name the words that matter, and what they mean`,
      onkeydown: (event) => isEnter(event) && queue.addLesson() }),
    button("Add the note", () => queue.addLesson()));
}

/** @param {Queue} queue */
function noCardView(queue) {
  const count = queue.claimed.card ? 0 : queue.claimed.skipped;
  if (queue.closed) return empty("No card is open", button(queue.closed.text, () => queue.goOn(), { key: "j", kind: "main" }));
  return empty("Nothing waits for you", count
    ? [`You skipped ${counted(count, "card")}. `, button("Bring back what I skipped", () => queue.unskip())]
    : `Flagged posts, reports and audits appear here as they arrive, unless another moderator has them${leads() ? "" : " or they are for a lead"}.`);
}

/** @param {Queue} queue @param {Sent<"Claimed">} claimed @param {Verdict} chosen */
function cardView(queue, claimed, chosen) {
  const { card } = claimed, { closed } = queue;
  const policies = card.verdicts.map(({ policy }, place) =>
    button(policy, () => queue.choose(policy), { key: place < 9 ? String(place + 1) : "", pressed: policy === chosen.policy }));
  const hint = queue.asksWhy ? "Why should a lead look at it?" : chosen.label ? "What did patmd miss? Enter sends the correction" : "Esc leaves the note";
  return el("article", { class: "card", key: queue.postId, tabindex: -1, "aria-label": `Post ${queue.postId}` },
    heading(claimed),
    el("div", { class: "columns" },
      el("div", { class: "subject" }, postView(card.content), queue.near.view()),
      el("div", { class: "reasons" },
        historyOf(claimed),
        policies.length > 1 && el("div", { class: "bar policies", role: "group", "aria-label": "Policies to decide" }, policies),
        verdictView(chosen, claimed.policies[chosen.policy]))),
    el("div", { class: "decide" },
      closed ? closed.saved && el("p", { class: "reach" }, "The decision is saved. Enter adds what you have typed since to it.") : reachOf(claimed),
      el("div", { class: "bar" },
        el("label", { for: "note" }, "Note", keyHint("n")),
        el("input", {
          id: "note", autocomplete: "off", maxlength: 4000, "data-key": "n", placeholder: hint, ...bound(queue.note, "text"),
          onkeydown: (event) => noteKey(queue, chosen, event) }),
        el("span", { class: "bar" }, closed ? waysOn(queue, closed) : choices(queue, claimed, chosen)))));
}

/** @param {Queue} queue @param {Sent<"Claimed">} claimed @param {Verdict} chosen */
function choices(queue, { card, policies }, chosen) {
  const { label } = chosen, other = opposite(label), rules = policies[chosen.policy]?.rules ?? [];
  /** @param {string} text @param {Label} said @param {string} key */
  const choice = (text, said, key) => button(text, () => queue.decide([chosen], said), { key, kind: said });
  return [
    // It starts empty, as only a rule that the moderator chose may be told to the author as theirs.
    rules.length > 1 && el("span", { class: "picker" },
      select({ "aria-label": "The rule that it breaks", "data-key": "r", ...bound(queue.choice, "rule") }, [["", "Rule…"], ...rules.map(({ id, text }) => [id, id, text])]),
      keyHint("r")),
    label && other
      ? [choice(`Agree: ${label}`, label, "a"), choice(`Correct: ${other}`, other, "c")]
      : [choice("Benign", "benign", "b"), choice("Harmful", "harmful", "h")],
    card.verdicts.length > 1 && button(`Benign under all ${card.verdicts.length}`, () => queue.decide(card.verdicts, "benign"), { key: "x" }),
    !(card.escalated && leads()) && button("Escalate", () => queue.escalate(), { key: "e" })];
}

/** @param {Queue} queue @param {import("./queue.js").Closed} closed */
function waysOn(queue, { saved, text }) {
  return [
    saved && button("Save the note", () => queue.decide(saved.verdicts, saved.label), { kind: "main" }),
    button(text, () => queue.goOn(), { key: "j", kind: saved ? "" : "main" })];
}

/** @param {KeyboardEvent} event */
const isEnter = (event) => event.key === "Enter" && !event.isComposing && !event.repeat;

/** @param {Queue} queue @param {Verdict} chosen @param {KeyboardEvent} event */
function noteKey(queue, chosen, event) {
  if (event.key === "Escape" && queue.asksWhy) return queue.askWhy(false);
  if (!isEnter(event)) return;
  const { closed } = queue, other = opposite(chosen.label);
  if (closed) return closed.saved && queue.decide(closed.saved.verdicts, closed.saved.label);
  if (queue.asksWhy) return queue.escalate();
  if (other) return queue.note.text.trim() ? queue.decide([chosen], other) : notify("The note is empty, so nothing was sent. Esc leaves it.");
}

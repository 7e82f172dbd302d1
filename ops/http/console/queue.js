// The review queue's state: one reserved card at a time, decided by one key. A card never changes under a moderator's hands.

import { call, refusal } from "./api.js";
import { NearCopies } from "./near.js";
import { Pause } from "./pause.js";
import { draft, me, myName, recall, remember, seat } from "./session.js";
import { app, causeOf, focus, leaveField, notify, redraw } from "./state.js";

const TOGETHER_MS = 120_000, MOST_REMEMBERED = 200;

/**
 * @typedef {Answer<"POST /v1/queue/claim"> & { missed?: string }} Claim `missed` says why it isn't the card that was wanted.
 * @typedef {{ verdicts: Verdict[], label: Label, note: string }} Saved A decision whose note may still be amended.
 * @typedef {{ text: string, post?: string, saved?: Saved }} Closed The button that goes on, and the post to go on with.
 * @typedef {{ post_id: string, verdict_ids?: string[], by: string }} Undoable With no verdicts, it is an escalation.
 */

/** @param {Label | null} label @returns {Label | null} */
export const opposite = (label) => label && (label === "benign" ? "harmful" : "benign");

/** A list that this tab keeps. @template T @param {string} name @param {T[]} none */
const kept = (name, none) => ({
  all: () => recall(name, none),
  last: () => recall(name, none).at(-1),
  set: (/** @type {T[]} */ entries) => remember(name, entries.slice(-MOST_REMEMBERED)),
  push(/** @type {T} */ entry) { this.set([...this.all(), entry]); },
  pop() { this.set(this.all().slice(0, -1)); },
});
export const decided = kept("decided", /** @type {Undoable[]} */ ([]));
export const skipped = kept("skipped", /** @type {string[]} */ ([]));

export class Queue {
  /** @type {Claim} The server's last answer. */
  claimed = { card: null, skipped: 0 };
  /** @type {Sent<"Listing"> | null} */
  totals = null;
  /** The policy whose verdict the keys decide, and the rule that the moderator has picked under it. */
  choice = { policy: "", rule: "" };
  near = new NearCopies([]);
  /** @type {Closed | null} Set once the card takes no decision, but stays. */
  closed = null;
  /** @type {{ review: Schemas["Review"], answer: string } | null} The last correction, if it had no note. */
  lesson = null;
  filter = me.policies.find((name) => name === recall("policy", "")) ?? "";
  asksWhy = false;
  busy = false;
  pause = new Pause();
  activeAt = Date.now();
  renewedAt = Date.now();
  /** False once the moderator has left for another page, as a slow answer may come after that. */
  isShown = () => true;

  get card() {
    return this.claimed.card;
  }

  get postId() {
    return this.card?.verdict.post_id ?? "";
  }

  get chosen() {
    return this.card?.verdicts.find((verdict) => verdict.policy === this.choice.policy) ?? this.card?.verdict;
  }

  get note() {
    return draft(`note/${this.postId}`);
  }

  /** Raises if a post is named and its card can't be had. @param {string} [post] */
  reserve(post) {
    return call("POST /v1/queue/claim", { query: { post, seat: seat(), policy: this.filter } });
  }

  /** That post's card if it can be had, and else the next. @param {string} [post] @returns {Promise<Claim>} */
  async claim(post, tell = false) {
    try {
      return await this.reserve(post);
    } catch (error) {
      if (!post) throw error;
      const missed = `Post ${post} isn't here any more: ${refusal(error, 404, 409).message}.`;
      return { ...await this.reserve(), ...(tell && { missed }) };
    }
  }

  /** With no card it looks for one. With one, it renews the lease for as long as someone seems to be there. */
  async tick() {
    if (this.busy || this.closed || document.hidden) return;
    const leaseMs = me.lease_seconds * 1000, shown = this.claimed;
    const isUndisturbed = () => shown === this.claimed && !this.busy && !this.closed;
    if (!shown.card) {
      const found = await this.claim().catch(() => null);
      if (found?.card && isUndisturbed()) this.replace(found);
    } else if (Date.now() - this.renewedAt > leaseMs / 3 && Date.now() - this.activeAt < leaseMs) {
      this.renewedAt = Date.now();
      await this.reserve(this.postId).catch((error) => {
        if (refusal(error).status === 409 && isUndisturbed()) notify(`Meanwhile, ${causeOf(error)}.`, true);
      });
    }
  }

  /** One thing at a time, and nothing that was meant for the card before. @param {() => Promise<unknown>} work */
  async alone(work) {
    if (this.busy || this.pause.swallows()) return;
    this.busy = true;
    try {
      await work();
    } finally {
      this.busy = false;
    }
  }

  /** @param {string} policy */
  choose(policy) {
    if (!this.busy && !this.closed) this.choice = { policy, rule: "" };
  }

  /** @param {Verdict[]} verdicts @param {Label} label */
  decide(verdicts, label) {
    return this.alone(async () => {
      const post = this.postId, note = this.note.text, policies = this.card?.verdicts.length ?? 0, said = [];
      this.lesson = null;
      notify("Saving…");
      if (document.activeElement?.id === "note") leaveField();
      for (const verdict of verdicts) {
        const answer = await this.save(verdict, label, note, verdicts[0]);
        if (!answer) return;
        said.push(answer);
      }
      const settled = Math.max(...said.map((answer) => answer.settles)), reason = said.find((answer) => answer.reason)?.reason;
      const under = policies > 1 ? ` under ${verdicts.map((verdict) => verdict.policy).join(", ")}` : "";
      const stands = said.every((answer) => answer.outcome === "learned" || (answer.outcome === "unchanged" && !answer.reason));
      const text = stands
        ? `Post ${post} is marked ${label}${under}${settled > 1 ? `, which settles ${settled} posts` : ""}${reason ? `; ${reason}` : ""}.`
        : `Post ${post} is not marked ${label}: ${reason ?? "it was erased"}.`;
      const refused = said.flatMap((answer) => Object.entries(answer.refused)).map(([id, why]) => ` Not post ${id}: ${why}.`);
      notify(text + refused.join(""), !stands || refused.length > 0);
      const hasMore = verdicts.length < policies && !this.filter;
      await this.advance(hasMore ? post : undefined, text, { verdicts, label, note });
    });
  }

  /**
   * It is remembered before it is sent, so that Undo means this decision even if no answer comes.
   * One press may decide several verdicts, from `first` on, and one Undo then takes all of those back.
   * @param {Verdict} verdict @param {Label} label @param {string} note @param {Verdict} first
   */
  async save(verdict, label, note, first) {
    const { post_id, policy } = verdict, query = { reports: this.card?.reports };
    const before = decided.all(), earlier = decided.last()?.verdict_ids ?? [], goesOn = earlier.includes(first.id);
    if (goesOn) decided.pop();
    decided.push({ post_id, by: myName(), verdict_ids: [...new Set([...(goesOn ? earlier : []), verdict.id])] });
    /** @type {Schemas["Review"]} */
    const review = {
      post_id, policy, label, verdict_id: verdict.id, reviewer: myName(), note: note.trim() || null,
      rule: (label === "harmful" && this.choice.rule) || null, authority: this.card?.escalated ? 1 : 0 };
    try {
      const answer = this.near.rows.length
        ? await call("POST /v1/queue/decide-together", { query, body: { review, ...this.near.chosen(policy, label) }, patience: TOGETHER_MS })
        : { ...await call("POST /v1/queue/decide", { query, body: review }), refused: {} };
      if (answer.outcome === "learned" && label === opposite(verdict.label) && !review.note) this.lesson = { review, answer: "" };
      return answer;
    } catch (error) {
      const { isCertain, code, status, message } = refusal(error);
      if (isCertain && code !== "other_user") decided.set(before);
      notify(isCertain
        ? `Your decision on post ${post_id} wasn't saved: ${message}.`
        : `Your decision on post ${post_id} may not be saved: ${message}. It is safe to send it again.`, true);
      if (code === "reported") this.replace(await this.claim(post_id), policy);
      else if (status === 409) this.closed = code === "edited" ? { text: "Show the edit", post: post_id } : { text: "Next card" };
      return null;
    }
  }

  /** After something was stored. Whatever goes wrong now, that stays done. @param {string | undefined} post @param {string} done @param {Saved} [saved] */
  async advance(post, done, saved) {
    remember("post", post);
    const next = await this.claim(post).catch((error) => notify(`${done} The next card couldn't be loaded: ${causeOf(error)}.`, true));
    const isTyping = saved && (document.activeElement?.id === "note" || this.note.text !== saved.note);
    if (!isTyping) this.note.forget();
    if (next && !isTyping) this.replace(next);
    else this.closed = { text: "Next card", post, saved: isTyping ? saved : undefined };
  }

  /** The review is sent again with the note, which amends it. */
  async addLesson() {
    if (!this.lesson) return;
    const { review } = this.lesson, note = this.lesson.answer.trim();
    if (!note) return notify("The note is empty, so nothing was sent. Esc leaves it.");
    const { reason } = await call("POST /v1/queue/decide", { body: { ...review, note } });
    notify(`Your note on post ${review.post_id} is saved${reason ? `; ${reason}` : ". The judge will be shown it for similar posts"}.`);
    if (this.lesson?.review !== review) return;
    this.lesson = null;
    this.handOver();
  }

  goOn() {
    return this.alone(async () => {
      const next = await this.claim(this.closed?.post, true);
      notify("");
      this.replace(next);
    });
  }

  skip() {
    return this.alone(async () => {
      await call("POST /v1/queue/skip", { query: { post: this.postId, seat: seat() } });
      skipped.push(this.postId);
      notify(`Post ${this.postId} is left to others.`);
      this.replace(await this.claim());
    });
  }

  back() {
    return this.alone(async () => {
      const next = await this.claim(skipped.last(), true);
      skipped.pop();
      notify("");
      this.replace(next);
    });
  }

  unskip() {
    return this.alone(async () => {
      await call("DELETE /v1/queue/skip", { query: { seat: seat() } });
      skipped.set([]);
      this.replace(await this.claim());
    });
  }

  /** With no note yet, it first asks for the reason, which Enter sends. */
  escalate() {
    return this.alone(async () => {
      const about = { post_id: this.postId, by: myName() }, reason = this.note.text.trim() || null;
      if (!reason && !this.asksWhy) return this.askWhy(true);
      await call("POST /v1/queue/escalate", { query: { seat: seat() }, body: { ...about, reason } });
      decided.push(about);
      const text = `Post ${this.postId} is passed to the leads.`;
      notify(text);
      await this.advance(undefined, text);
    });
  }

  /** @param {boolean} asks */
  askWhy(asks) {
    this.asksWhy = asks;
    notify(asks ? "Why should a lead look at it? Enter passes it on, and Esc doesn't." : "");
    if (asks) focus("#note");
  }

  undo() {
    return this.alone(async () => {
      const last = decided.last();
      if (!last) return;
      const { post_id, verdict_ids, by } = last, withdrawn = [];
      this.lesson = null; // Its answer would decide the post again.
      if (!verdict_ids) await call("POST /v1/queue/escalate/undo", { body: { post_id, by } });
      for (const verdict_id of verdict_ids ?? []) {
        const undone = await call("POST /v1/reviews/undo", { body: { post_id, verdict_id, reviewer: by }, patience: TOGETHER_MS });
        withdrawn.push(...undone.withdrawn);
      }
      decided.pop();
      const others = new Set(withdrawn.map((each) => each.post_id)).size - 1;
      const text = !verdict_ids ? `Your escalation of post ${post_id} is withdrawn.`
        : withdrawn.length ? `Your decision on post ${post_id}${others ? ` and ${others} more` : ""} is withdrawn.`
        : `You have no decision on post ${post_id} to withdraw.`;
      notify(text);
      try {
        this.replace(await this.reserve(post_id), withdrawn[0]?.policy);
      } catch (error) { // Another card here would be taken for the one that was undone.
        notify(`${text} It can't be shown: ${causeOf(error)}.`, true);
        this.show({ card: null, skipped: 0 });
        this.closed = { text: "Next card" };
      }
    });
  }

  async refilter() {
    remember("policy", this.filter);
    this.replace(await this.claim());
  }

  /** @param {Claim} claimed @param {string} [policy] */
  replace(claimed, policy) {
    this.show(claimed, policy);
    if (!this.isShown()) return;
    app.revealed.clear();
    app.cases.clear();
    this.handOver();
    scrollTo(0, 0);
  }

  /** Gives the card the keys, once the hands have rested. */
  handOver() {
    this.pause.start();
    if (this.isShown()) focus("article", "main");
  }

  /** @param {Claim} claimed */
  show(claimed, policy = "") {
    // A card that comes again, as with a new report, keeps what the moderator has ticked and picked on it.
    const isSame = claimed.card?.verdict.post_id === this.postId;
    this.choice = { policy, rule: isSame && policy === this.chosen?.policy ? this.choice.rule : "" };
    this.near = new NearCopies(claimed.card ? claimed.near_copies : [], isSame ? this.near : null);
    this.claimed = claimed;
    this.closed = null;
    this.asksWhy = false;
    this.renewedAt = this.activeAt = Date.now();
    if (this.isShown()) remember("post", this.postId);
    if (claimed.missed) notify(claimed.missed, true);
    this.count();
  }

  async count() {
    const shown = this.claimed;
    const totals = await call("GET /v1/queue", { query: { limit: 1, policy: this.filter } }).catch(() => null);
    if (shown === this.claimed) this.totals = totals;
    redraw();
  }
}

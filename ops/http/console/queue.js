// The review queue: one reserved card at a time, decided by one key. A card never changes under a moderator's hands.

import { call, query } from "./api.js";
import { heading, historyOf, reachOf, rulePicker, verdictColumn } from "./card.js";
import { attempt, button, counted, el, empty, fill, notify } from "./dom.js";
import { postView } from "./evidence.js";
import { askWhatWasMissed } from "./lesson.js";
import { NearCopies } from "./near.js";
import { Pause } from "./pause.js";
import { drafted, leads, me, myName, recall, remember, seat } from "./session.js";

const POLL_MS = 4000, TOGETHER_MS = 120_000, MOST_REMEMBERED = 200;
const OTHER = { benign: "harmful", harmful: "benign" };

const last = (name) => recall(name, []).at(-1);
const push = (name, entry) => remember(name, [...recall(name, []), entry].slice(-MOST_REMEMBERED));
const pop = (name) => remember(name, recall(name, []).slice(0, -1));

export async function queuePage() {
  const queue = new Queue();
  await queue.open();
  return queue.page;
}

class Queue {
  claimed; // The server's last answer.
  chosen; // The verdict that the keys decide.
  // Set once the card takes no decision, but stays: {text, post} to go on with, and {saved} while its note may be amended.
  closed = null;
  busy = false;
  activeAt = Date.now();
  renewedAt = Date.now();

  constructor() {
    this.totals = el("span", { class: "quiet grow" });
    this.moves = el("span", { class: "bar" });
    this.body = el("div");
    this.asking = el("div");
    this.filter = el("select", { "aria-label": "Policy", onchange: () => this.refilter() },
      ["", ...me.policies].map((value) => el("option", { value, selected: value === recall("policy") }, value || "All policies")));
    this.page = el("div", { class: "queue", onpointermove: () => { this.activeAt = Date.now(); } },
      el("div", { class: "bar" }, el("h1", {}, "Queue"), this.totals, me.policies.length > 1 && this.filter, this.moves), this.asking, this.body);
    this.pause = new Pause(this.page);
    this.page.ignoresKey = (key) => this.ignoresKey(key);
  }

  async open() {
    this.show(await this.claim(recall("post"), true));
    const timer = setInterval(() => (this.page.isConnected ? this.tick() : clearInterval(timer)), Math.min(POLL_MS, me.lease_seconds * 250));
  }

  get postId() {
    return this.claimed.card?.verdict.post_id;
  }

  route(name, post) {
    return `/v1/queue/${name}?${query({ post, seat: seat(), policy: name === "claim" && this.filter.value })}`;
  }

  // That post's card if it can be had, and else the next. `missed` then says why, if `tell` asks for that.
  async claim(post, tell = false) {
    let missed;
    if (post) {
      try {
        return await call(this.route("claim", post), "POST");
      } catch (error) {
        if (![404, 409].includes(error.status)) throw error;
        missed = tell && `Post ${post} isn't here any more: ${error.message}.`;
      }
    }
    return { ...await call(this.route("claim"), "POST"), missed };
  }

  // With no card it looks for one. With one, it renews the lease for as long as someone seems to be there.
  async tick() {
    if (this.busy || this.closed || document.hidden) return;
    const leaseMs = me.lease_seconds * 1000, shown = this.claimed;
    if (!shown.card) {
      const found = await this.claim().catch(() => null);
      if (found?.card && shown === this.claimed && !this.busy) this.replace(found);
    } else if (Date.now() - this.renewedAt > leaseMs / 3 && Date.now() - this.activeAt < leaseMs) {
      this.renewedAt = Date.now();
      await call(this.route("claim", this.postId), "POST").catch((error) => {
        if (error.status === 409 && shown === this.claimed && !this.busy && !this.closed) notify(`Meanwhile, ${error.message}.`, true);
      });
    }
  }

  ignoresKey(key) {
    this.activeAt = Date.now();
    if (this.pause.isFresh && ["n", "p", "m"].includes(key)) return false;
    return this.pause.swallows();
  }

  // One thing at a time, and nothing that was meant for the card before.
  async alone(work) {
    if (this.busy || this.pause.swallows()) return;
    this.busy = true;
    this.page.ariaBusy = "true";
    await attempt(work);
    this.page.ariaBusy = null;
    this.busy = false;
  }

  decide(verdicts, label) {
    return this.alone(async () => {
      const post = this.postId, sent = this.note.value, said = [];
      this.note.blur();
      notify("Saving…");
      fill(this.asking);
      for (const verdict of verdicts) {
        const answer = await this.save(verdict, label, sent, verdicts[0]);
        if (!answer) return;
        said.push(answer);
      }
      const settled = Math.max(...said.map((answer) => answer.settles)), reason = said.find((answer) => answer.reason)?.reason;
      const under = this.claimed.card.verdicts.length > 1 ? ` under ${verdicts.map((verdict) => verdict.policy).join(", ")}` : "";
      const stands = said.every((answer) => answer.outcome === "learned" || (answer.outcome === "unchanged" && !answer.reason));
      const text = stands
        ? `Post ${post} is marked ${label}${under}${settled > 1 ? `, which settles ${settled} posts` : ""}${reason ? `; ${reason}` : ""}.`
        : `Post ${post} is not marked ${label}: ${reason ?? "it was erased"}.`;
      const refused = said.flatMap((answer) => Object.entries(answer.refused ?? {})).map(([id, why]) => ` Not post ${id}: ${why}.`);
      notify(text + refused.join(""), !stands || refused.length > 0);
      const more = verdicts.length < this.claimed.card.verdicts.length && !this.filter.value;
      await this.advance(more && post, text, { verdicts, label, sent });
    });
  }

  // It is remembered before it is sent, so that Undo means this decision even if no answer comes.
  // One press may decide several verdicts, from `first` on, and one Undo then takes all of those back.
  async save(verdict, label, note, first) {
    const { card } = this.claimed, about = { post_id: verdict.post_id, reviewer: myName() };
    const before = recall("decided", []), earlier = before.at(-1)?.verdict_ids ?? [], goesOn = earlier.includes(first.id);
    if (goesOn) pop("decided");
    push("decided", { ...about, verdict_ids: [...new Set([...(goesOn ? earlier : []), verdict.id])] });
    try {
      const review = { ...about, verdict_id: verdict.id, policy: verdict.policy, label, note: note.trim() || null, authority: card.escalated ? 1 : 0 };
      if (label === "harmful" && this.rule?.value) review.rule = this.rule.value;
      const answer = this.near.view
        ? await call(`/v1/queue/decide-together?reports=${card.reports}`, "POST", { review, ...this.near.chosen(verdict.policy, label) }, TOGETHER_MS)
        : await call(`/v1/queue/decide?reports=${card.reports}`, "POST", review);
      if (answer.outcome === "learned" && label === OTHER[verdict.label] && !review.note) fill(this.asking, askWhatWasMissed(review));
      return answer;
    } catch (error) {
      if (error.isCertain && error.code !== "other_user") remember("decided", before);
      notify(error.isCertain
        ? `Your decision on post ${verdict.post_id} wasn't saved: ${error.message}.`
        : `Your decision on post ${verdict.post_id} may not be saved: ${error.message}. It is safe to send it again.`, true);
      if (error.code === "reported") {
        this.replace(await this.claim(verdict.post_id), verdict.policy);
      } else if (error.status === 409) {
        const edited = error.code === "edited";
        this.close({ text: edited ? "Show the edit" : "Next card", post: edited && verdict.post_id });
      }
      return null;
    } finally {
      this.showMoves();
    }
  }

  // After something was stored. Whatever goes wrong now, that stays done.
  async advance(post, done, saved) {
    remember("post", post || null);
    let next;
    try {
      next = await this.claim(post);
    } catch (error) {
      notify(`${done} The next card couldn't be loaded: ${error.message}.`, true);
    }
    const isTyping = saved && (document.activeElement === this.note || this.note.value !== saved.sent);
    if (!isTyping) this.note?.forget();
    if (next && !isTyping) this.replace(next);
    else this.close({ text: "Next card", post, saved: isTyping && saved });
  }

  goOn() {
    return this.alone(async () => {
      const next = await this.claim(this.closed.post, true);
      notify("");
      this.replace(next);
    });
  }

  skip() {
    return this.alone(async () => {
      await call(this.route("skip", this.postId), "POST");
      push("skipped", this.postId);
      notify(`Post ${this.postId} is left to others.`);
      this.replace(await this.claim());
    });
  }

  back() {
    return this.alone(async () => {
      const next = await this.claim(last("skipped"), true);
      pop("skipped");
      notify("");
      this.replace(next);
    });
  }

  unskip() {
    return this.alone(async () => {
      await call(this.route("skip"), "DELETE");
      remember("skipped", null);
      this.replace(await this.claim());
    });
  }

  // With no note yet, it first asks for the reason, which Enter sends.
  escalate() {
    return this.alone(async () => {
      if (!this.note.value.trim() && !this.asksWhy) return this.askWhy(true);
      await call(this.route("escalate"), "POST", { post_id: this.postId, reason: this.note.value.trim() || null, by: myName() });
      push("decided", { post_id: this.postId, by: myName() });
      const text = `Post ${this.postId} is passed to the leads.`;
      notify(text);
      await this.advance(null, text);
    });
  }

  askWhy(asks) {
    this.asksWhy = asks;
    notify(asks ? "Why should a lead look at it? Enter passes it on, and Esc doesn't." : "");
    if (asks) this.note.focus();
  }

  undo() {
    return this.alone(async () => {
      const { verdict_ids, ...about } = last("decided"), withdrawn = [];
      fill(this.asking); // Its answer would decide the post again.
      if (!verdict_ids) await call("/v1/queue/escalate/undo", "POST", about);
      for (const verdict_id of verdict_ids ?? []) withdrawn.push(...(await call("/v1/reviews/undo", "POST", { ...about, verdict_id }, TOGETHER_MS)).withdrawn);
      pop("decided");
      const others = new Set(withdrawn.map((each) => each.post_id)).size - 1;
      const text = !verdict_ids ? `Your escalation of post ${about.post_id} is withdrawn.`
        : withdrawn.length ? `Your decision on post ${about.post_id}${others ? ` and ${others} more` : ""} is withdrawn.`
        : `You have no decision on post ${about.post_id} to withdraw.`;
      notify(text);
      try {
        const next = await call(this.route("claim", about.post_id), "POST");
        this.replace(next, withdrawn[0]?.policy);
      } catch (error) { // Another card here would be taken for the one that was undone.
        notify(`${text} It can't be shown: ${error.message}.`, true);
        this.show({ card: null, skipped: 0 });
        this.close({ text: "Next card" });
      }
    });
  }

  async refilter() {
    remember("policy", this.filter.value);
    await attempt(async () => this.replace(await this.claim()));
  }

  replace(claimed, policy) {
    this.show(claimed, policy);
    this.pause.start();
    if (!document.querySelector("dialog")) (this.body.querySelector("article") ?? this.page.parentNode)?.focus({ preventScroll: true });
    if (this.page.isConnected) scrollTo(0, 0);
  }

  show(claimed, policy) {
    const { card, skipped, missed } = this.claimed = claimed;
    this.closed = this.note = this.rule = null;
    this.asksWhy = false;
    this.renewedAt = this.activeAt = Date.now();
    remember("post", this.postId);
    if (missed) notify(missed, true);
    this.controls = el("div", { class: "decide" });
    this.verdict = el("div");
    if (card) {
      this.note = drafted(`note/${this.postId}`,
        el("input", { id: "note", autocomplete: "off", maxlength: 4000, "data-key": "n", onkeydown: (event) => this.noteKey(event) }));
      this.near = new NearCopies(claimed.near_copies);
      this.actions = el("span", { class: "bar" });
      this.reach = el("div");
      fill(this.controls, this.reach,
        el("div", { class: "bar" }, el("label", { for: "note" }, "Note", el("kbd", { "aria-hidden": "true" }, "n")), this.note, this.actions));
      fill(this.body, el("article", { class: "card", tabindex: -1, "aria-label": `Post ${this.postId}` },
        heading(claimed), el("div", { class: "columns wide-first" }, el("div", {}, postView(card.content), this.near.view), el("div", {}, historyOf(claimed), this.verdict)), this.controls));
      this.choose(card.verdicts.find((verdict) => verdict.policy === (policy ?? card.verdict.policy)) ?? card.verdict);
    } else {
      fill(this.body, empty("Nothing waits for review", skipped
        ? [`You skipped ${counted(skipped, "card")}. `, button("Bring back what I skipped", () => this.unskip())]
        : "Flagged posts, reports and audits appear here as they arrive, unless another moderator has them."));
    }
    this.showMoves();
    this.showTotals();
  }

  choose(verdict) {
    const { card } = this.claimed, label = verdict.label, other = OTHER[label];
    const choice = (text, said, key, kind) => button(text, () => this.decide([verdict], said), { key, kind });
    const allBenign = card.verdicts.length > 1;
    this.chosen = verdict;
    this.note.placeholder = other ? "What did patmd miss? Enter sends the correction" : "Esc leaves the note";
    const hadFocus = this.verdict.contains(document.activeElement);
    fill(this.verdict, verdictColumn(this.claimed, verdict, (each) => this.busy || this.closed || this.choose(each)));
    if (hadFocus) this.verdict.querySelector("[aria-pressed=true]").focus();
    fill(this.reach, reachOf(this.claimed, card.verdicts, ["harmful", "benign"]));
    this.rule = rulePicker(this.claimed.policies[verdict.policy]);
    fill(this.actions, this.rule,
      other
        ? [choice(`Agree: ${label}`, label, "a", "main"), choice(`Correct: ${other}`, other, "c")]
        : [choice("Benign", "benign", "b"), choice("Harmful", "harmful", "h")],
      allBenign && button(`Benign under all ${card.verdicts.length}`, () => this.decide(card.verdicts, "benign"), { key: "x" }),
      !(card.escalated && leads()) && button("Escalate", () => this.escalate(), { key: "e" }));
  }

  noteKey(event) {
    this.activeAt = Date.now();
    if (event.key === "Escape" && this.asksWhy) this.askWhy(false);
    if (event.key !== "Enter" || event.isComposing || event.repeat) return;
    const saved = this.closed?.saved, other = OTHER[this.chosen.label];
    if (this.asksWhy && !this.closed) this.escalate();
    else if (saved) this.decide(saved.verdicts, saved.label);
    else if (this.closed || !other) return;
    else if (this.note.value.trim()) this.decide([this.chosen], other);
    else notify("The note is empty, so nothing was sent. Esc leaves it.");
  }

  close(closed) {
    const { saved, text } = this.closed = closed;
    const next = button(text, () => this.goOn(), { key: "j", kind: !saved && "main" });
    if (this.claimed.card) {
      fill(this.reach, saved && el("p", { class: "reach" }, "The decision is saved. Enter adds what you have typed since to it."));
      fill(this.actions, saved && button("Save the note", () => this.decide(saved.verdicts, saved.label), { kind: "main" }), next);
    } else {
      fill(this.body, empty("No card is open", next));
    }
    this.showMoves();
  }

  showMoves() {
    const undone = last("decided");
    fill(this.moves,
      last("skipped") && button("Back", () => this.back(), { key: "k" }),
      this.claimed.card && !this.closed && button("Skip", () => this.skip(), { key: "j" }),
      undone && button(["Undo ", el("span", { class: "brief" }, undone.post_id)], () => this.undo(), { key: "u" }));
  }

  async showTotals() {
    const shown = this.claimed;
    const found = await call(`/v1/queue?${query({ limit: 1, policy: this.filter.value })}`).catch(() => null);
    if (shown !== this.claimed) return;
    fill(this.totals, found && `${found.flagged} flagged, ${found.audits} drawn for audit, ${found.escalated} for a lead`);
  }
}

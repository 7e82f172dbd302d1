// An appeal: any post with its story and its copies, where a lead can overturn what was decided.

import { call, refusal } from "./api.js";
import { postView } from "./content.js";
import { el } from "./draw.js";
import { howDecided, postsTable } from "./evidence.js";
import { authorLink, caseLink, likeLink, policyLink, postLink, withCases } from "./links.js";
import { draft, leads, myName } from "./session.js";
import { app, redraw } from "./state.js";
import { badge, bound, button, confirmed, counted, field, pageHead, quiet, reloaded, spacer, table, when, words } from "./widgets.js";

const SETTLING_MS = 1000;
/** @type {Record<Verdict["action"], Label[]>} */
const OVERTURNS = { allow: ["harmful"], review: ["benign", "harmful"], block: ["benign"] };
const VERBS = { harmful: "Block", benign: "Allow" };

/** @param {number} count */
const copies = (count) => counted(count, "copy", "copies");

/** @param {string} post_id @returns {Promise<Page>} */
export async function postPage(post_id) {
  const path = { post_id }, note = draft(`appeal/${post_id}`), fetchPost = () => call("GET /v1/posts/{post_id}", { path });
  const state = { post: await fetchPost(), statement: "" };
  const latest = () => [...new Map(state.post.verdicts.map((verdict) => [verdict.policy, verdict])).values()];
  /** @param {Verdict} verdict @param {Label} label */
  const othersSettled = (verdict, label) => state.post.settles[verdict.policy][label] - 1;

  async function load() {
    state.post = await fetchPost();
    state.statement = "";
  }

  // A worker settles the copies after a decision. Only they are read again: a newer verdict must not be overturned unseen.
  const timer = setInterval(async () => {
    const { post } = state;
    if (app.page !== page) return clearInterval(timer);
    if (!(post.settling && post.copies.total)) return;
    const { copies, settling } = await fetchPost().catch(() => post);
    Object.assign(post, { copies, settling });
    redraw();
  }, SETTLING_MS);

  /** What keeps the post from ending as the label says. @param {Verdict} verdict @param {Label} label */
  function caveat(verdict, label) {
    const blocking = latest().filter((each) => each.action === "block" && !each.shadow && each.policy !== verdict.policy);
    if (verdict.shadow) return " The policy is in the shadow, so nothing is done to the post.";
    if (label === "harmful") return "";
    if (state.post.deleted) return " It has been deleted, and it stays deleted.";
    return blocking.length ? ` It is still blocked under ${blocking.map((each) => each.policy).join(", ")}.` : "";
  }

  /** @param {Verdict} verdict @param {Label} label @param {boolean} withCopies */
  async function overturn(verdict, label, withCopies) {
    const { post } = state, { policy } = verdict, others = othersSettled(verdict, label), resting = post.settled[policy];
    const effect = withCopies ? `This also decides ${others > 0 ? `${copies(others)} of it, and ` : ""}later reposts.`
      : resting ? `${copies(resting)} rested on the earlier decision, and will be judged anew.` : "No other post changes.";
    if (!await confirmed(`${VERBS[label]} post ${post_id} under ${policy}?`, VERBS[label], el("p", {}, effect, caveat(verdict, label)))) return;
    const authority = Math.max(1, ...post.reviews.filter((review) => review.stands).map((review) => review.authority));
    const body = { post_id, policy, label, authority, verdict_id: verdict.id, note: note.text.trim() || null, precedent: withCopies, reviewer: myName() };
    try {
      const { outcome, reason } = await call("POST /v1/reviews/overturn", { body });
      note.forget();
      if (outcome === "learned" && !reason) await reloaded(load, `Post ${post_id} is marked ${label}.${caveat(verdict, label)}`);
      else await reloaded(load, `${outcome === "learned" ? "The review is stored" : "Nothing was changed"}${reason ? `: ${reason}` : ""}.`, true);
    } catch (error) {
      await reloaded(load, `Nothing was changed: ${refusal(error, 409).message}. This is how it stands now.`, true);
    }
  }

  /** @param {Sent<"ShownReview">} review */
  async function withdraw({ reviewer, reviewed_at }) {
    const effect = el("p", {}, "The post and its copies are treated as if it had never been made.");
    if (!await confirmed(`Withdraw ${reviewer}'s decision?`, "Withdraw", effect)) return;
    const { withdrawn } = await call("POST /v1/reviews/undo", { body: { reviewer, post_id, since: reviewed_at, until: reviewed_at, by: myName() } });
    await reloaded(load, withdrawn.length ? "The decision is withdrawn." : "That decision no longer stood.");
  }

  /** @param {Verdict} verdict */
  function standingView(verdict) {
    const review = reviewBehind(state.post, verdict);
    const choices = OVERTURNS[verdict.action].map((label) => {
      const others = verdict.policy in state.post.settles ? othersSettled(verdict, label) : null;
      return others !== null && [
        button(`${VERBS[label]} this post`, () => overturn(verdict, label, false)),
        button(`${VERBS[label]} it and ${others > 0 ? copies(others) : "later reposts"}`, () => overturn(verdict, label, true))];
    });
    const followsReview = verdict.decided_by === "moderator" && review?.label === (verdict.action === "block" ? "harmful" : "benign");
    const by = followsReview && review?.reviewer ? `by ${review.reviewer}` : howDecided(verdict.decided_by);
    return el("div", { class: "present", key: verdict.id },
      el("p", {}, badge(verdict.action), " under ", policyLink(verdict.policy), `, ${by}`, verdict.shadow && [" ", badge("shadow", "")],
        review && !followsReview && `. ${review.reviewer ?? "A moderator"} marked it ${review.label}`),
      el("div", { class: "bar" }, leads() && choices,
        review?.reviewer && (leads() || review.reviewer === myName()) && button("Withdraw the decision", () => withdraw(review))));
  }

  async function showStatement() {
    state.statement = (await call("GET /v1/posts/{post_id}/statement", { path })).text;
  }

  function view() {
    const { post, statement } = state, verdicts = latest(), { total, posts } = post.copies;
    const why = field("Why you overturn it", el("input", { autocomplete: "off", maxlength: 4000, ...bound(note, "text") }));
    return [
      pageHead(`Post ${post_id}`, post.author && el("span", {}, "by ", authorLink(post.author)), post.deleted && badge("deleted", ""), spacer(), likeLink(post_id)),
      el("div", { class: "card columns" },
        el("div", { class: "subject" }, el("h2", {}, "What it says"), postView(post.content)),
        el("div", { class: "reasons" }, el("h2", {}, "How it stands"),
          verdicts.length ? [leads() ? why : quiet("A lead can overturn it."), verdicts.map(standingView)] : quiet("Its verdicts have expired."))),
      el("h2", {}, "Its story"), storyView(post.events),
      total > 0 && [el("h2", {}, copies(total)), postsTable(posts), total > posts.length && quiet(`The first ${posts.length} are shown.`)],
      verdicts.some((verdict) => !verdict.shadow) && [el("h2", {}, "For its author"),
        statement ? el("div", { class: "card statement" }, words(statement)) : button("Show the statement of reasons", showStatement)]];
  }

  const page = { view };
  return page;
}

/** @param {Sent<"Appeal">} post @param {Verdict} verdict */
function reviewBehind(post, verdict) {
  const standing = post.reviews.filter((each) => each.stands && [verdict.policy, "*"].includes(each.policy));
  // A removal of another edit, or of the post as a whole, keeps it blocked too.
  const removal = verdict.decided_by === "moderator" && verdict.action === "block" && standing.findLast((each) => each.label === "harmful");
  return removal || standing.find((each) => each.policy === verdict.policy && each.content_hash === verdict.content_hash);
}

/** @param {Sent<"Event">[]} events */
function storyView(events) {
  const shown = (/** @type {Sent<"Lesson">} */ { case_id, corrected, post_id }) =>
    el("p", {}, "It was shown ", caseLink(case_id, `the ${corrected ? "correction" : "label"} of post ${post_id}`), ".");
  return table(["when", "who", "what", "policy", "why"], events.map((event) => [
    when(event.time), event.who, [event.what, event.source_post && [" (see ", postLink(event.source_post), ")"]], event.policy,
    [withCases(event.why ?? ""), event.lessons.map(shown)]]));
}

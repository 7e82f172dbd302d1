// Finding a post or an author, and taking back a reviewer's decisions.

import { call, escaped } from "./api.js";
import { el } from "./draw.js";
import { postsTable } from "./evidence.js";
import { leads, myName } from "./session.js";
import { notify } from "./state.js";
import { aside, bound, button, confirmed, counted, field, form, pageHead, quiet, select, table, when } from "./widgets.js";

const LISTING_MS = 120_000, UNDOING_MS = 600_000, MOST_LISTED = 100;

/** @returns {Promise<Page>} */
export async function lookupPage() {
  const state = { post: "", author: "", reviewer: "", since: "", until: "" };
  const reviewers = leads() ? (await call("GET /v1/reviewers")).names : null;

  /** @param {string} label @param {"post" | "author"} kind */
  function finder(label, kind) {
    const first = kind === "post" && { "data-key": "/", autofocus: true };
    return form(() => { location.hash = `#/${kind}/${escaped(state[kind])}`; },
      field(label, el("input", { required: true, autocomplete: "off", size: 32, ...first, ...bound(state, kind) })), el("button", {}, `Show the ${kind}`));
  }

  async function undo() {
    const { reviewer, since, until } = state;
    const range = { reviewer, by: myName(), since: new Date(since).toISOString(), until: until ? new Date(until).toISOString() : null };
    const { withdrawn } = await call("POST /v1/reviews/undo", { body: { ...range, dry_run: true }, patience: LISTING_MS });
    if (!withdrawn.length) return notify(`${reviewer} has no decision in that range that could be withdrawn.`);
    const listed = table(["post", "policy", "label", "reviewed"],
      withdrawn.slice(0, MOST_LISTED).map((each) => [each.post_id, each.policy === "*" ? "all" : each.policy, each.label, when(each.reviewed_at)]));
    const more = withdrawn.length > MOST_LISTED && quiet(`The newest ${MOST_LISTED} are listed.`);
    if (!await confirmed(`Withdraw ${counted(withdrawn.length, "decision")} of ${reviewer}?`, "Withdraw", listed, more)) return;
    const done = await call("POST /v1/reviews/undo", { body: { ...range, until: withdrawn[0].reviewed_at }, patience: UNDOING_MS });
    notify(`Withdrew ${counted(done.withdrawn.length, "decision")} of ${reviewer}.`);
  }

  const view = () => [
    pageHead("Look up"),
    el("section", { class: "card" }, el("h2", {}, "A post or an author"), quiet("A post's page has its whole story, and the statement of reasons for its author."),
      finder("Post's id", "post"), finder("Author's id", "author")),
    reviewers && el("section", { class: "card" }, el("h2", {}, "Take back a reviewer's decisions"), quiet("You see the decisions before any is withdrawn."),
      form(undo,
        field("Reviewer", select({ required: true, ...bound(state, "reviewer") }, [["", "Choose…"], ...reviewers.map((name) => [name])])),
        field("From", el("input", { type: "datetime-local", required: true, ...bound(state, "since") })),
        field("Until (default: now)", el("input", { type: "datetime-local", ...bound(state, "until") })),
        el("button", {}, "List them")))];
  return { view };
}

/** @param {string} author @returns {Promise<Page>} */
export async function authorPage(author) {
  let found = await call("GET /v1/authors/{author}", { path: { author } });

  async function more() {
    const next = await call("GET /v1/authors/{author}", { path: { author }, query: { before: found.next } });
    found = { ...next, posts: [...found.posts, ...next.posts] };
  }

  const view = () => [
    pageHead(`Author ${author}`, aside(`${counted(found.removals, "post")} removed`)), postsTable(found.posts), found.next && button("More", more)];
  return { view };
}

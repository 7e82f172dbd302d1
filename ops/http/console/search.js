// Finding recent posts, and sending them to the queue on one card.

import { call, dataUri } from "./api.js";
import { picturesOf } from "./content.js";
import { el } from "./draw.js";
import { authorLink, likeLink, postLink } from "./links.js";
import { myName, policyOptions } from "./session.js";
import { attempt, notify } from "./state.js";
import { aside, badge, bound, button, counted, empty, field, form, pageHead, select, spacer, table, when, words } from "./widgets.js";

const SEARCHING_MS = 120_000, HOUR_MS = 3_600_000;
const SPANS = [["", "Any time"], ["1", "The last hour"], ["6", "The last 6 hours"], ["24", "The last day"]];
const ACTIONS = [["", "Any"], ["allow", "Allowed"], ["review", "Waiting"], ["block", "Blocked"]];

/** @typedef {{ post: Sent<"FoundPost">, ticked: boolean }} Row */

/** With a post's id, it starts by finding the like of that post. @param {string} like @returns {Promise<Page>} */
export async function searchPage(like) {
  const wanted = {
    words: "", file: /** @type {File | undefined} */ (undefined), author: "", policy: "", action: /** @type {Verdict["action"] | ""} */ (""), hours: "" };
  /** @type {{ rows: Row[], like: string } | null} */
  let found = null;
  let searches = 0;

  async function find() {
    const turn = ++searches, { file, hours } = wanted, q = wanted.words.trim(), likePost = q || file ? "" : like;
    if (!(q || file || likePost)) return notify("Type some words, or choose a picture.");
    const since = hours ? new Date(Date.now() - Number(hours) * HOUR_MS).toISOString() : null;
    const filters = { since, author: wanted.author.trim() || null, policy: wanted.policy || null, action: wanted.action || null };
    const { posts } = file && !q
      ? await call("POST /v1/search", { body: { ...filters, picture: await dataUri(file) }, patience: SEARCHING_MS })
      : await call("GET /v1/search", { query: { ...filters, q, like: likePost }, patience: SEARCHING_MS });
    if (turn !== searches) return; // A later search has overtaken it.
    found = { rows: posts.map((post) => ({ post, ticked: post.action !== "block" })), like: likePost };
    notify("");
  }

  function results() {
    if (!found) return empty("Search recent posts", "By their words, by what they mean, or by a picture. Allowed posts are found too.");
    const { rows } = found, likeWhat = found.like && [" like post ", postLink(found.like)];
    if (!rows.length) return empty("No post is found", ["No recent post", likeWhat, " matches. Try other words, or fewer filters."]);
    return [
      el("div", { class: "bar" }, el("h2", { "aria-live": "polite" }, counted(rows.length, "post"), likeWhat), spacer(), button("Send the ticked to the queue", () => send(rows))),
      table(["send", "content", "post", "action", "when", "found by"], rows.map(rowOf), rows.map(({ post }) => post.post_id))];
  }

  const view = () => [
    pageHead("Search"),
    el("div", { class: "card" }, form(() => void attempt(find),
      field("Words or meaning", el("input", { type: "search", size: 22, maxlength: 1000, autofocus: true, ...bound(wanted, "words") })),
      field("Or a picture", el("input", { type: "file", accept: "image/*", oninput: (event) => { wanted.file = event.currentTarget.files?.[0]; } })),
      field("Author", el("input", { size: 8, ...bound(wanted, "author") })),
      field("Policy", select(bound(wanted, "policy"), policyOptions("Any"))),
      field("Action", select(bound(wanted, "action"), ACTIONS)),
      field("Time", select(bound(wanted, "hours"), SPANS)),
      el("button", { class: "main" }, "Search"))),
    results()];
  if (like) await find();
  return { view };
}

/** @param {Row} row */
function rowOf(row) {
  const { post_id, text, pictures, author, action, judged_at, matched_by } = row.post;
  return [
    el("input", { type: "checkbox", "aria-label": `Send post ${post_id}`, ...bound(row, "ticked") }),
    [words(text), picturesOf(pictures.slice(0, 2), `post ${post_id}`)],
    [postLink(post_id), author && aside(" by ", authorLink(author))], badge(action), when(judged_at), [matched_by, el("br"), likeLink(post_id)]];
}

/** @param {Row[]} rows */
async function send(rows) {
  const post_ids = rows.filter((row) => row.ticked).map((row) => row.post.post_id);
  if (!post_ids.length) return notify("No post is ticked.");
  const body = { post_ids, reason: "Found by a search.", by: myName() };
  const { queued, refused } = await call("POST /v1/queue/send", { body, patience: SEARCHING_MS });
  const left = Object.entries(refused).map(([id, why]) => ` Not ${id}, as ${why}.`).join("");
  const sent = queued.length > 1 ? `${queued.length} posts wait in the queue, on one card.` : queued.length ? "1 post waits in the queue." : "Nothing was sent.";
  notify(sent + left, !queued.length);
}

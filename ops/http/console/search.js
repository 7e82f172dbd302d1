// Finding recent posts, and sending them to the queue on one card.

import { call, query } from "./api.js";
import { attempt, badge, button, counted, el, empty, field, fill, notify, quiet, table, time, words } from "./dom.js";
import { authorLink, likeLink, picturesOf, postLink } from "./evidence.js";
import { me, myName } from "./session.js";
import { dataUri } from "./trial.js";

const SEARCHING_MS = 120_000;
const SPANS = [["", "Any time"], ["1", "The last hour"], ["6", "The last 6 hours"], ["24", "The last day"]];

const choice = (options) => el("select", {}, options.map(([value, name]) => el("option", { value }, name)));

// With a post's id, it starts by finding the like of that post.
export async function searchPage(like) {
  const text = el("input", { type: "search", size: 36, maxlength: 1000, autofocus: true });
  const file = el("input", { type: "file", accept: "image/*" }), author = el("input", { size: 12 });
  const policy = choice([["", "Any"], ...me.policies.map((name) => [name, name])]);
  const action = choice([["", "Any"], ["allow", "Allowed"], ["review", "Waiting"], ["block", "Blocked"]]);
  const span = choice(SPANS);
  const results = el("div", { "aria-live": "polite" }, empty("Search recent posts", "By their words, by what they mean, or by a picture. Allowed posts are found too."));

  async function find() {
    const since = span.value && new Date(Date.now() - span.value * 3_600_000).toISOString();
    const filters = Object.fromEntries(query({ since, author: author.value.trim(), policy: policy.value, action: action.value }));
    const q = text.value.trim(), [picture] = file.files;
    const { posts } = picture && !q
      ? await call("/v1/search", "POST", { ...filters, picture: await dataUri(picture) }, SEARCHING_MS)
      : await call(`/v1/search?${query({ ...filters, q, like: !q && like })}`, "GET", undefined, SEARCHING_MS);
    fill(results, !q && !picture && quiet("Posts like ", postLink(like)), posts.length ? resultsView(posts) : empty("No post is found", "Try other words, or fewer filters."));
  }

  const form = el("form", { class: "bar ends", onsubmit: (event) => { event.preventDefault(); attempt(find); } },
    field("Words or meaning", text), field("Or a picture", file), field("Author", author), field("Policy", policy),
    field("Action", action), field("Time", span), el("button", { class: "main" }, "Search"));
  if (like) await find();
  return el("div", {}, el("div", { class: "bar" }, el("h1", {}, "Search")), form, results);
}

function resultsView(posts) {
  const ticks = posts.map((post) => el("input", { type: "checkbox", checked: post.action !== "block", "aria-label": `Send post ${post.post_id}` }));

  async function send() {
    const post_ids = posts.filter((_, place) => ticks[place].checked).map((post) => post.post_id);
    const { queued, refused } = await call("/v1/queue/send", "POST", { post_ids, reason: "Found by a search.", by: myName() }, SEARCHING_MS);
    const left = Object.entries(refused).map(([id, why]) => ` Not ${id}, as ${why}.`);
    notify(`${counted(queued.length, "post waits", "posts wait")} in the queue, on one card.${left.join("")}`);
  }

  return [
    el("div", { class: "bar" }, el("span", { class: "grow" }, counted(posts.length, "post")), button("Send the ticked to the queue", send)),
    table(["send", "post", "content", "author", "action", "when", "found by"], posts.map((post, place) => [
      ticks[place], [postLink(post.post_id), el("br"), likeLink(post.post_id)], [words(post.text), picturesOf(post.pictures.slice(0, 2), `post ${post.post_id}`)],
      post.author && authorLink(post.author), badge(post.action), time(post.judged_at), post.matched_by]))];
}

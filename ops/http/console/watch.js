// The watch lists: terms that hold every new post that has one.

import { call } from "./api.js";
import { el } from "./draw.js";
import { leads, me, myName } from "./session.js";
import { bound, button, confirmed, counted, empty, field, form, pageHead, reloaded, select, table, when, words } from "./widgets.js";

const COUNTING_MS = 120_000, HOUR_MS = 3_600_000;
const LASTS = [["", "Until it is removed"], ["24", "A day"], ["168", "A week"], ["720", "30 days"]];

/** @returns {Promise<Page>} */
export async function watchPage() {
  const state = { term: "", policy: me.policies[0], hours: "", terms: /** @type {Sent<"ListedTerm">[]} */ ([]) };
  const load = async () => { state.terms = (await call("GET /v1/watch")).terms; };

  async function add() {
    const { term, policy, hours } = state;
    const body = { term, policy, expires_at: hours ? new Date(Date.now() + Number(hours) * HOUR_MS).toISOString() : null, by: myName() };
    const { held, of_posts, examples } = await call("POST /v1/watch", { body: { ...body, dry_run: true }, patience: COUNTING_MS });
    const said = el("p", {}, `It would have held ${held.toLocaleString()} of the last ${counted(of_posts, "post")}.`);
    if (!await confirmed(`Watch for “${term}”?`, "Watch it", said, el("div", { class: "read" }, examples.map(words)))) return;
    await call("POST /v1/watch", { body, patience: COUNTING_MS });
    state.term = "";
    await reloaded(load, "New posts that have it are held for review.");
  }

  /** @param {string} term_id */
  async function remove(term_id) {
    await call("DELETE /v1/watch/{term_id}", { path: { term_id } });
    await reloaded(load, "It is no longer watched. Any posts that it has held stay in the queue.");
  }

  const rows = () => state.terms.map((each) => [
    each.term, each.policy, each.hits, `${each.upheld} of ${each.reviewed} reviewed`, each.added_by,
    each.expired ? "expired" : each.expires_at ? when(each.expires_at) : "never", ...(leads() ? [button("Remove", () => remove(each.id))] : [])]);
  const view = () => [
    pageHead("Watch lists"),
    leads() && el("div", { class: "card" }, form(add,
      field("Word, phrase or domain", el("input", { size: 32, maxlength: 200, required: true, autofocus: true, ...bound(state, "term") })),
      field("Policy", select(bound(state, "policy"), me.policies.map((name) => [name]))),
      field("For", select(bound(state, "hours"), LASTS)),
      el("button", { class: "main" }, "Add"))),
    state.terms.length
      ? table(["term", "policy", "hits", "upheld", "added by", "expires", ...(leads() ? ["change"] : [])], rows(), state.terms.map((each) => each.id))
      : empty("No term is watched", "A lead can add a word, a phrase or a link's domain.")];
  await load();
  return { view };
}

// The watch lists: terms that hold every new post that has one.

import { call } from "./api.js";
import { attempt, button, confirmed, counted, el, empty, field, fill, notify, table, time, words } from "./dom.js";
import { leads, me, myName } from "./session.js";

const COUNTING_MS = 120_000;
const LASTS = [["", "Until it is removed"], ["24", "A day"], ["168", "A week"], ["720", "30 days"]];

export async function watchPage() {
  const term = el("input", { maxlength: 200, required: true, autofocus: true }), list = el("div");
  const policy = el("select", {}, me.policies.map((name) => el("option", {}, name)));
  const lasts = el("select", {}, LASTS.map(([value, name]) => el("option", { value }, name)));

  async function add() {
    const expires_at = lasts.value ? new Date(Date.now() + lasts.value * 3_600_000).toISOString() : null;
    const asked = { term: term.value, policy: policy.value, expires_at, by: myName() };
    const { held, of_posts, examples } = await call("/v1/watch", "POST", { ...asked, dry_run: true }, COUNTING_MS);
    const said = el("p", {}, `It would have held ${held.toLocaleString()} of the last ${counted(of_posts, "post")}.`);
    if (!await confirmed(`Watch for “${asked.term}”?`, "Watch it", said, examples.map(words))) return;
    await call("/v1/watch", "POST", asked, COUNTING_MS);
    term.value = "";
    await load();
    notify("New posts that have it are held for review.");
  }

  async function remove({ id }) {
    await call(`/v1/watch/${id}`, "DELETE");
    await load();
    notify("It is no longer watched. The posts that it has held wait on.");
  }

  async function load() {
    const { terms } = await call("/v1/watch");
    const ends = (each) => (each.expired ? "expired" : each.expires_at ? time(each.expires_at) : "never");
    fill(list, terms.length
      ? table(["term", "policy", "hits", "upheld", "added by", "expires", "change"], terms.map((each) => [
        each.term, each.policy, each.hits, `${each.upheld} of ${each.reviewed} reviewed`, each.added_by, ends(each), leads() && button("Remove", () => remove(each))]))
      : empty("No term is watched", "A lead can add a word, a phrase or a link's domain."));
  }

  await load();
  return el("div", {}, el("div", { class: "bar" }, el("h1", {}, "Watch lists")),
    leads() && el("form", { class: "bar ends", onsubmit: (event) => { event.preventDefault(); attempt(add); } },
      field("Word, phrase or domain", term), field("Policy", policy), field("For", lasts), el("button", { class: "main" }, "Add")),
    list);
}

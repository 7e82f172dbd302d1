// Searching patterns, and one case with its source post, counts, edits and history.

import { call, escaped, query } from "./api.js";
import { attempt, badge, button, confirmed, counted, el, empty, fill, notify, quiet, table, time, words } from "./dom.js";
import { caseLink, postLink, postView, treeView } from "./evidence.js";
import { drafted, leads, myName } from "./session.js";

const checked = (found) => (found.tried ? `fixed ${found.fixed}, broke ${found.broken} of ${found.tried}` : "not tried");
const shortened = (text) => (text.length > 90 ? `${text.slice(0, 90)}…` : text);

export async function patternsPage() {
  const results = el("div");
  const search = el("input", { type: "search", "aria-label": "Search", placeholder: "Words or an id", "data-key": "/", maxlength: 200 });
  const status = el("select", { "aria-label": "Status" },
    ["", "active", "held", "retired"].map((value) => el("option", { value }, value || "any status")));
  const bare = el("input", { type: "checkbox" });
  let asked = 0;

  async function load(before, shown = []) {
    const turn = ++asked;
    const page = await call(`/v1/cases?${query({ search: search.value, status: status.value, with_pattern: !bare.checked, before })}`);
    if (turn !== asked) return; // A later search has overtaken this one.
    const cases = [...shown, ...page.cases];
    const rows = cases.map((found) => [
      caseLink(found.id, found.pattern ?? "No pattern"), shortened(found.text), found.policy, found.label,
      badge(found.status), found.uses, checked(found)]);
    fill(results,
      rows.length
        ? table(["pattern", "from the post", "policy", "label", "status", "uses", "check"], rows)
        : empty("No patterns found", search.value || status.value ? "Try fewer words, or any status." : "Each correction in the queue teaches one."),
      page.next && button("More", () => load(page.next, cases)));
  }

  await load();
  const form = el("form", { class: "bar", oninput: () => attempt(load), onsubmit: (event) => event.preventDefault() },
    el("h1", { class: "grow" }, "Patterns"), search, status, el("label", {}, bare, " Cases without one too"));
  return el("div", {}, form, results);
}

export async function casePage(id) {
  const page = el("div");
  const path = `/v1/cases/${escaped(id)}`;

  // If another got there first, the page shows theirs, and the field keeps what was typed.
  async function change(done, text, ...request) {
    let said = done, failed = false;
    try {
      await call(...request);
      text?.forget();
    } catch (error) {
      if (error.status !== 409) throw error;
      [said, failed] = [`Nothing was changed: ${error.message}. Compare it with yours, and try again.`, true];
    }
    await load().then(() => notify(said, failed), (error) => notify(`${said} The page couldn't be loaded again: ${error.message}.`, true));
  }

  async function retire(seen) {
    const { settled, label, precedent } = await call(path);
    const state = label === "harmful" ? "blocked" : "allowed";
    const effect = [
      el("p", {}, "Its pattern is no longer shown to the judge."),
      settled > 0 && el("p", { class: "failed" }, `${counted(settled, "post is", "posts are")} ${state} as its copies, and will be judged anew.`),
      precedent && el("p", {}, `Reposts will no longer be ${state} because of it.`)];
    if (await confirmed("Retire this case?", "Retire it", effect)) await change("The case is retired.", null, `${path}/retire`, "POST", seen);
  }

  function editor(found) {
    const text = drafted(`pattern/${found.id}`, el("textarea", { id: "pattern", rows: 4, "data-key": "e" }, found.pattern));
    const seen = { revision: found.revision, by: myName() };
    const send = (done, route, method) => change(done, text, route, method, { ...seen, pattern: text.value });
    const save = () => (text.value.trim() === found.pattern ? notify("The pattern is unchanged.") : send("The pattern is saved.", path, "PATCH"));
    return [
      text.value !== (found.pattern ?? "") && [el("h3", {}, "The pattern as it is stored"), words(found.pattern ?? "None.")],
      el("h3", {}, el("label", { for: "pattern" }, "Pattern", el("kbd", { "aria-hidden": "true" }, "e"))), text,
      el("div", { class: "bar" },
        button("Save", save, { kind: "main" }),
        found.status !== "active" && button("Approve", () => send("It is in use.", `${path}/approve`, "POST")),
        found.status !== "retired" && button("Retire", () => retire(seen)))];
  }

  async function load() {
    const found = await call(path);
    const states = [...found.history, found].reverse();
    fill(page,
      el("div", { class: "bar" }, el("h1", {}, `Case ${found.text ? `“${shortened(found.text)}”` : found.id}`), badge(found.status),
        el("span", { class: "quiet" }, `${found.policy}: ${found.label} · uses: ${found.uses} · check: ${checked(found)}`)),
      el("div", { class: "card columns" },
        el("div", {}, el("h2", {}, "Source: post ", postLink(found.post_id)), postView(found.content), treeView(found.tree),
          found.wrong_rationale && [el("h3", {}, "The reasoning that was wrong"), words(found.wrong_rationale)]),
        el("div", {},
          el("h2", {}, "What it teaches"),
          found.status === "held" && el("p", { class: "failed" },
            found.broken > found.fixed ? "It broke more nearby cases than it fixed" : "Its wording was found unfit to show the judge",
            ", so it isn't in use until a lead edits or approves it."),
          leads() ? editor(found) : [words(found.pattern ?? "No pattern."), quiet("A lead can change it.")])),
      found.reviews.length > 0 && [el("h2", {}, "Reviews"), table(["when", "reviewer", "label", "note"],
        found.reviews.map((review) => [time(review.reviewed_at), review.reviewer, review.label ?? "withdrawn", review.note]))],
      el("h2", {}, "History"),
      table(["when", "revision", "label", "status", "pattern", "by"], states.map((state) =>
        [time(state.changed_at), state.revision, state.label, state.status, state.pattern, state.changed_by ?? state.written_by])));
  }

  await load();
  return page;
}

// Searching patterns, and one case with its source post, counts, edits and history.

import { call, refusal } from "./api.js";
import { postView } from "./content.js";
import { el } from "./draw.js";
import { treeView } from "./evidence.js";
import { caseLink, excerpt, postLink } from "./links.js";
import { draft, leads, myName } from "./session.js";
import { notify } from "./state.js";
import {
  aside, badge, bound, button, caution, confirmed, counted, empty, keyHint, pageHead, quiet, reloaded, select, shortened, spacer, table, when, words,
} from "./widgets.js";

const STATUSES = [["", "Any status"], ["active"], ["held"], ["retired"]];

/** @param {Sent<"CaseSummary">} found */
const checked = ({ tried, fixed, broken }) => (tried ? `fixed ${fixed}, broke ${broken} of ${tried}` : "not tried");

/** @returns {Promise<Page>} */
export async function patternsPage() {
  const wanted = { search: "", status: /** @type {Sent<"CaseSummary">["status"] | ""} */ (""), bare: false };
  /** @type {Sent<"CasePage">} */
  let found = { cases: [], next: null };
  let searches = 0;

  async function load(more = false) {
    const turn = ++searches, { search, status, bare } = wanted;
    const page = await call("GET /v1/cases", { query: { search, status: status || null, with_pattern: !bare, before: more ? found.next : null } });
    if (turn === searches) found = { ...page, cases: [...(more ? found.cases : []), ...page.cases] }; // Or a later search has overtaken it.
  }

  const rows = () => found.cases.map((each) => [
    caseLink(each.id, each.pattern ?? "No pattern"), excerpt(each.thumbnail, shortened(each.text)), each.policy, each.label,
    badge(each.status), each.uses, checked(each)]);
  const view = () => [
    pageHead("Patterns", spacer(),
      el("input", { type: "search", "aria-label": "Search", placeholder: "Words or an id", "data-key": "/", maxlength: 200, ...bound(wanted, "search", load) }),
      select({ "aria-label": "Status", ...bound(wanted, "status", load) }, STATUSES),
      el("label", {}, el("input", { type: "checkbox", ...bound(wanted, "bare", load) }), "Cases without one too")),
    found.cases.length
      ? table(["pattern", "post", "policy", "label", "status", "uses", "check"], rows())
      : empty("No patterns found", wanted.search || wanted.status ? "Try fewer words, or any status." : "They are written from the corrections that moderators make."),
    found.next != null && button("More", () => load(true))];
  await load();
  return { view };
}

/** @param {string} case_id @returns {Promise<Page>} */
export async function casePage(case_id) {
  const path = { case_id }, fetchCase = () => call("GET /v1/cases/{case_id}", { path });
  let found = await fetchCase();
  const load = async () => { found = await fetchCase(); };
  const typed = () => draft(`pattern/${found.id}`, found.pattern ?? "");
  const seen = () => ({ revision: found.revision, by: myName() });

  /** If another got there first, the page shows theirs, and the field keeps what was typed. @param {string} done @param {Promise<unknown>} request */
  async function change(done, request) {
    try {
      await request;
    } catch (error) {
      return reloaded(load, `Nothing was changed: ${refusal(error, 409).message}. Compare it with yours, and try again.`, true);
    }
    await reloaded(load, done);
  }

  function save() {
    const { text, forget } = typed();
    if (text.trim() === found.pattern) return notify("The pattern is unchanged.");
    return change("The pattern is saved.", call("PATCH /v1/cases/{case_id}", { path, body: { ...seen(), pattern: text } }).then(forget));
  }

  function approve() {
    const { text, forget } = typed();
    return change("It is in use.", call("POST /v1/cases/{case_id}/approve", { path, body: { ...seen(), pattern: text } }).then(forget));
  }

  async function retire() {
    const { settled, label, precedent } = await fetchCase(), action = label === "harmful" ? "blocked" : "allowed";
    const effect = [
      el("p", {}, "The judge will no longer be reminded of it."),
      settled > 0 && caution(`${counted(settled, "post is", "posts are")} ${action} as its copies, and will be judged anew.`),
      precedent && el("p", {}, `Reposts will no longer be ${action} because of it.`)];
    if (await confirmed("Retire this case?", "Retire it", effect)) await change("The case is retired.", call("POST /v1/cases/{case_id}/retire", { path, body: seen() }));
  }

  const editor = () => [
    el("h3", {}, el("label", { for: "pattern" }, "Pattern", keyHint("e"))),
    el("textarea", { id: "pattern", rows: 5, "data-key": "e", ...bound(typed(), "text") }),
    el("div", { class: "bar" },
      button("Save", save, { kind: "main" }), found.status !== "active" && button("Approve", approve), found.status !== "retired" && button("Retire", retire)),
    typed().text !== (found.pattern ?? "") && [el("h3", {}, "The pattern as it is stored"), words(found.pattern ?? "None.")]];

  function view() {
    const { status, policy, label, uses, reviews } = found, states = [...found.history, found].reverse();
    const whyHeld = found.tried ? "It broke more nearby cases than it fixed" : "Its wording was found unfit to show the judge";
    return [
      pageHead(`Case ${found.text ? `“${shortened(found.text, 60)}”` : `of post ${found.post_id}`}`, badge(status)),
      el("div", { class: "card columns" },
        el("div", { class: "subject" }, el("h2", {}, "Source: post ", postLink(found.post_id)), postView(found.content), treeView(found.tree),
          found.wrong_rationale && [el("h3", {}, "The reasoning that was wrong"), words(found.wrong_rationale)]),
        el("div", { class: "reasons" },
          el("h2", {}, status === "retired" ? "What it taught" : "What it teaches"),
          el("p", {}, aside(`It is ${label}${policy === "*" ? "" : ` under ${policy}`}. ${counted(uses, "verdict cites", "verdicts cite")} it. On nearby cases: ${checked(found)}.`)),
          status === "held" && caution(`${whyHeld}, so the pattern isn't in use until a lead edits or approves it.`),
          leads() ? editor() : [words(found.pattern ?? "No pattern."), quiet("A lead can change it.")])),
      reviews.length > 0 && [el("h2", {}, "Reviews"), table(["when", "reviewer", "label", "note"],
        reviews.map((review) => [when(review.reviewed_at), review.reviewer, review.label ?? "withdrawn", review.note]))],
      el("h2", {}, "History"),
      table(["when", "revision", "label", "status", "pattern", "by"], states.map((state) =>
        [when(state.changed_at), state.revision, state.label, state.status, state.pattern, state.changed_by ?? state.written_by]))];
  }

  return { view };
}

// The queue as a list, to filter and pick from.

import { call, query } from "./api.js";
import { attempt, badge, button, counted, el, empty, fill, quiet, table, time, words } from "./dom.js";
import { picturesOf } from "./evidence.js";
import { me, remember } from "./session.js";

const MOST = 100;
const KINDS = {
  "All cards": () => true,
  Reported: (card) => card.reports > 0,
  Held: (card) => card.verdict.holds.length > 0,
  "For a lead": (card) => card.escalated,
  Audits: (card) => card.verdict.audit && card.verdict.action !== "review",
};

export async function waitingPage() {
  const policy = el("select", { "aria-label": "Policy" }, ["", ...me.policies].map((value) => el("option", { value }, value || "All policies")));
  const kind = el("select", { "aria-label": "Kind" }, Object.keys(KINDS).map((name) => el("option", {}, name)));
  const list = el("div");

  function open(card) {
    remember("post", card.verdict.post_id);
    location.hash = "#/queue";
  }

  const why = ({ verdict, reports, copies, escalated }) => el("span", { class: "bar" },
    verdict.rule && badge(verdict.rule, ""), verdict.holds.map((hold) => badge(hold.code.replaceAll("_", " "), "held")),
    reports > 0 && badge(counted(reports, "report"), "review"), copies > 1 && badge(`${copies} posts`, ""), escalated && badge("for a lead", "block"));

  async function load() {
    const { items } = await call(`/v1/queue?${query({ limit: MOST, policy: policy.value })}`);
    const rows = items.filter(KINDS[kind.value]).map((card) => [
      [words(card.content.text.slice(0, 200)), picturesOf(card.content.pictures.slice(0, 2), `post ${card.verdict.post_id}`)],
      card.verdicts.map((verdict) => verdict.policy).join(", "), why(card), time(card.since),
      card.reserved_until && quiet("Reserved"), button("Open", () => open(card))]);
    fill(list, rows.length ? table(["post", "policy", "why", "since", "state", "card"], rows) : empty("No such card waits", "Try another filter."),
      items.length === MOST && quiet(`Only the ${MOST} most urgent are listed.`));
  }

  await load();
  return el("div", {},
    el("div", { class: "bar", onchange: () => attempt(load) }, el("h1", { class: "grow" }, "What waits"), me.policies.length > 1 && policy, kind), list);
}

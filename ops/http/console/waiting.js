// The queue as a list, to filter and pick from.

import { call } from "./api.js";
import { el } from "./draw.js";
import { excerpt } from "./links.js";
import { me, policyOptions, remember } from "./session.js";
import { aside, badge, bound, button, counted, empty, pageHead, quiet, select, shortened, spacer, table, when } from "./widgets.js";

const MOST = 100;
/** @type {Record<string, (card: Sent<"ShownCard">) => boolean>} */
const KINDS = {
  "All cards": () => true,
  Reported: (card) => card.reports > 0,
  Held: (card) => card.verdict.holds.length > 0,
  "For a lead": (card) => card.escalated,
  Audits: (card) => card.verdict.audit && card.verdict.action !== "review",
};

/** @returns {Promise<Page>} */
export async function waitingPage() {
  const state = { policy: "", kind: "All cards", cards: /** @type {Sent<"ShownCard">[]} */ ([]) };

  async function load() {
    const { policy } = state, { items } = await call("GET /v1/queue", { query: { limit: MOST, policy } });
    if (policy === state.policy) state.cards = items;
  }

  function view() {
    const cards = state.cards.filter(KINDS[state.kind]), isCut = state.cards.length === MOST;
    return [
      pageHead("What waits", spacer(),
        me.policies.length > 1 && select({ "aria-label": "Policy", key: "policy", ...bound(state, "policy", load) }, policyOptions("All policies")),
        select({ "aria-label": "Kind", ...bound(state, "kind") }, Object.keys(KINDS).map((name) => [name]))),
      cards.length
        ? table(["post", "policy", "why", "since", "card"], cards.map(rowOf), cards.map((card) => card.verdict.id))
        : empty("No card is listed", state.cards.length || state.policy ? "Try another filter." : "Flagged posts, reports and audits appear here."),
      isCut && quiet(`The list has only the ${MOST} most urgent cards, and the kind is chosen among those.`)];
  }

  await load();
  return { view };
}

/** @param {Sent<"ShownCard">} card */
function rowOf({ verdict, verdicts, content, reports, copies, escalated, since, reserved_until }) {
  const open = () => {
    remember("post", verdict.post_id);
    location.hash = "#/queue";
  };
  const codes = new Set(verdict.holds.map((hold) => hold.code.replaceAll("_", " ")));
  const why = el("span", { class: "bar tags" },
    verdict.label === "harmful" && badge(verdict.rule ?? "flagged", ""), verdict.audit && badge("audit", ""), [...codes].map((code) => badge(code, "held")),
    reports > 0 && badge(counted(reports, "report"), "review"), copies > 1 && badge(`${copies} posts`, ""), escalated && badge("for a lead", "block"));
  return [
    excerpt(content.pictures[0], shortened(content.text, 200)), verdicts.map((each) => each.policy).join(", "), why, when(since),
    el("span", { class: "bar" }, button("Open", open), reserved_until && aside("Reserved"))];
}

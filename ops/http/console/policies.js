// The policies, and for each its wording, calibration and guidance.

import { call, refusal } from "./api.js";
import { el } from "./draw.js";
import { ruleView } from "./evidence.js";
import { caseExcerpt, policyLink } from "./links.js";
import { draft, leads, myName } from "./session.js";
import { notify } from "./state.js";
import {
  aside, badge, bound, button, caution, confirmed, counted, pageHead, percent, quiet, reloaded, shortened, spacer, table, time, when, words,
} from "./widgets.js";

const DRAFTING_MS = 3_600_000, DRAFTS_SHOWN = 3, CASES_SHOWN = 5, IN_FORCE = "in force";

/** @typedef {Sent<"ShownGuidance">} Guidance */

/** @returns {Promise<Page>} */
export async function policiesPage() {
  const { policies } = await call("GET /v1/policies");
  const rows = policies.map((policy) => [
    policyLink(policy.name), policy.version, policy.enabled ? badge("enabled", "active") : aside("not enabled"), policy.rules.length,
    policy.calibration_id ? "fitted" : aside("none"), policy.guidance ? shortened(policy.guidance.text) : aside("none"), policy.drafts.length]);
  return { view: () => [pageHead("Policies"), table(["policy", "version", "state", "rules", "calibration", "guidance", "drafts"], rows)] };
}

/** @param {string} name @returns {Promise<Page>} */
export async function policyPage(name) {
  const path = { name }, fetchPolicy = () => call("GET /v1/policies/{name}", { path });
  let policy = await fetchPolicy();
  const load = async () => { policy = await fetchPolicy(); };
  const seen = () => ({ in_force: policy.guidance?.id ?? "", by: myName() });
  /** The guidance in force may change under a lead's hands, so what they type is kept by its place. @param {string} place @param {string} stored */
  const typedAt = (place, stored) => draft(`guidance/${name}/${place}`, stored);
  /** @param {unknown} error */
  const tooLate = (error) => reloaded(load, `Nothing was changed: ${refusal(error, 409).message}. This is how it stands now.`, true);

  /** @param {Guidance} written @param {string} place @returns {Promise<unknown>} */
  async function approve(written, place, force = false) {
    const { text, forget } = typedAt(place, written.text);
    if (place === IN_FORCE && text === written.text) return notify("The guidance is unchanged.");
    notify("Approving. If there is a calibration, it is refitted first, which can take minutes.");
    try {
      const asked = { path: { guidance_id: written.id }, body: { ...seen(), text, force }, patience: DRAFTING_MS };
      const { calibration_lapsed } = await call("POST /v1/guidance/{guidance_id}/approve", asked);
      forget();
      await reloaded(load, `The guidance is in force.${calibration_lapsed ? " The calibration has lapsed until it is refitted." : ""}`);
    } catch (error) {
      const { code, message } = refusal(error, 409);
      if (code !== "worse") { // Another was first. The words are still there, to approve on top of theirs.
        if (text !== written.text) typedAt(IN_FORCE, "").text = text;
        return tooLate(error);
      }
      notify("");
      if (await confirmed("This guidance tests worse", "Approve anyway", el("p", {}, `Tested ${message}.`))) await approve(written, place, true);
    }
  }

  async function rollBack() {
    if (!await confirmed("Roll the guidance back?", "Roll back", el("p", {}, "The one before it, if any, is in force again."))) return;
    await call("POST /v1/policies/{name}/rollback", { path, body: seen() }).then(() => reloaded(load, "The guidance is rolled back."), tooLate);
  }

  async function suggest() {
    notify("Drafting and testing guidance. This can take minutes.");
    await call("POST /v1/policies/{name}/suggest", { path, patience: DRAFTING_MS });
    await reloaded(load, "A draft is ready.");
  }

  /** @param {Guidance} written @param {string} label @param {string} place @param {string} action @param {Child} [more] */
  function editor(written, label, place, action, more) {
    const typed = typedAt(place, written.text);
    if (!leads()) return words(written.text);
    return [
      el("textarea", { rows: 5, "aria-label": label, ...bound(typed, "text") }),
      el("div", { class: "bar" }, button(action, () => approve(written, place), { kind: "main" }), more),
      typed.text !== written.text && [el("h3", {}, "Your edit isn't saved. This is what is stored"), words(written.text)]];
  }

  function view() {
    const { guidance, drafts } = policy;
    return [
      pageHead(`Policy ${name}`, aside(`version ${policy.version}`), policy.enabled ? badge("enabled", "active") : badge("not enabled", "")),
      el("div", { class: "card columns" },
        el("div", { class: "subject" }, el("h2", {}, "Wording"), el("p", { class: "wording" }, policy.definition), policy.rules.map(ruleView)),
        el("div", { class: "reasons" }, el("h2", {}, "Calibration"), calibrationView(policy))),
      el("section", { class: "card" }, el("h2", {}, "Guidance in force"), guidance
        ? [trialView(guidance), editor(guidance, "Guidance in force", IN_FORCE, "Save the edit", button("Roll back", rollBack))]
        : quiet("None. Guidance is a few clarifications of the wording, drafted from moderators' corrections.")),
      el("section", { class: "card" },
        el("div", { class: "bar" }, el("h2", {}, "Suggested guidance"), spacer(), leads() && button("Suggest guidance", suggest)),
        drafts.length === 0 && quiet("No draft waits."),
        drafts.map((each, place) => el("div", { key: each.id },
          el("h3", {}, `Draft ${place + 1}, by ${each.written_by}, ${time(each.drafted_at)}`),
          trialView(each), editor(each, `Draft ${place + 1}`, each.id, "Approve"))).slice(-DRAFTS_SHOWN).reverse()),
      historyView(policy)];
  }

  return { view };
}

/** @param {Sent<"PolicyStory">} policy */
function calibrationView({ calibration, calibrated_before_guidance }) {
  if (!calibration) return quiet("None is in force, so the judge's own score stands. Overview says when workers will try one.");
  const { cases, judge, review_from, screen_loses, quick_look_loses } = calibration;
  const loses = (/** @type {number} */ share) => `loses at most ${(share * 100).toPrecision(2)}% of harmful posts`;
  const lines = [
    `It was fitted on ${counted(cases, "case")}${judge ? ` for ${judge}` : ""}`,
    review_from != null && `It flags from a probability of ${percent(review_from)}, unless a review threshold is set`,
    screen_loses != null && `Its screen ${loses(screen_loses)}`,
    quick_look_loses != null && `Its cut for the quick look ${loses(quick_look_loses)}`,
    "It lapses if the judge changes, and Overview then says so"];
  return [
    el("ul", {}, lines.map((line) => line && el("li", {}, `${line}.`))),
    calibrated_before_guidance && caution("It was fitted under other guidance, and still holds. Calibrate again when you can.")];
}

/** @param {Guidance} guidance */
function trialView({ tested, fixed, broken, newly_missed, recommended, calibrated, doubt, fixed_cases, broken_cases }) {
  if (fixed == null) return quiet("A person worded this, so it has no figures from a trial.");
  /** @param {string} title @param {string[]} ids */
  const cases = (title, ids) => ids.length > 0 && [el("h3", {}, title), el("ul", { class: "plain" },
    ids.slice(0, CASES_SHOWN).map((id) => el("li", {}, caseExcerpt(id))), ids.length > CASES_SHOWN && el("li", {}, aside(`and ${ids.length - CASES_SHOWN} more`)))];
  return el("div", { class: "trial" },
    el("p", {}, recommended ? badge("recommended", "active") : badge("not recommended", "held"),
      ` On the ${tested} newest decisions it fixes ${fixed} and breaks ${broken}`, newly_missed ? `, with ${counted(newly_missed, "new miss", "new misses")}.` : ".",
      calibrated && " That is with the calibration that would follow it.", doubt && ` The doubt: ${doubt}.`),
    cases("Cases that it fixes", fixed_cases), cases("Cases that it breaks", broken_cases));
}

/** @param {Sent<"PolicyStory">} policy */
function historyView({ versions, history }) {
  const events = [
    ...versions.map((each) => ({ at: each.first_seen, who: "", what: `version ${each.version} first used` })),
    ...history.map((each) => ({
      at: each.changed_at, who: each.changed_by, what: each.guidance_id ? `guidance approved: ${shortened(each.text ?? "")}` : "guidance rolled back" })),
  ].sort((one, other) => Date.parse(other.at) - Date.parse(one.at));
  return events.length > 0 && [el("h2", {}, "History"), table(["when", "who", "what"], events.map(({ at, who, what }) => [when(at), who, what]))];
}

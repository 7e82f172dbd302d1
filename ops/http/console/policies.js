// The policies, and for each its wording, calibration and guidance.

import { call, escaped } from "./api.js";
import { badge, button, confirmed, counted, el, fill, notify, percent, quiet, table, time, words } from "./dom.js";
import { caseLink, policyLink, ruleView } from "./evidence.js";
import { drafted, leads, myName, remember } from "./session.js";

const DRAFTING_MS = 3_600_000, DRAFTS_SHOWN = 3, IN_FORCE = "in force";

export async function policiesPage() {
  const { policies } = await call("/v1/policies");
  return el("div", {}, el("div", { class: "bar" }, el("h1", {}, "Policies")),
    table(["policy", "version", "state", "rules", "calibration", "guidance", "drafts"], policies.map((policy) => [
      policyLink(policy.name), policy.version, policy.enabled ? badge("enabled", "active") : "not enabled", policy.rules.length,
      policy.calibration_id ?? "none", policy.guidance?.id ?? "none", policy.drafts.length])));
}

function calibrationView({ calibration, calibrated_before_guidance }) {
  if (!calibration) return quiet("None, so the judge alone decides. Overview says when workers will try one.");
  const loses = (share) => (share == null ? "off" : `on, losing at most ${(share * 100).toPrecision(2)}% of harmful posts`);
  return [
    el("ul", { class: "plain" }, [
      `${calibration.id}, fitted on ${counted(calibration.cases, "case")}${calibration.judge ? ` for ${calibration.judge}` : ""}`,
      `A post is flagged from a probability of ${percent(calibration.review_from)}, unless a review threshold is set`,
      `The screen is ${loses(calibration.screen_loses)}`,
      `The quick look's cut is ${calibration.quick_look_loses == null ? "not fitted" : loses(calibration.quick_look_loses)}`,
    ].map((line) => el("li", {}, `${line}.`))),
    calibrated_before_guidance && el("p", { class: "held" }, "It was fitted under other guidance. Calibrate again when you can.")];
}

function trialView(draft) {
  if (draft.fixed == null) return quiet("A person worded this, so it wasn't tested.");
  const links = (title, ids = []) => ids.length > 0 && el("p", {}, `${title}: `, ids.map((id, place) => [place > 0 && ", ", caseLink(id, id.slice(0, 8))]));
  return [
    el("p", {}, draft.recommended ? badge("recommended", "active") : badge("not recommended", "held"),
      ` On the ${draft.tested} newest decisions it fixes ${draft.fixed} and breaks ${draft.broken}, of which ${draft.newly_missed} are new misses.`,
      draft.calibrated && " That is with the calibration that would follow it.",
      draft.doubt && ` The doubt: ${draft.doubt}.`),
    links("Cases that it fixes", draft.fixed_cases), links("Cases that it breaks", draft.broken_cases)];
}

export async function policyPage(name) {
  const page = el("div"), path = `/v1/policies/${escaped(name)}`;

  // `after` is told whether it was done, before the page is drawn again.
  async function change(done, after, ...request) {
    let text = done, failed = false;
    try {
      await call(...request);
    } catch (error) {
      if (error.status !== 409 || error.code === "worse") throw error;
      [text, failed] = [`Nothing was changed: ${error.message}. This is how it stands now.`, true];
    }
    after?.(!failed);
    await load().then(() => notify(text, failed), (error) => notify(`${text} The page couldn't be loaded again: ${error.message}.`, true));
  }

  // `written` is a draft, or the guidance in force. That may change under a lead's hands, so what they type there is kept by its place.
  function editor(written, label, action, seen, place = written.id) {
    if (!leads()) return words(written.text);
    const text = drafted(`guidance/${name}/${place}`, el("textarea", { rows: 5, "aria-label": label }, written.text));
    const approve = async (force = false) => {
      notify("Approving. If there is a calibration, it is refitted first, which can take minutes.");
      // If another was first, the words are still there to approve on top of theirs.
      const keep = (isDone) => (isDone ? text.forget() : text.value !== written.text && remember(`draft/guidance/${name}/${IN_FORCE}`, text.value));
      try {
        await change("The guidance is in force.", keep, `/v1/guidance/${written.id}/approve`, "POST", { ...seen, text: text.value, force }, DRAFTING_MS);
      } catch (error) {
        if (error.code !== "worse") throw error;
        notify("");
        if (await confirmed("This guidance tests worse", "Approve anyway", el("p", {}, `Tested ${error.message}.`))) await approve(true);
      }
    };
    const isEdited = text.value !== written.text;
    return [isEdited && [words(written.text), el("h3", {}, "Your edit, which isn't saved")], text, button(action, () => approve(), { kind: "main" })];
  }

  async function load() {
    const policy = await call(path), { guidance } = policy;
    const seen = { in_force: guidance?.id ?? "", by: myName() };
    const rollBack = async () => await confirmed("Roll the guidance back?", "Roll back", el("p", {}, "The one before it, if any, is in force again."))
      && change("The guidance is rolled back.", null, `${path}/rollback`, "POST", seen);
    const suggest = () => {
      notify("Drafting and testing guidance. This can take minutes.");
      return change("A draft is ready.", null, `${path}/suggest`, "POST", undefined, DRAFTING_MS);
    };
    const events = [
      ...policy.versions.map((each) => [each.first_seen, "", `version ${each.version} first used`]),
      ...policy.history.map((each) => [each.changed_at, each.changed_by, each.guidance_id ? `guidance ${each.guidance_id} approved` : "guidance rolled back"]),
    ].sort(([one], [other]) => new Date(other) - new Date(one));
    fill(page,
      el("div", { class: "bar" }, el("h1", {}, `Policy ${policy.name}`), el("span", { class: "quiet" }, `version ${policy.version}`),
        policy.enabled && badge("enabled", "active")),
      el("div", { class: "card halves" },
        el("div", {}, el("h2", {}, "Wording"), el("p", { class: "wording" }, policy.definition), policy.rules.map(ruleView)),
        el("div", {}, el("h2", {}, "Calibration"), calibrationView(policy))),
      el("div", { class: "card" }, el("h2", {}, "Guidance in force"),
        guidance
          ? [trialView(guidance), editor(guidance, "Guidance in force", "Save the edit", seen, IN_FORCE), " ", leads() && button("Roll back", rollBack)]
          : quiet("None. Guidance is a few clarifications of the wording, drafted from moderators' corrections.")),
      el("div", { class: "card" },
        el("div", { class: "bar" }, el("h2", { class: "grow" }, "Suggested guidance"), leads() && button("Suggest guidance", suggest)),
        policy.drafts.length === 0 && quiet("No draft waits."),
        policy.drafts.slice(-DRAFTS_SHOWN).reverse().map((draft) => [
          el("h3", {}, `Draft ${draft.id}, by ${draft.written_by}, ${time(draft.drafted_at)}`),
          trialView(draft), editor(draft, `Draft ${draft.id}`, "Approve", seen)])),
      events.length > 0 && [el("h2", {}, "History"), table(["when", "who", "what"], events.map(([at, ...rest]) => [time(at), ...rest]))]);
  }

  await load();
  return page;
}

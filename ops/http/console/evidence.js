// A verdict and the evidence behind it, as every page shows them.

import { el } from "./draw.js";
import { authorLink, caseExcerpt, caseLink, excerpt, policyLink, postLink, withCases } from "./links.js";
import { aside, badge, caution, quiet, sentence, table, when, words } from "./widgets.js";

const LEVELS = /** @type {const} */ (["category", "subject", "technique", "instantiation"]);
const SCORES = /** @type {const} */ (["image", "text", "tree", "final"]);
/** @type {Record<string, string>} */
const DECIDERS = {
  judge: "by the judge", quick: "at a quick look", screen: "by the screen", precedent: "as a copy",
  moderator: "by a moderator", error: "not judged in full",
};

/** @param {string} decidedBy */
export const howDecided = (decidedBy) => DECIDERS[decidedBy] ?? `by ${decidedBy}`;

/** @param {Sent<"TreePath">[]} tree */
export function treeView(tree) {
  const paths = tree.map((path) => el("ol", { class: "tree" }, LEVELS.map((level) => el("li", {}, el("small", {}, level), path[level]))));
  return tree.length > 0 && [el("h3", {}, "Harm tree"), paths];
}

/** @param {Sent<"Rule">} rule */
export function ruleView(rule) {
  return el("div", { class: "rule" },
    el("p", {}, el("strong", {}, rule.id), " ", aside(`severity ${rule.severity}`)), el("p", {}, rule.text),
    rule.exceptions.map((exception) => quiet(`Except: ${exception}`)));
}

/** @param {Verdict} verdict @param {Sent<"Wording">} [policy] Its wording, where that is at hand. */
export function verdictView(verdict, policy) {
  const { label, score, judge } = verdict, broken = policy?.rules.find((rule) => rule.id === verdict.rule);
  const others = policy?.rules.filter((rule) => rule !== broken) ?? [];
  const holds = verdict.holds.length || !verdict.error ? verdict.holds : [verdict.error];
  const scored = score != null && `${verdict.calibration_id ? "probability" : "score"} ${score.toFixed(2)} · `;
  return el("div", { class: "verdict", key: verdict.id },
    el("p", { class: "bar finding" }, badge(verdict.action),
      el("strong", {}, label ? `Found ${label} under ` : "No finding under ", policyLink(verdict.policy)), aside(scored, howDecided(verdict.decided_by))),
    verdict.shadow && quiet("This policy is in the shadow: a decision under it teaches patmd, and does nothing to the post."),
    holds.map((hold) => caution(withCases(sentence(hold.message)))),
    el("h3", {}, "Rationale"), words(withCases(verdict.rationale)),
    judge && judge.label !== label && judge.analysis && [el("h3", {}, `The model found it ${judge.label}`), words(judge.analysis)],
    verdict.rule && [el("h3", {}, "The rule"), broken ? ruleView(broken) : el("p", {}, `${verdict.rule} (severity ${verdict.severity})`)],
    verdict.warnings.map((warning) => quiet(sentence(warning))),
    verdict.patterns.length > 0 && [el("h3", {}, "What the model was reminded of"), el("ul", { class: "plain reminders" }, verdict.patterns.map(reminderView))],
    policy && el("details", { open: !broken },
      el("summary", {}, "The policy", others.length > 0 && (broken ? " and its other rules" : " and its rules")),
      el("p", { class: "wording" }, policy.definition), others.map(ruleView)),
    (verdict.tree.length > 0 || verdict.patterns.length > 0) && el("details", { key: "method" },
      el("summary", {}, "How the post was matched to earlier cases"), treeView(verdict.tree),
      verdict.patterns.length > 0 && table(["case", ...SCORES], verdict.patterns.map((pattern) =>
        [caseExcerpt(pattern.case_id), ...SCORES.map((part) => pattern.score[part].toFixed(2))]))));
}

/** @param {Sent<"CitedPattern">} pattern */
function reminderView({ kind, case_id, text, noted }) {
  return el("li", {}, badge(kind.replace("_", " "), ""), " ",
    text ? [caseLink(case_id, text), noted && " With the moderator's note."] : ["A moderator's note on the case ", caseExcerpt(case_id)]);
}

/** @param {Sent<"PostSummary">[]} posts */
export function postsTable(posts) {
  return table(["post", "content", "author", "now", "since"], posts.map((post) => [
    postLink(post.id), excerpt(post.thumbnail, post.opening), post.author && authorLink(post.author),
    [badge(post.action), post.deleted && [" ", badge("deleted", "")], " ", aside(`${post.policy}, ${howDecided(post.decided_by)}`)], when(post.judged_at)]));
}

// A post, and the evidence behind a verdict, as every page shows them.

import { escaped, request } from "./api.js";
import { badge, button, el, quiet, table, time, words } from "./dom.js";
import { openViewer } from "./viewer.js";

const RELATIONS = { parent: "It replies to", quoted: "It quotes", topic: "It stands under" };

export const caseLink = (id, text) => el("a", { href: `#/patterns/${id}` }, text);
export const postLink = (id) => el("a", { href: `#/post/${escaped(id)}` }, id);
export const authorLink = (id) => el("a", { href: `#/author/${escaped(id)}` }, id);
export const likeLink = (id) => el("a", { href: `#/search/${escaped(id)}` }, "Find the like");
export const policyLink = (name) => el("a", { href: `#/policies/${escaped(name)}` }, name);

export function postView(content) {
  const own = el("div", { class: "post" }, content.context.length > 0 && el("h3", {}, "The author's post"), parts(content, "the post"));
  const view = el("div", { class: "whole blurred clipped" }, content.context.map(contextView), own);
  const more = button("Show all or less of the text", () => view.classList.toggle("clipped"), { key: "m" });
  const texts = [...view.querySelectorAll(".words")];
  const watcher = new ResizeObserver(() => {
    for (const text of texts) text.classList.toggle("cut", text.scrollHeight > text.clientHeight + 1);
    more.hidden = view.classList.contains("clipped") && !view.querySelector(".cut");
  });
  texts.forEach((text) => watcher.observe(text));
  more.hidden = true;
  view.append(el("div", { class: "bar" }, more,
    view.querySelector("img") && button("Show or blur pictures", () => view.classList.toggle("blurred"), { key: "p" })));
  return view;
}

// Small, and blurred until they are asked for.
export function picturesOf(paths, owner) {
  const view = el("div", { class: "whole blurred" },
    el("div", { class: "pictures many" }, paths.map((path, place) => picture(path, `Picture or frame ${place + 1} of ${owner}`))));
  return paths.length > 0 && [view, button("Show or blur", () => view.classList.toggle("blurred"))];
}

function contextView({ relation, post_id, content }) {
  return el("div", { class: "context" },
    el("h3", {}, `${RELATIONS[relation]} this. It is context, not the author's post`, post_id && [": ", postLink(post_id)]),
    content ? parts(content, "the context") : quiet("Its content isn't known, or was erased."));
}

function parts({ text, speech, lettering, pictures }, owner) {
  const draw = (place) => picture(pictures[place], `Picture or frame ${place + 1} of ${owner}`);
  const read = () => [
    speech && el("div", { class: "read" }, el("h3", {}, "Said in it, as transcribed"), words(speech)),
    lettering && el("div", { class: "read" }, el("h3", {}, "Words read in its pictures"), words(lettering))];
  const enlarge = (place) => ({ currentTarget }) => openViewer({
    count: pictures.length, place, draw, blurred: Boolean(currentTarget.closest(".blurred")), beside: (speech || lettering) && el("div", {}, read()) });
  return [
    text ? words(text) : quiet("No text."),
    pictures.length > 0 && el("div", { class: `pictures ${pictures.length > 2 ? "many" : ""}` }, pictures.map((_, place) =>
      el("button", { type: "button", title: "Enlarge", "data-key": owner === "the post" && place === 0 && "v", onclick: enlarge(place) }, draw(place)))),
    read()];
}

function picture(path, alt) {
  const image = el("img", { alt, onload: () => URL.revokeObjectURL(image.src) });
  request(path).then(
    (blob) => { image.src = URL.createObjectURL(blob); },
    (error) => image.parentNode.replaceWith(el("p", { class: "failed" }, `A picture is missing: ${error.message}`)),
  );
  return el("span", {}, image);
}

export function treeView(tree) {
  const levels = ["category", "subject", "technique", "instantiation"];
  const path = (nodes) => el("ol", { class: "tree" }, levels.map((level) => el("li", {}, el("small", {}, level), nodes[level])));
  return tree.length > 0 && [el("h3", {}, "Harm tree"), tree.map(path)];
}

export function ruleView(rule) {
  return el("div", { class: "rule" },
    el("p", {}, el("strong", {}, rule.id), ` (severity ${rule.severity}): ${rule.text}`),
    rule.exceptions.map((exception) => quiet(`Except: ${exception}`)));
}

// `policy` is its wording, where that is at hand.
export function verdictView(verdict, policy) {
  const score = verdict.score == null ? "" : ` · ${verdict.calibration_id ? "probability" : "score"} ${verdict.score.toFixed(2)}`;
  const parts = ["image", "text", "tree", "final"];
  const cited = verdict.patterns.map((pattern) => [
    [badge(pattern.kind.replace("_", " "), ""), " ", caseLink(pattern.case_id, pattern.text || "A moderator's note"),
      pattern.text && pattern.noted && " With the moderator's note."],
    ...parts.map((part) => pattern.score[part].toFixed(2)),
  ]);
  const broken = policy?.rules.find((rule) => rule.id === verdict.rule);
  const others = policy?.rules.filter((rule) => rule !== broken) ?? [];
  return el("div", { class: "verdict" },
    el("p", {}, badge(verdict.action), " ", policyLink(verdict.policy), `: ${verdict.label ?? "no label"}${score} · by ${verdict.decided_by}`),
    verdict.shadow && quiet("This policy is in the shadow: a decision under it teaches patmd, and does nothing to the post."),
    (verdict.holds.length ? verdict.holds : [verdict.error]).map((hold) => hold && el("p", { class: "failed" }, hold.message)),
    verdict.rule && [el("h3", {}, "The rule"), broken ? ruleView(broken) : el("p", {}, `${verdict.rule} (severity ${verdict.severity})`)],
    el("h3", {}, "Rationale"), words(verdict.rationale),
    verdict.judge && verdict.judge.label !== verdict.label && [
      el("h3", {}, `The model found it ${verdict.judge.label}`), words(verdict.judge.analysis)],
    verdict.precedent_case_id && el("p", {}, caseLink(verdict.precedent_case_id, "See the precedent")),
    verdict.warnings.map((warning) => quiet(warning)),
    policy && [el("h3", {}, "The policy"), el("p", { class: "wording" }, policy.definition)],
    others.length > 0 && el("details", {}, el("summary", {}, broken ? "Its other rules" : "Its rules"), others.map(ruleView)),
    treeView(verdict.tree),
    cited.length > 0 && [el("h3", {}, "Patterns and notes shown to the model"), table(["pattern", ...parts], cited)]);
}

export function postsTable(posts) {
  return table(["post", "author", "text", "now", "since"], posts.map((post) => [
    postLink(post.id), post.author && authorLink(post.author), post.opening,
    [badge(post.action), ` ${post.policy}, by ${post.decided_by}`, post.deleted && [" ", badge("deleted", "")]], time(post.judged_at)]));
}

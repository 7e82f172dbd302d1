// The near copies on a card. Each is ticked for removal until someone unticks it, and none is allowed unless ticked.

import { badge, counted, el, quiet } from "./dom.js";
import { picturesOf, postLink, postView } from "./evidence.js";

export class NearCopies {
  constructor(copies) {
    this.rows = copies.map((copy) => ({
      copy,
      harmful: el("input", { type: "checkbox", checked: true }),
      benign: el("input", { type: "checkbox" }),
    }));
    this.view = copies.length > 0 && el("section", { class: "near", "aria-label": "Near copies" },
      el("h3", {}, counted(copies.length, "near copy", "near copies")),
      quiet("Harmful removes those that are ticked to go with it. Benign allows only those that you tick, as harm can hide among benign copies. The rest get cards of their own."),
      el("ul", { class: "plain" }, this.rows.map((row) => this.item(row))));
  }

  item({ copy, harmful, benign }) {
    const { content } = copy, hasMore = content.context.length > 0 || content.speech || content.lettering;
    const stretches = copy.marked.map(({ text, differs }) => (differs ? el("mark", {}, text || "…") : text));
    return el("li", { "data-post": copy.post_id },
      el("div", { class: "bar" }, postLink(copy.post_id), copy.copies > 1 && badge(`${copy.copies} copies`, ""),
        el("label", {}, harmful, " Remove with it"), el("label", {}, benign, " Allow with it")),
      el("p", { class: "words" }, stretches),
      hasMore ? el("details", {}, el("summary", {}, "All of it, with its context and what was read or heard"), postView(content))
        : picturesOf(content.pictures, `post ${copy.post_id}`));
  }

  // Those that go with a decision under that policy, and the ids of those that don't.
  chosen(policy, label) {
    const goes = (row) => row[label].checked && row.copy.verdict_ids[policy];
    return {
      others: this.rows.filter(goes).map(({ copy }) => ({ post_id: copy.post_id, verdict_id: copy.verdict_ids[policy] })),
      apart: this.rows.filter((row) => !row[label].checked).map(({ copy }) => copy.post_id),
    };
  }
}

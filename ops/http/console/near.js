// The near copies on a card. Each is ticked for removal until someone unticks it, and none is allowed unless ticked.

import { picturesOf, postView } from "./content.js";
import { el } from "./draw.js";
import { postLink } from "./links.js";
import { badge, bound, counted, quiet, spacer, words } from "./widgets.js";

export class NearCopies {
  /** @param {Sent<"NearCopy">[]} copies @param {NearCopies | null} earlier Its ticks are kept. */
  constructor(copies, earlier = null) {
    /** @type {{ copy: Sent<"NearCopy">, harmful: boolean, benign: boolean }[]} */
    this.rows = copies.map((copy) => {
      const before = earlier?.rows.find((row) => row.copy.post_id === copy.post_id);
      const isUnedited = JSON.stringify(before?.copy.content) === JSON.stringify(copy.content);
      return { copy, harmful: before?.harmful ?? true, benign: isUnedited && Boolean(before?.benign) };
    });
  }

  view() {
    return this.rows.length > 0 && el("section", { class: "near", "aria-label": "Near copies" },
      el("h3", {}, counted(this.rows.length, "near copy", "near copies")),
      quiet("Harmful removes those that are ticked to go with it. Benign allows only those that you tick, as harm can hide among benign copies. The rest get cards of their own."),
      el("ul", { class: "plain" }, this.rows.map(rowView)));
  }

  /** Those that go with a decision under that policy, and the ids of those that don't. @param {string} policy @param {Label} label */
  chosen(policy, label) {
    const going = this.rows.filter((row) => row[label] && row.copy.verdict_ids[policy]);
    return {
      others: going.map(({ copy }) => ({ post_id: copy.post_id, verdict_id: copy.verdict_ids[policy] })),
      apart: this.rows.filter((row) => !row[label]).map(({ copy }) => copy.post_id),
    };
  }
}

/** @param {NearCopies["rows"][number]} row */
function rowView(row) {
  const { post_id, content, copies, marked } = row.copy, hasMore = content.context.length > 0 || content.speech || content.lettering;
  /** @param {Label} label @param {string} text */
  const tick = (label, text) => el("label", {}, el("input", { type: "checkbox", ...bound(row, label) }), text);
  return el("li", { key: post_id, "data-post": post_id },
    el("div", { class: "bar" }, postLink(post_id), copies > 1 && badge(`${copies} copies`, ""), spacer(),
      tick("harmful", "Remove with it"), tick("benign", "Allow with it")),
    words(marked.map(({ text, differs }) => (differs ? el("mark", {}, text || "…") : text))),
    hasMore
      ? el("details", {}, el("summary", {}, "All of it, with its context and what was read or heard"), postView(content, false))
      : picturesOf(content.pictures, `post ${post_id}`));
}

// Judging a post by hand.

import { call, dataUri } from "./api.js";
import { el } from "./draw.js";
import { verdictView } from "./evidence.js";
import { causeOf } from "./state.js";
import { bound, empty, field, form, loading, pageHead } from "./widgets.js";

const JUDGING_MS = 600_000;

/** @returns {Page} */
export function trialPage() {
  const state = { text: "", files: /** @type {File[]} */ ([]), verdicts: /** @type {Verdict[]} */ ([]), failure: "", isJudging: false };

  async function judge() {
    Object.assign(state, { isJudging: true, failure: "" });
    try {
      const body = { id: "trial", text: state.text, images: await Promise.all(state.files.map(dataUri)) };
      const { verdicts, shadow } = await call("POST /v1/judge", { query: { record: false }, body, patience: JUDGING_MS });
      state.verdicts = [...verdicts, ...shadow];
    } catch (error) {
      state.failure = causeOf(error);
    }
    state.isJudging = false;
  }

  function result() {
    if (state.isJudging) return loading("Judging…");
    if (state.failure) return el("p", { class: "alarm" }, `It couldn't be judged: ${state.failure}.`);
    return state.verdicts.length ? state.verdicts.map((verdict) => verdictView(verdict))
      : empty("No verdict yet", "Write a post or choose pictures. Nothing is kept or queued.");
  }

  const view = () => [
    pageHead("Try a post"),
    el("div", { class: "card columns" },
      el("div", { class: "subject" }, form(judge,
        field("Text", el("textarea", { rows: 6, autofocus: true, ...bound(state, "text") })),
        field("Pictures", el("input", { type: "file", accept: "image/*", multiple: true, oninput: (event) => { state.files = [...event.currentTarget.files ?? []]; } })),
        el("button", { class: "main" }, "Judge"))),
      el("div", { class: "reasons", "aria-live": "polite" }, result()))];
  return { view };
}

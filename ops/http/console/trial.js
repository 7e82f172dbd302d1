// Judging a post by hand.

import { call } from "./api.js";
import { el, empty, fill } from "./dom.js";
import { verdictView } from "./evidence.js";

const JUDGING_MS = 600_000;

export const dataUri = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
  reader.readAsDataURL(file);
});

export function trialPage() {
  const text = el("textarea", { id: "text", rows: 5 });
  const files = el("input", { id: "files", type: "file", accept: "image/*", multiple: true });
  const send = el("button", { class: "main" }, "Judge");
  const result = el("div", { "aria-live": "polite" }, empty("No verdict yet", "Write a post or choose pictures. Nothing is kept or queued."));

  async function judge(event) {
    event.preventDefault();
    send.disabled = true;
    fill(result, el("p", { class: "quiet" }, "Judging…"));
    try {
      const images = await Promise.all([...files.files].map(dataUri));
      const { verdicts, shadow } = await call("/v1/judge?record=false", "POST", { id: "trial", text: text.value, images }, JUDGING_MS);
      fill(result, [...verdicts, ...shadow].map((verdict) => verdictView(verdict)));
    } catch (error) {
      fill(result, el("p", { class: "failed" }, `It couldn't be judged: ${error.message}`));
    }
    send.disabled = false;
  }

  const form = el("form", { onsubmit: judge },
    el("h2", {}, el("label", { for: "text" }, "Text")), text,
    el("h2", {}, el("label", { for: "files" }, "Pictures")), files, el("p", {}, send));
  return el("div", {}, el("div", { class: "bar" }, el("h1", {}, "Try a post")), el("div", { class: "card columns" }, form, result));
}

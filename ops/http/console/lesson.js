// After a correction with no note, asks for one beside the next card. The note is what teaches the judge most.

import { call } from "./api.js";
import { attempt, button, el, notify } from "./dom.js";

// `review` is the one that was just saved. Sending it again with a note amends it.
export function askWhatWasMissed(review) {
  const send = async () => {
    const note = answer.value.trim();
    if (!note) return notify("The note is empty, so nothing was sent. Esc leaves it.");
    await call("/v1/queue/decide", "POST", { ...review, note });
    notify(`Your note on post ${review.post_id} is saved. The judge will be shown it for similar posts.`);
    asking.remove();
  };
  const onkeydown = (event) => event.key === "Enter" && !event.isComposing && !event.repeat && attempt(send);
  const answer = el("input", {
    id: "missed", autocomplete: "off", maxlength: 4000, "data-key": "w", onkeydown,
    placeholder: `In post ${review.post_id}. Name the words that matter, and what they mean`,
  });
  const asking = el("div", { class: "bar asking" },
    el("label", { for: "missed" }, "What did patmd miss?", el("kbd", { "aria-hidden": "true" }, "w")), answer, button("Add the note", send));
  return asking;
}

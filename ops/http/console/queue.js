// The review queue: one card at a time, decided by one key.

import { call } from "./api.js";
import { attempt, badge, button, el, empty, fill, notify, time } from "./dom.js";
import { postView, verdictView } from "./evidence.js";

const REFRESH_MS = 4000;
const decided = []; // Outlives a visit to another page, so that undo does too.

export async function queuePage() {
  const page = el("div");
  let queue, place = 0, busy = false;

  async function load(wantedPost) {
    queue = await call("/v1/queue?limit=50");
    const found = queue.items.findIndex((item) => item.verdict.post_id === wantedPost);
    show(found >= 0 ? found : Math.min(place, queue.items.length - 1));
  }

  // A second key press, while the first is on its way, must not decide a card that hasn't been seen.
  async function alone(work) {
    if (busy) return;
    busy = true;
    page.setAttribute("aria-busy", "true");
    await attempt(work);
    page.removeAttribute("aria-busy");
    busy = false;
  }

  const decide = (verdict, label, note) => alone(async () => {
    const reviewer = document.getElementById("reviewer").value.trim() || "console";
    const about = { post_id: verdict.post_id, policy: verdict.policy, verdict_id: verdict.id, reviewer };
    const { outcome } = await call("/v1/reviews/native", "POST", { ...about, label, note: note.trim() || null });
    if (outcome === "learned") decided.push(about);
    notify(outcome === "learned" ? `Post ${verdict.post_id} is marked ${label}.` : `Nothing changed: the review is ${outcome}.`);
    await load();
  });

  const undo = () => alone(async () => {
    const about = decided.at(-1);
    await call("/v1/reviews/native", "POST", { ...about, retract: true });
    decided.pop();
    notify(`The review of post ${about.post_id} is withdrawn.`);
    await load(about.post_id);
  });

  function show(wanted) {
    place = Math.max(0, Math.min(wanted, queue.items.length - 1));
    const item = queue.items[place];
    fill(page,
      el("div", { class: "bar" },
        el("h1", {}, "Queue"),
        el("span", { class: "quiet grow" }, `${queue.flagged} flagged, ${queue.audits} drawn for audit`),
        queue.items.length > 1 && [
          button("Previous", () => show(place - 1), { key: "k" }), `${place + 1} of ${queue.items.length}`,
          button("Next", () => show(place + 1), { key: "j" })],
        decided.length > 0 && button("Undo", undo, { key: "u" })),
      item ? card(item, decide) : empty("Nothing waits for review", "Flagged posts and audits appear here as they arrive."));
  }

  await load();
  // Only while it is empty: a card must not change under a moderator's hands.
  const timer = setInterval(() => {
    if (!page.isConnected) clearInterval(timer);
    else if (!busy && !queue.items.length) attempt(load);
  }, REFRESH_MS);
  return page;
}

function card({ verdict, content, copies }, decide) {
  const other = { benign: "harmful", harmful: "benign" }[verdict.label];
  const hint = other ? "Why it is wrong. Enter sends the correction; Esc leaves the note." : "Esc leaves the note.";
  const note = el("input", { id: "note", placeholder: hint, autocomplete: "off", "data-key": "n", onkeydown: (event) => {
    if (event.key === "Enter" && other && !event.isComposing) decide(verdict, other, note.value);
  } });
  const choice = (text, label, key, kind) => button(text, () => decide(verdict, label, note.value), { key, kind });
  return el("article", { class: "card" },
    el("div", { class: "bar" },
      el("h2", {}, `Post ${verdict.post_id}`),
      copies > 1 && badge(`${copies} copies`, ""), verdict.audit && badge("audit", ""),
      el("span", { class: "quiet" }, time(verdict.judged_at))),
    el("div", { class: "columns" }, postView(content), verdictView(verdict)),
    el("div", { class: "bar decide" },
      el("label", { for: "note" }, "Note", el("kbd", {}, "n")), note,
      other
        ? [choice(`Agree: ${verdict.label}`, verdict.label, "a", "main"), choice(`Correct: ${other}`, other, "c")]
        : [choice("Benign", "benign", "b"), choice("Harmful", "harmful", "h")]));
}

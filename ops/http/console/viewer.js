// A post's pictures, large and one at a time, with what was said or read beside them. They stay blurred if they were.

import { button, el, fill } from "./dom.js";

// `draw` makes the picture at a place, and `beside` is the text that goes with them all.
export function openViewer({ count, place, blurred, draw, beside }) {
  const stage = el("div", { class: `stage ${blurred ? "blurred" : ""}` }), where = el("h2", { class: "grow", "aria-live": "polite" });
  const show = (step) => {
    place = (place + step + count) % count;
    fill(stage, draw(place));
    fill(where, `Picture or frame ${place + 1} of ${count}`);
  };
  const onkeydown = ({ key }) => (key === "ArrowLeft" || key === "ArrowRight") && show(key === "ArrowLeft" ? -1 : 1);
  const dialog = el("dialog", { class: "viewer", "aria-label": "Pictures", onkeydown, onclose: () => dialog.remove() },
    el("div", { class: "bar" }, where,
      count > 1 && [button("Previous", () => show(-1)), button("Next", () => show(1))],
      button("Show or blur", () => stage.classList.toggle("blurred")), button("Close", () => dialog.close())),
    el("div", { class: "beside" }, stage, beside));
  show(0);
  document.body.append(dialog);
  dialog.showModal();
}

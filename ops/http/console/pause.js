// After a card takes another's place, presses are ignored until the hands have rested, as they were meant for the old one.

import { redraw } from "./state.js";

const REST_MS = 500;

export class Pause {
  isOn = false;
  #timer = 0;
  #ignored = 0;

  /** Whether the press is the first since the card came, and so isn't the middle of a word. */
  get isFresh() {
    return this.#ignored === 0;
  }

  start() {
    this.#ignored = 0;
    this.#extend();
  }

  /** Whether a press has to be ignored. If so, the pause starts again. */
  swallows() {
    if (!this.isOn) return false;
    this.#ignored += 1;
    this.#extend();
    return true;
  }

  #extend() {
    this.isOn = true;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.isOn = false;
      redraw();
    }, REST_MS);
  }
}

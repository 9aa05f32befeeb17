// Shows a long list a part at a time.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button } from "../lib/widgets.js";

export class Pager {
  #size;
  #redraw;
  #index = 0;

  /**
   * @param {number} size
   * @param {() => void} redraw
   */
  constructor(size, redraw) {
    this.#size = size;
    this.#redraw = redraw;
  }

  /**
   * Turns to the part that has a row.
   * @param {number} row
   */
  reveal(row) {
    this.#index = Math.floor(Math.max(0, row) / this.#size);
  }

  /**
   * Returns the rows to show, and the buttons if there are others.
   * @template Row
   * @param {Row[]} all
   */
  cut(all) {
    if (this.#index * this.#size >= all.length) this.reveal(all.length - 1);
    const start = this.#index * this.#size;
    const rows = all.slice(start, start + this.#size);
    const turn = (/** @type {number} */ by) => () => {
      this.#index += by;
      this.#redraw();
    };
    const controls = all.length > this.#size && h("div", { class: "row pager", key: "pager" },
      h("span", { class: "muted" }, `${count(start + 1)}–${count(start + rows.length)} of ${count(all.length)}`),
      button("Previous", turn(-1), { disabled: start === 0 }),
      button("Next", turn(1), { disabled: start + rows.length === all.length }));
    return { rows, controls };
  }
}

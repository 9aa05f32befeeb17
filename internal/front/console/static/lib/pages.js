// Turns the pages of long lists.

import { h } from "./dom.js";
import { count } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {[string, (() => unknown) | false]} Step a button's text, and what it does */

/**
 * A step that cannot be taken keeps its button focusable, so the keyboard stays
 * where it is when the last page comes up.
 * @param {string} label
 * @param {string} position
 * @param {Step[]} steps
 */
export function pager(label, position, steps) {
  return h("nav", { class: "pager row", "aria-label": label, key: label },
    h("span", { class: "muted", role: "status" }, position),
    steps.map(([text, step]) => h("button", { type: "button", "aria-disabled": !step && "true", onclick: step || null }, text)));
}

/**
 * @param {number} skipped
 * @param {number} shown
 * @param {number} total
 */
export const range = (skipped, shown, total) => `${count(skipped + 1)}–${count(skipped + shown)} of ${count(total)}`;

/** The place in a list whose items are numbered. It outlasts the views that show it. */
export class Pages {
  from = 0;

  /**
   * @param {string} label
   * @param {number} size
   * @param {() => unknown} show
   */
  constructor(label, size, show) {
    this.label = label;
    this.size = size;
    this.show = show;
  }

  /**
   * Chooses the page that has an item, for the next time that the list is shown.
   * @param {number} index
   */
  reveal(index) {
    this.from = index - (index % this.size);
  }

  /** @param {number} index */
  turnTo(index) {
    this.reveal(index);
    this.show();
  }

  /**
   * Shows the present page of a list that is here whole.
   * @template Row
   * @param {Row[]} rows
   * @param {(rows: Row[]) => Child} view
   * @returns {Child}
   */
  of(rows, view) {
    if (this.from >= rows.length) this.reveal(Math.max(0, rows.length - 1)); // The list has shrunk.
    return [view(rows.slice(this.from, this.from + this.size)), this.controls(rows.length)];
  }

  /** @param {number} total */
  controls(total) {
    const { from, size } = this;
    return total > size && pager(this.label, range(from, Math.min(size, total - from), total), [
      ["Previous", from > 0 && (() => this.turnTo(from - size))],
      ["Next", from + size < total && (() => this.turnTo(from + size))],
    ]);
  }
}

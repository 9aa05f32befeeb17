// Turns the pages of long lists.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { field } from "../lib/widgets.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {[string, (() => unknown) | false]} Step a button's text, and what it does */

const searchPageSize = 20;
const typingPauseMillis = 150;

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
const range = (skipped, shown, total) => `${count(skipped + 1)}–${count(skipped + shown)} of ${count(total)}`;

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

  /** @param {number} index */
  turnTo(index) {
    this.from = index - (index % this.size);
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
    if (this.from >= rows.length) this.from = 0; // The list has shrunk.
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

/**
 * A list that the server searches and pages. The address keeps the search and the
 * place, so Back returns to them.
 * @template {{total: number, next?: string}} Found
 * @param {import("../lib/router.js").Page} page
 * @param {string} label
 * @param {(query: {search: string, after: string, limit: number}, signal: AbortSignal) => Promise<Found>} load
 * @param {(found: Found, search: string) => Child} view
 * @returns {{box: HTMLElement, results: HTMLElement}}
 */
export function searchable(page, label, load, view) {
  /** @typedef {{after: string, skipped: number}} Place */
  /** @type {Place} */
  const start = { after: "", skipped: 0 };
  let search = page.query.get("search") ?? "";
  let place = { after: page.query.get("after") ?? "", skipped: Number(page.query.get("skipped")) || 0 };
  /** @type {Place[]} the pages before this one, since the server only pages forward */
  let trail = [];
  let typing = 0;

  /**
   * @param {Place} to
   * @param {Place[]} before
   */
  function go(to, before) {
    [place, trail] = [to, before];
    page.setQuery({ search, after: to.after, skipped: to.after && String(to.skipped) });
    void results.refresh();
  }

  const results = live(page, (signal) => load({ search, after: place.after, limit: searchPageSize }, signal), (found) => {
    // A second press before the answer must repeat the step, so the steps hold these.
    const [here, before, { next, total }] = [place, trail, found];
    const shown = next ? searchPageSize : total - here.skipped;
    /** @type {Step[]} */
    const steps = [
      ["First", here.after !== "" && (() => go(start, []))],
      ["Previous", before.length > 0 && (() => go(before[before.length - 1], before.slice(0, -1)))],
      ["Next", !!next && (() => go({ after: next, skipped: here.skipped + searchPageSize }, [...before, here]))],
    ];
    return [view(found, search), pager("Pages", shown > 0 ? range(here.skipped, shown, total) : "", next || here.after ? steps : [])];
  }, { every: 15_000 });

  const input = h("input", {
    type: "search", value: search, placeholder: "Any part of a name", autocomplete: "off", spellcheck: "false",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => {
        search = input.value.trim();
        go(start, []);
      }, typingPauseMillis);
    },
  });
  return { box: h("div", { class: "search", role: "search" }, field(label, input)), results };
}

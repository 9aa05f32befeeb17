// A list that the server searches and pages.

import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { pager, range } from "../lib/pages.js";
import { field } from "../lib/widgets.js";

const searchPageSize = 20;
const typingPauseMillis = 150;

/**
 * The address keeps the search and the place, so Back returns to them.
 * @template {{total: number, next?: string}} Found
 * @param {import("../lib/router.js").Page} page
 * @param {string} label
 * @param {(query: {search: string, after: string, limit: number}, signal: AbortSignal) => Promise<Found>} load
 * @param {(found: Found, search: string) => import("../lib/dom.js").Child} view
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
    /** @type {import("../lib/pages.js").Step[]} */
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

// A part of a page that shows what the server says, and keeps asking.

import { ApiError } from "./api.js";
import { h, patch } from "./dom.js";
import { time } from "./format.js";
import { button, failure, messageOf, notice } from "./widgets.js";

/** After this many milliseconds without an answer, what is shown is marked as old. */
const patience = 10_000;

/** @typedef {HTMLElement & {refresh(): Promise<void>, redraw(): void}} Region redraw shows the last answer anew */

/**
 * One request is under way at a time, and none while the tab is hidden. The view is
 * patched in, so inputs and other regions belong outside it.
 * @template T
 * @param {import("./router.js").Page} page
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {(data: T) => import("./dom.js").Child} view
 * @param {object} [options]
 * @param {number} [options.every] milliseconds between loads; 0 loads once
 * @param {(data: T) => import("./dom.js").Child} [options.oldView] stands in for view while the server does not answer
 * @returns {Region}
 */
export function live(page, load, view, { every = 5000, oldView } = {}) {
  const warning = h("div", { class: "live-warning", role: "status" });
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  const region = h("div", { class: "live", "aria-busy": "true" }, warning, content);
  let attempt = new AbortController();
  let timer = 0;
  let shownAt = 0;
  let due = false;
  /** @type {(how: typeof view) => void} */
  let draw = () => {};

  /** @param {string} why */
  function markOld(why) {
    patch(warning, notice("warn", shownAt > 0 && `This is as of ${time(shownAt)}. `, why));
    if (shownAt && oldView) draw(oldView);
  }

  async function refresh() {
    attempt.abort();
    clearTimeout(timer);
    due = false;
    if (page.signal.aborted) return;
    const { signal } = (attempt = new AbortController());
    const slow = setTimeout(markOld, patience, "The server is slow to answer.");
    let again = every > 0;
    try {
      const data = await load(signal);
      if (signal.aborted) return;
      draw = (how) => patch(content, how(data));
      draw(view);
      patch(warning);
      shownAt = Date.now();
    } catch (error) {
      if (signal.aborted) return;
      const passing = error instanceof ApiError && (error.status === 0 || (error.status >= 500 && error.status !== 501));
      if (passing && shownAt && every > 0) {
        markOld(messageOf(error));
      } else {
        shownAt = 0;
        patch(warning);
        patch(content, failure(error, passing && every === 0 && button("Try again", refresh)));
      }
      if (!(error instanceof ApiError)) reportError(error);
      else if (error.refused || error.status === 501) again = false;
    } finally {
      clearTimeout(slow);
    }
    region.removeAttribute("aria-busy");
    if (again) timer = setTimeout(refreshIfSeen, every);
  }

  function refreshIfSeen() {
    due = true;
    if (!document.hidden) void refresh();
  }

  document.addEventListener("visibilitychange", () => due && refreshIfSeen(), { signal: page.signal });
  page.signal.addEventListener("abort", () => {
    attempt.abort();
    clearTimeout(timer);
  });
  queueMicrotask(refresh); // By then the caller holds the region, which load and view may use.
  return Object.assign(region, { refresh, redraw: () => void (shownAt && draw(view)) });
}

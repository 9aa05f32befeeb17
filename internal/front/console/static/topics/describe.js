// Finds out what kind of topic a name stands for, and asks for its figures accordingly.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { button, notice } from "../lib/widgets.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/router.js").Page} Page */
/** @typedef {import("./name.js").TopicName} TopicName */

/**
 * @typedef {object} Topic
 * @property {TopicName} name
 * @property {number} partitions 0 if the name is that of one log: a plain topic, or a partition
 * @property {boolean} isPartition
 */

/** Adding up partitions loads them all, so for more than this it waits to be asked. */
const maxSummedUnasked = 128;

/**
 * @param {TopicName} name
 * @param {{from?: number, limit: number, ledgers: number}} query
 * @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").Description>}
 */
export function describe(name, query, signal) {
  return get(name.viewRoute, { query, signal });
}

/**
 * Calls build once, so what that makes may hold inputs and live regions.
 * @param {Page} page
 * @param {TopicName} name
 * @param {(topic: Topic) => Child} build
 */
export function withTopic(page, name, build) {
  return live(page, (signal) => describe(name, { limit: 1, ledgers: 0 }, signal), ({ partitions, page: [first] }) => {
    const isPartition = first.index >= 0 && first.name === name.full;
    return build({ name, partitions: isPartition ? 0 : partitions, isPartition });
  }, { every: 0 });
}

/**
 * Shows a topic's statistics, summed over its partitions.
 * @param {Page} page
 * @param {Topic} topic
 * @param {Record<string, boolean>} flags
 * @param {(stats: import("./types.js").Stats) => Child} view
 * @returns {import("../lib/live.js").Region}
 */
export function liveStats(page, { name, partitions }, flags, view) {
  /** @param {AbortSignal} signal */
  const load = async (signal) => partitions > 0
    ? get(`${name.adminRoute}/partitioned-stats`, { query: { ...flags, perPartition: false }, signal })
    : get(`${name.adminRoute}/stats`, { query: flags, signal });
  if (partitions <= maxSummedUnasked) return live(page, load, view);

  /** @type {import("../lib/live.js").Region | undefined} */
  let sum;
  const holder = h("div", null, notice("info", h("div", { class: "row spread" },
    `Totals need all ${count(partitions)} partitions to be loaded and asked. Each partition also has a page of its own.`,
    button("Add them up", () => {
      sum = live(page, load, view, { every: 60_000 });
      patch(holder, h("div", { key: "sum" }, sum));
    }))));
  return Object.assign(holder, { refresh: async () => sum?.refresh(), redraw: () => sum?.redraw() });
}

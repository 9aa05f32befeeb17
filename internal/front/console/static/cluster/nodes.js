// What the API says of brokers and bookies, and the columns that several pages show of them.

import { h } from "../lib/dom.js";
import { bytes, count, percent } from "../lib/format.js";
import { badge, meter } from "../lib/widgets.js";

/** @typedef {{messageRate: number, byteRate: number, topics: number, sessions: number}} Load */

/**
 * @typedef {object} Broker
 * @property {string} name
 * @property {string} serviceUrl
 * @property {string} [version]
 * @property {string} state
 * @property {"active" | "cordoned" | "draining"} standing
 * @property {boolean} leader
 * @property {number} bundles
 * @property {Load | null} load
 * @property {{cpu: number, memory: number} | null} usage
 */

/**
 * @typedef {object} Bookie
 * @property {string} id
 * @property {string} name
 * @property {string} address
 * @property {string} rack
 * @property {string} [group]
 * @property {string} [version]
 * @property {string} state
 * @property {boolean} live
 * @property {number} freeBytes
 * @property {number} totalBytes
 * @property {number} storedBytes
 */

/**
 * @template Row
 * @typedef {import("../lib/widgets.js").Column<Row>} Column
 */

/** Stands for a figure of a node that does not answer. */
export const unknown = "–";

/** @type {Record<string, import("../lib/widgets.js").Tone>} */
const tones = { active: "good", writable: "good", cordoned: "warn", draining: "warn", stopping: "warn", down: "bad", silent: "bad", full: "bad" };

/**
 * @param {number} fraction
 * @param {string} label
 */
function usage(fraction, label) {
  return h("span", { class: "usage" }, meter(fraction, label, fraction >= 0.9 ? "bad" : fraction >= 0.75 ? "warn" : undefined), h("span", null, percent(fraction)));
}

/** @satisfies {Record<string, Column<Broker>>} */
export const brokerColumns = {
  name: { title: "Broker", cell: (b) => [h("strong", { class: "name" }, b.name), b.leader && [" ", badge("leader", "info")]] },
  state: { title: "State", cell: (b) => badge(b.state, tones[b.state]) },
  bundles: { title: "Bundles", numeric: true, cell: (b) => count(b.bundles) },
  cpu: { title: "CPU", numeric: true, cell: (b) => (b.usage ? usage(b.usage.cpu, `CPU of ${b.name}`) : unknown) },
  memory: { title: "Memory", numeric: true, cell: (b) => (b.usage ? usage(b.usage.memory, `Memory of ${b.name}`) : unknown) },
};

/** @satisfies {Record<string, Column<Bookie>>} */
export const bookieColumns = {
  name: { title: "Bookie", cell: (b) => h("strong", { class: "name" }, b.name) },
  state: { title: "State", cell: (b) => badge(b.state, tones[b.state]) },
  stored: { title: "Stored", numeric: true, cell: (b) => (b.live ? bytes(b.storedBytes) : unknown) },
  free: { title: "Free", numeric: true, cell: (b) => (b.live ? bytes(b.freeBytes) : unknown) },
  disk: { title: "Disk used", numeric: true, cell: (b) => (b.totalBytes ? usage(1 - b.freeBytes / b.totalBytes, `Disk of ${b.name}`) : unknown) },
};

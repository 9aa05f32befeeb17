// The first page: health, traffic and nodes.

import { ApiError, get, ops } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, compact, count, millis, plural, rate } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/router.js";
import { caller } from "../lib/session.js";
import { badge, card, empty, header, notice, prose, stats, table } from "../lib/widgets.js";
import { chart } from "./chart.js";
import { bookieColumns, brokerColumns, unknown } from "./nodes.js";

/**
 * @typedef {object} Traffic
 * @property {number} rateIn
 * @property {number} rateOut
 * @property {number} bytesRateIn
 * @property {number} bytesRateOut
 * @property {{p50: number, p99: number} | null} publishLatency
 * @property {number} backlog
 * @property {number} producers
 * @property {number} consumers
 */

/** @typedef {{time: number, traffic: Traffic, disk: {storedBytes: number, freeBytes: number}}} Sample */
/** @typedef {import("./nodes.js").Broker & {traffic: Traffic | null}} Broker */

/**
 * @typedef {object} Cluster
 * @property {"ok" | "degraded" | "failing"} health
 * @property {{severity: string, detail: string}[]} problems
 * @property {Broker[]} brokers
 * @property {import("./nodes.js").Bookie[]} bookies
 * @property {{reachable: boolean, members: unknown[]}} metadata
 * @property {{namespaces: number, topics: number, partitions: number}} counts
 */

const sampleEvery = 2000;
const keptMillis = 10 * 60_000;

/**
 * The server keeps no history, so the charts show what this tab has seen.
 * @type {Sample[]}
 */
let samples = [];

/** @type {Record<Cluster["health"], [string, import("../lib/widgets.js").Tone]>} */
const grades = { ok: ["Healthy", "good"], degraded: ["Degraded", "warn"], failing: ["Failing", "bad"] };

/** @param {import("../lib/router.js").Page} page */
export function overviewPage(page) {
  if (caller()?.superuser === false) {
    return [header("Overview", { note: "Only a superuser sees the cluster's health. These are the namespaces that you may use." }), ownNamespaces(page)];
  }
  /** @param {Cluster & Sample | undefined} status */
  const view = (status, old = false) => (status ? dashboard(status, old) : noBroker());
  return [header("Overview"), live(page, loadStatus, view, { every: sampleEvery, oldView: (status) => view(status, true) })];
}

/**
 * Returns nothing on a node that has no broker.
 * @param {AbortSignal} signal
 */
async function loadStatus(signal) {
  try {
    /** @type {Cluster & Sample} */
    const status = await get(`${ops}/status`, { signal });
    const { time, traffic, disk } = status;
    samples = [...samples.filter((sample) => sample.time < time && sample.time > time - keptMillis), { time, traffic, disk }];
    return status;
  } catch (error) {
    if (error instanceof ApiError && error.status === 501) return undefined;
    throw error;
  }
}

function noBroker() {
  return empty("This node is not a broker",
    "It can show the ", h("a", { href: href(["bookies"]) }, "bookies"), " and the ", h("a", { href: href(["audit"]) }, "audit trail"),
    ". For the rest, open the console at the HTTP port of any broker.");
}

/**
 * @param {Cluster & Sample} status
 * @param {boolean} old the server has stopped answering
 */
function dashboard(status, old) {
  const [grade, tone] = grades[status.health];
  const all = (/** @type {string} */ section) => ({ actions: h("a", { href: href([section]) }, `All about ${section}`) });
  return [
    status.problems.length > 0 && notice(tone, h("strong", null, grade), h("ul", null, status.problems.map((p) => h("li", null, prose(p.detail))))),
    figures(status, old),
    h("div", { class: "columns", key: "charts" },
      chart("Messages", samples, [{ name: "In", value: (s) => s.traffic.rateIn }, { name: "Out", value: (s) => s.traffic.rateOut }], rate),
      chart("Publish latency", samples,
        [{ name: "p50", value: (s) => s.traffic.publishLatency?.p50 }, { name: "p99", value: (s) => s.traffic.publishLatency?.p99 }], millis),
      chart("Backlog", samples, [{ name: "Entries", value: (s) => s.traffic.backlog }], compact),
      chart("Disk", samples, [{ name: "Stored", value: (s) => s.disk.storedBytes }], bytes, 1024),
      card("Brokers", brokerTable(status.brokers), all("brokers")),
      card("Bookies", bookieTable(status.bookies), all("bookies"))),
  ];
}

/**
 * @param {Cluster & Sample} status
 * @param {boolean} old
 */
function figures({ health, metadata, counts, traffic, disk }, old) {
  const [grade, tone] = grades[health];
  return stats([
    old ? ["Health", "Unknown", "this broker does not answer"]
      : ["Health", h("span", { class: `grade ${tone}` }, grade), metadata.reachable ? "etcd answers" : "etcd does not answer"],
    ["Bytes in", `${bytes(traffic.bytesRateIn)}/s`, plural(traffic.producers, "producer")],
    ["Bytes out", `${bytes(traffic.bytesRateOut)}/s`, plural(traffic.consumers, "consumer")],
    ["Topics", count(counts.topics), `${plural(counts.partitions, "partition")}, ${plural(counts.namespaces, "namespace")}`],
    ["Free space", bytes(disk.freeBytes), "on the live bookies"],
  ]);
}

/** @param {Broker[]} brokers */
function brokerTable(brokers) {
  const { name, state, bundles, cpu } = brokerColumns;
  /** @type {import("./nodes.js").Column<Broker>} */
  const messages = { title: "In", numeric: true, cell: (b) => (b.traffic ? rate(b.traffic.rateIn) : unknown) };
  return table("Brokers", [name, state, bundles, messages, cpu], brokers, { key: (b) => b.name, empty: "No broker is known" });
}

/** @param {import("./nodes.js").Bookie[]} bookies */
function bookieTable(bookies) {
  const { name, state, stored, disk } = bookieColumns;
  return table("Bookies", [name, state, stored, disk], bookies, { key: (b) => b.id, empty: "No bookie is known" });
}

/** @param {import("../lib/router.js").Page} page */
function ownNamespaces(page) {
  /** @param {{namespaces: {name: string, topics: number, admin: boolean}[]}} answer */
  const view = ({ namespaces }) => table("Namespaces", [
    { title: "Namespace", cell: (n) => [h("a", { class: "name", href: href(["topics", ...n.name.split("/")]) }, n.name), n.admin && [" ", badge("admin", "info")]] },
    { title: "Topics", numeric: true, cell: (n) => count(n.topics) },
  ], namespaces, { key: (n) => n.name, empty: empty("Your role has no grants", "An admin of a tenant can give it some.") });
  return live(page, (signal) => get(`${ops}/namespaces`, { signal }), view, { every: 30_000 });
}

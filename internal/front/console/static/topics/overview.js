// The tab with a topic's rates, owner, schema, partitions and producers.

import { h } from "../lib/dom.js";
import { ago, bytes, count, plural, rate, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { Pages } from "../lib/pages.js";
import { href } from "../lib/router.js";
import { badge, card, facts, notice, prose, stats, table } from "../lib/widgets.js";
import { clientColumns, dash, link, named } from "./cells.js";
import { describe, liveStats } from "./describe.js";
import { chosenPartition, partitionField, toolbarForm } from "./inputs.js";
import { TopicName } from "./name.js";
import { schemaCard } from "./schema.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/router.js").Page} Page */
/** @typedef {import("./describe.js").Topic} Topic */
/** @typedef {import("./types.js").Partition} Partition */

/** @type {import("../lib/widgets.js").Column<import("./types.js").Producer>[]} */
const producerColumns = [
  { title: "Name", cell: (p) => [named(p.producerName), p.accessMode !== "Shared" && [" ", badge(p.accessMode, "info")]] },
  ...clientColumns(),
  { title: "Messages", numeric: true, cell: (p) => rate(p.msgRateIn) },
  { title: "Bytes", numeric: true, cell: (p) => `${bytes(p.msgThroughputIn)}/s` },
];

/**
 * @param {string} title
 * @param {(partition: Partition) => string} figure
 * @returns {import("../lib/widgets.js").Column<Partition>}
 */
const figureColumn = (title, figure) => ({ title, numeric: true, cell: (p) => (p.error ? dash() : figure(p)) });

/** @type {import("../lib/widgets.js").Column<Partition>[]} */
const partitionColumns = [
  { title: "Partition", cell: (p) => h("a", { href: TopicName.parse(p.name).href(), "aria-label": `Partition ${p.index}` }, p.index) },
  {
    title: "Owner",
    cell: (p) => [named(p.owner), p.terminated && [" ", badge("terminated")], p.error && h("div", { class: "name problem" }, prose(p.error))],
  },
  figureColumn("In", (p) => rate(p.rateIn)),
  figureColumn("Out", (p) => rate(p.rateOut)),
  figureColumn("Producers", (p) => count(p.producers)),
  figureColumn("Backlog entries", (p) => count(p.backlog)),
  figureColumn("Stored", (p) => bytes(p.storageBytes)),
];

/**
 * @param {Page} page
 * @param {Topic} topic
 * @returns {Child}
 */
export function overviewTab(page, topic) {
  /** @type {Pages} */
  const producers = new Pages("Pages of producers", 10, () => traffic.redraw());
  const traffic = liveStats(page, topic, { excludeConsumers: true }, (s) => [
    stats([
      ["Messages in", rate(s.msgRateIn), `${bytes(s.msgThroughputIn)}/s`],
      ["Messages out", rate(s.msgRateOut), `${bytes(s.msgThroughputOut)}/s`],
      ["Backlog", bytes(s.backlogSize), plural(Object.keys(s.subscriptions).length, "subscription")],
      ["Stored", bytes(s.storageSize), s.offloadedStorageSize > 0 && `${bytes(s.offloadedStorageSize)} offloaded`],
      ["Last message", s.lastPublishTimeStamp ? ago(s.lastPublishTimeStamp) : dash(), s.lastPublishTimeStamp > 0 && time(s.lastPublishTimeStamp)],
    ]),
    card("Producers", producers.of(s.publishers, (rows) => table("Producers", producerColumns, rows, { empty: "No producer is connected" }))),
  ]);
  return [
    traffic,
    h("div", { class: "columns" }, detailsCard(page, topic), schemaCard(page, topic.name)),
    topic.partitions > 0 && partitionsCard(page, topic),
  ];
}

/**
 * @param {Page} page
 * @param {Topic} topic
 */
function detailsCard(page, { name, partitions }) {
  return card("Details", live(page, (signal) => describe(name, { limit: 1, ledgers: 0 }, signal), (description) => {
    const [log] = description.page;
    /** @type {[string, Child][]} */
    const place = partitions > 0 ? [["Partitions", count(description.partitions)]] : [
      ["Owner", named(log.owner)],
      ["Bundle", h("span", { class: "mono" }, link(log.bundle, href(["ring", name.tenant, name.namespace])))],
    ];
    const properties = Object.entries(description.properties ?? {});
    return [
      partitions === 0 && log.error && notice("bad", prose(log.error)),
      partitions === 0 && log.terminated && notice("info", "This topic is terminated, and takes no more messages."),
      facts([["Name", name.full], ...place, ["Created", description.created ? time(description.created) : dash()]]),
      properties.length > 0 && [h("h3", null, "Properties"), facts(properties)],
    ];
  }));
}

/**
 * @param {Page} page
 * @param {Topic} topic
 */
function partitionsCard(page, topic) {
  /** @type {Pages} */
  const pages = new Pages("Pages of partitions", 25, () => {
    page.setQuery({ partition: pages.from > 0 ? String(pages.from) : "" });
    void region.refresh();
  });
  pages.reveal(chosenPartition(topic, page.query));
  const region = live(page, (signal) => describe(topic.name, { from: pages.from, limit: pages.size, ledgers: 0 }, signal), (description) => [
    table("Partitions", partitionColumns, description.page, { key: (p) => p.name }),
    pages.controls(description.partitions),
  ]);
  const jump = topic.partitions > pages.size &&
    toolbarForm((form) => pages.turnTo(chosenPartition(topic, form)), partitionField(topic, ""), h("button", null, "Go"));
  return card("Partitions", region, { actions: jump && h("div", { class: "jump" }, jump) });
}

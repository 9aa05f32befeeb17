// The tab that shows where a log's ledgers are stored.

import { h } from "../lib/dom.js";
import { bytes, count, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, button, notice, prose, stats, table } from "../lib/widgets.js";
import { dash, named, since } from "./cells.js";
import { describe } from "./describe.js";
import { chosenLog, chosenPartition, partitionField, toolbarForm } from "./inputs.js";

/** @typedef {import("./types.js").Ledger} Ledger */

const firstLedgers = 50;
/** The most that the server gives. */
const maxLedgers = 1000;

/** @param {Ledger} ledger */
function bookies({ ensembles, offloaded }) {
  if (ensembles.length === 0) return offloaded ? h("span", { class: "muted" }, "Only in the object store") : dash();
  return ensembles.map((ensemble) => h("div", { class: "row ensemble" },
    ensemble.bookies.map(({ name, live: running }) => (running ? badge(name) : badge(`${name} (down)`, "bad"))),
    ensembles.length > 1 && h("small", { class: "muted" }, `from entry ${count(ensemble.firstEntry)}`)));
}

/** @type {import("../lib/widgets.js").Column<Ledger>[]} */
const columns = [
  { title: "Ledger", cell: (ledger) => h("span", { class: "mono" }, ledger.id) },
  {
    title: "State",
    cell: (ledger) => [badge(ledger.state, ledger.state === "open" ? "good" : undefined), ledger.offloaded && [" ", badge("offloaded", "info")]],
  },
  { title: "Bookies", cell: bookies },
  {
    title: "Copies",
    cell: ({ ensembleSize, writeQuorum, ackQuorum }) =>
      (ensembleSize > 0 ? `${writeQuorum} on ${plural(ensembleSize, "bookie")}, ${ackQuorum} to confirm` : dash()),
  },
  { title: "Entries", numeric: true, cell: (ledger) => count(ledger.entries) },
  { title: "Size", numeric: true, cell: (ledger) => bytes(ledger.bytes) },
  { title: "Last entry", numeric: true, cell: (ledger) => since(ledger.lastTime) },
];

/**
 * @param {import("../lib/router.js").Page} page
 * @param {import("./describe.js").Topic} topic
 * @returns {import("../lib/dom.js").Child}
 */
export function ledgersTab(page, topic) {
  let ledgers = firstLedgers;

  function showMore() {
    ledgers = Math.min(4 * ledgers, maxLedgers);
    return region.refresh();
  }

  /** @param {FormData} form */
  function showPartition(form) {
    ledgers = firstLedgers;
    page.setQuery({ partition: String(chosenPartition(topic, form)) });
    return region.refresh();
  }

  const region = live(page, (signal) => describe(chosenLog(topic, page.query), { limit: 1, ledgers }, signal), ({ page: [log] }) => [
    log.error && notice("bad", prose(log.error)),
    stats([["Ledgers", count(log.ledgerCount)], ["Entries", count(log.entries)], ["Stored", bytes(log.storageBytes)], ["Owner", named(log.owner)]]),
    table("Ledgers", columns, log.ledgers.toReversed(), { key: (ledger) => ledger.id, empty: log.error ? "Its ledgers are unknown" : "No ledgers" }),
    log.ledgers.length < log.ledgerCount && h("div", { class: "pager row" },
      h("span", { class: "muted" }, `The newest ${count(log.ledgers.length)} of ${count(log.ledgerCount)}`),
      ledgers < maxLedgers && button("Show more", showMore)),
  ], { every: 10_000 });
  return [
    topic.partitions > 0 && toolbarForm(showPartition, partitionField(topic, chosenPartition(topic, page.query)), h("button", null, "Show")),
    region,
  ];
}

// The bookies, and the repair of the ledgers on them.

import { get, ops } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, bytes, count, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, card, facts, header, notice, prose, stats, table } from "../lib/widgets.js";
import { bookieColumns } from "./nodes.js";

/** @typedef {import("./nodes.js").Bookie} Bookie */

/**
 * @typedef {object} Repair
 * @property {boolean} current
 * @property {string} auditor
 * @property {string} [lastFullAudit]
 * @property {number} underReplicatedLedgers
 * @property {number} waitingForBookies
 * @property {string[]} [waitingForGroups]
 * @property {Record<string, number> | null} remaining ledgers, by the id of a departing bookie
 * @property {number} lostLedgerCount
 * @property {{id: number | string, topic: string}[] | null} lostLedgers
 * @property {string[] | null} unreachableBookies
 * @property {{done: boolean, remainingLedgers: number}} [replication]
 */

/** @param {import("../lib/router.js").Page} page */
export function bookiesPage(page) {
  return [
    header("Bookies", { note: "A bookie stores the entries of ledgers. When one is lost, repair copies its share to the others." }),
    live(page, load, ([bookies, repair]) => [totals(bookies), bookieTable(bookies, repair), repairCard(repair), repair.lostLedgerCount > 0 && lostCard(repair)]),
  ];
}

/**
 * The list calls a bookie writable until its lease runs out. One that does not answer is silent, as in the status.
 * @param {AbortSignal} signal
 * @returns {Promise<[Bookie[], Repair]>}
 */
async function load(signal) {
  /** @type {[Bookie[], Repair]} */
  const [bookies, repair] = await Promise.all([get(`${ops}/bookies`, { signal }), get(`${ops}/repair`, { signal })]);
  const isSilent = (/** @type {Bookie} */ b) => b.live && !isRetired(b) && repair.unreachableBookies?.includes(b.name);
  return [bookies.map((b) => (isSilent(b) ? { ...b, state: "silent" } : b)), repair];
}

/** @param {Bookie} bookie */
const isRetired = ({ state }) => state === "decommissioned" || state === "superseded";

/** @param {Bookie[]} bookies */
function totals(bookies) {
  const sum = (/** @type {"storedBytes" | "freeBytes" | "totalBytes"} */ size) => bytes(bookies.reduce((total, b) => total + b[size], 0));
  const present = bookies.filter((b) => !isRetired(b));
  return stats([
    ["Writable", count(present.filter((b) => b.state === "writable").length), `of ${plural(present.length, "bookie")}`],
    ["Stored", sum("storedBytes"), "every copy counts"],
    ["Free", sum("freeBytes"), `of ${sum("totalBytes")}`],
  ]);
}

/**
 * @param {Bookie[]} bookies
 * @param {Repair} repair
 */
function bookieTable(bookies, { remaining }) {
  const { name, state, stored, free, disk } = bookieColumns;
  return table("Bookies", [
    { ...name, cell: (b) => [name.cell(b), h("div", { class: "detail nowrap" }, b.address)] },
    { ...state, cell: (b) => [state.cell(b), !!remaining?.[b.id] && h("div", { class: "detail" }, `${plural(remaining[b.id], "ledger")} to move`)] },
    { title: "Rack", cell: (b) => h("span", { class: "name" }, b.rack || "–", b.group && ` in ${b.group}`) },
    { title: "Version", cell: (b) => h("span", { class: "name muted" }, b.version) },
    stored,
    free,
    disk,
  ], bookies, { key: (b) => b.id, empty: "No bookie is known" });
}

/** @param {Repair} repair */
function repairCard(repair) {
  const { current, underReplicatedLedgers, waitingForBookies, waitingForGroups, unreachableBookies, replication } = repair;
  let verdict = badge("every ledger has its copies", "good");
  if (repair.lostLedgerCount > 0) verdict = badge("entries are lost", "bad");
  else if (!current) verdict = badge("the auditor has yet to look", "info");
  else if (underReplicatedLedgers > 0) verdict = badge("copies are missing", "warn");
  else if (unreachableBookies?.length) verdict = badge("some copies are out of reach", "warn");
  return card("Repair", [
    waitingForBookies > 0 && notice("warn",
      `Add a bookie${waitingForGroups ? ` to ${waitingForGroups.join(", ")}` : ""}: there is nowhere to copy ${plural(waitingForBookies, "ledger")}.`),
    !!unreachableBookies?.length && notice("warn", `This node cannot reach ${unreachableBookies.join(", ")}.`),
    replication && !replication.done && notice("info", `Raising ledgers to the default quorums: ${count(replication.remainingLedgers)} to go.`),
    facts([
      ["Ledgers short of copies", current ? count(underReplicatedLedgers) : "not known yet"],
      ["Auditor", repair.auditor || "none yet"],
      ["Last full audit", repair.lastFullAudit ? ago(repair.lastFullAudit) : "none yet"],
    ]),
  ], { note: verdict });
}

/** @param {Repair} repair */
function lostCard({ lostLedgerCount, lostLedgers }) {
  return card("Ledgers with lost entries", [
    notice("bad", prose(`No bookie within reach has some entries of ${plural(lostLedgerCount, "ledger")}. ` +
      "Bring the bookies back, or give the entries up with `geminga bookies accept-loss`.")),
    table("Ledgers with lost entries", [
      { title: "Ledger", cell: (ledger) => ledger.id },
      { title: "Topic", cell: (ledger) => h("span", { class: "name" }, ledger.topic || "a deleted one") },
    ], lostLedgers ?? []),
  ]);
}

// Runs doctor, and shows what it finds.

import { jsonLines, ops, request } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h, patch } from "../lib/dom.js";
import { count, plural, time } from "../lib/format.js";
import { badge, button, card, empty, facts, failure, field, header, meter, notice, prose, select, stats } from "../lib/widgets.js";

/**
 * @typedef {object} Finding
 * @property {string} id
 * @property {"damage" | "unchecked" | "warning"} severity
 * @property {string} check
 * @property {string} subject
 * @property {string} [subscription]
 * @property {number | string} [ledger]
 * @property {string} problem
 * @property {string} remedy
 * @property {string} [repair] what doctor can safely do about it
 */

/**
 * @typedef {object} Report
 * @property {boolean} healthy
 * @property {Record<"topics" | "partitions" | "subscriptions" | "ledgers" | "brokers", number>} checked
 * @property {number} damage
 * @property {number} unchecked
 * @property {number} warnings
 * @property {Finding[] | null} findings
 */

/** @typedef {{stage: string, done: number, total: number}} Progress */

/** @type {Record<Finding["severity"], import("../lib/widgets.js").Tone>} */
const tones = { damage: "bad", unchecked: "info", warning: "warn" };

/** @type {[string, string][]} */
const stuckAfters = [["1m", "1 minute"], ["10m", "10 minutes"], ["1h", "1 hour"], ["24h", "1 day"]];

/**
 * A run can be long, so its report is still there after a look at another page.
 * @type {{report: Report, at: number} | undefined}
 */
let last;

/**
 * Returns the last line of one of doctor's answers.
 * @param {Response} response
 * @param {(progress: Progress) => void} [onProgress]
 */
async function conclusion(response, onProgress) {
  for await (const line of jsonLines(response)) {
    if (line.error) throw new Error(line.error);
    if (line.done) return line;
    if (line.progress) onProgress?.(line.progress);
  }
  throw new Error("The answer was cut short. Run doctor again.");
}

/** @param {import("../lib/router.js").Page} page */
export function doctorPage(page) {
  const verdict = h("div", { role: "status" });
  const results = h("div", { class: "stack" });
  const stuckAfter = select("stuckAfter", stuckAfters, "1h");

  /** @param {Progress} progress */
  function showProgress({ stage, done, total }) {
    patch(results, empty("Checking…", stage, total > 0 && [` ${count(done)} of ${count(total)} `, meter(done / total, "Progress")]));
  }

  function showReport() {
    if (!last) {
      patch(results, empty("Doctor has not run yet", "It reads all metadata, and asks every bookie and broker. It changes nothing, and leaving this page stops it."));
      return;
    }
    const { report, at } = last;
    patch(verdict, verdictOf(report, at));
    patch(results, totals(report), report.findings?.map((finding) => findingCard(finding, async () => (await repair(finding)) && run())));
  }

  async function run() {
    last = undefined;
    patch(verdict);
    showProgress({ stage: "", done: 0, total: 0 });
    try {
      const response = await request("GET", `${ops}/doctor`, { query: { stuckAfter: stuckAfter.value }, signal: page.signal });
      last = { report: (await conclusion(response, showProgress)).report, at: Date.now() };
      showReport();
    } catch (error) {
      patch(results, failure(error));
    }
  }

  showReport();
  return [
    header("Doctor", {
      note: "Checks that the catalog, the ledgers and the brokers agree.",
      actions: h("div", { class: "toolbar" }, field("A backlog is stuck after", stuckAfter), button("Run doctor", run, { kind: "primary" })),
    }),
    verdict,
    results,
  ];
}

/**
 * @param {Report} report
 * @param {number} at
 */
function verdictOf({ healthy, damage, unchecked, warnings, findings }, at) {
  const unlisted = damage + unchecked + warnings - (findings?.length ?? 0);
  const tone = damage > 0 ? "bad" : healthy && warnings === 0 ? "good" : "warn";
  let headline = damage > 0 ? `Damage in ${plural(damage, "place")}.` : "No damage was found.";
  if (unchecked > 0) headline += ` ${plural(unchecked, "thing")} could not be checked.`;
  if (warnings > 0) headline += ` ${plural(warnings, "warning")}.`;
  return notice(tone, h("strong", null, headline), ` Checked at ${time(at)}.`, unlisted > 0 && ` The list leaves out ${plural(unlisted, "finding")}.`);
}

/** @param {Report} report */
function totals({ checked }) {
  return stats([
    ["Topics checked", count(checked.topics)], ["Partitions", count(checked.partitions)], ["Subscriptions", count(checked.subscriptions)],
    ["Ledgers", count(checked.ledgers)], ["Brokers", count(checked.brokers)],
  ]);
}

/**
 * @param {Finding} finding
 * @param {() => unknown} onRepair
 */
function findingCard(finding, onRepair) {
  /** @type {[string, import("../lib/dom.js").Child][]} */
  const pairs = [["Subscription", finding.subscription], ["Ledger", finding.ledger], ["Problem", prose(finding.problem)], ["Remedy", prose(finding.remedy)]];
  return card(finding.subject, facts(pairs.filter(([, value]) => value)), {
    note: [badge(finding.severity, tones[finding.severity]), " ", finding.check],
    actions: finding.repair && button("Repair", onRepair, { label: `Repair ${finding.subject}` }),
  });
}

/** @param {Finding} finding */
function repair(finding) {
  return ask({
    title: `Repair ${finding.subject}?`,
    body: `Doctor checks again, and if it finds the same, will ${finding.repair}.`,
    confirm: "Repair",
    danger: true,
    async act() {
      const { outcomes } = await conclusion(await request("POST", `${ops}/doctor/repair`, { body: { findings: [finding.id] } }));
      if (!outcomes[0].done) throw new Error(outcomes[0].reason);
      return "The repair was made.";
    },
  });
}

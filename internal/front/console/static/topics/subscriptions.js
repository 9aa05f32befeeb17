// The tab that lists who reads a topic: its subscriptions, and Kafka's groups.

import { h } from "../lib/dom.js";
import { count, plural, rate } from "../lib/format.js";
import { live } from "../lib/live.js";
import { Pages } from "../lib/pages.js";
import { href } from "../lib/router.js";
import { badge, card, table } from "../lib/widgets.js";
import { dash, link } from "./cells.js";
import { liveStats } from "./describe.js";
import { groupsTable, loadGroups } from "./groups.js";
import { cause, progressBadge } from "./stalls.js";

/** @typedef {import("./types.js").Subscription} Subscription */

/**
 * In messages, or in entries if the broker could not count those in time.
 * @param {Subscription} subscription
 */
export function backlogOf({ backlogMessages, msgBacklog }) {
  return backlogMessages >= 0 ? count(backlogMessages) : plural(msgBacklog, "entry", "entries");
}

/** @param {Subscription} subscription */
function waitsFor({ stallReasons: [first, ...others] }) {
  if (!first) return dash();
  return h("span", { class: "name" }, cause(first), others.length > 0 && h("span", { class: "muted" }, ` And ${plural(others.length, "more reason")}.`));
}

/**
 * @param {import("../lib/router.js").Page} page
 * @param {import("./describe.js").Topic} topic
 * @returns {import("../lib/dom.js").Child}
 */
export function subscriptionsTab(page, topic) {
  const { name } = topic;
  /** @type {import("../lib/widgets.js").Column<[string, Subscription]>[]} */
  const columns = [
    { title: "Subscription", cell: ([id, s]) => [link(id, name.href(["subscriptions", id])), !s.isDurable && [" ", badge("not durable")]] },
    { title: "Type", cell: ([, s]) => (s.consumers.length > 0 ? s.type : dash()) },
    { title: "Consumers", numeric: true, cell: ([, s]) => count(s.consumers.length) },
    { title: "Out", numeric: true, cell: ([, s]) => rate(s.msgRateOut) },
    { title: "Backlog", numeric: true, cell: ([, s]) => backlogOf(s) },
    { title: "State", cell: ([, s]) => progressBadge(s) },
    { title: "Why", cell: ([, s]) => waitsFor(s) },
  ];
  /** @type {Pages} */
  const pages = new Pages("Pages of subscriptions", 50, () => region.redraw());
  const region = liveStats(page, topic, { excludePublishers: true }, ({ subscriptions }) =>
    card("Subscriptions", pages.of(Object.entries(subscriptions), (rows) =>
      table("Subscriptions", columns, rows, { key: ([id]) => id, empty: "No subscriptions" }))));
  return [region, name.persistent && groupsCard(page, topic.isPartition ? name.whole() : name)];
}

/**
 * @param {import("../lib/router.js").Page} page
 * @param {import("./name.js").TopicName} name
 */
function groupsCard(page, { tenant, namespace, full }) {
  return card("Kafka groups", live(page, (signal) => loadGroups(tenant, namespace, { topic: full }, signal), ({ groups, total }) => [
    groupsTable(tenant, namespace, groups, "No group reads this topic"),
    total > groups.length && h("p", { class: "muted" },
      `These are the first of ${count(total)}. `, link("Search the namespace's groups", href(["groups", tenant, namespace]))),
  ]));
}

// A Kafka group's page: why it is stuck, its lag in each partition, and its members.

import { get, ops, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { Pages } from "../lib/pages.js";
import { href } from "../lib/router.js";
import { badge, card, header, meter, notice, prose, stats, table } from "../lib/widgets.js";
import { dash, named, since } from "./cells.js";
import { lagOf, stuckTitle, topicLink } from "./groups.js";

/** @typedef {import("./types.js").GroupDescription} GroupDescription */

/** @type {import("../lib/widgets.js").Column<import("./types.js").Member>[]} */
const memberColumns = [
  { title: "Client id", cell: (m) => named(m.clientId) },
  { title: "Member id", cell: (m) => h("span", { class: "mono name" }, m.id) },
  { title: "Instance id", cell: (m) => named(m.instanceId) },
  { title: "Host", cell: (m) => h("span", { class: "mono nowrap" }, m.host.replace(/^\//, "")) },
  { title: "Partitions", numeric: true, cell: (m) => count(m.partitions) },
];

/** @param {string} digits */
const offset = (digits) => (digits === "-1" ? dash() : h("span", { class: "mono" }, digits));

/**
 * @param {GroupDescription} group
 * @returns {import("../lib/widgets.js").Column<import("./types.js").GroupPartition>[]}
 */
function partitionColumns({ members, partitions }) {
  const clients = new Map(members.map((member) => [member.id, member.clientId]));
  const worst = partitions.reduce((most, { lag }) => Math.max(most, lag), 1);
  return [
    { title: "Topic", cell: (p) => topicLink(p.topic) },
    { title: "Partition", numeric: true, cell: (p) => p.partition },
    { title: "Committed", numeric: true, cell: (p) => offset(p.committed) },
    { title: "End", numeric: true, cell: (p) => offset(p.end) },
    { title: "Lag", numeric: true, cell: (p) => (p.lag < 0 ? dash() : [count(p.lag), " ", meter(p.lag / worst, "Against the largest lag")]) },
    { title: "Last commit", cell: (p) => since(p.commitTime) },
    { title: "Member", cell: ({ member }) => h("span", { title: member }, named(member && (clients.get(member) || member))) },
    { title: "Stuck", cell: (p) => (p.stuck ? badge(stuckTitle(p.stuck), "bad") : dash()) },
  ];
}

/** @param {import("../lib/router.js").Page} page */
export function groupPage(page) {
  const { tenant, namespace, group: id } = page.params;
  /** @type {Pages} */
  const partitions = new Pages("Pages of partitions", 25, () => region.redraw());
  /** @type {Pages} */
  const members = new Pages("Pages of members", 25, () => region.redraw());
  const region = live(page, (signal) => get(ops + path`/group/${tenant}/${namespace}`, { query: { id }, signal }), (/** @type {GroupDescription} */ group) => [
    group.stuck.length > 0 && notice("bad", h("strong", null, "Stuck"), h("ul", null, group.stuck.map(({ detail }) => h("li", null, prose(detail))))),
    stats([
      ["Lag", lagOf(group), group.lagUnknown ? `unknown in ${plural(group.lagUnknown, "partition")}` : "records"],
      ["State", group.state.replace(/\B(?=[A-Z])/g, " ")],
      ["Members", count(group.memberCount)],
      ["Protocol", group.type, group.assignor && named(group.assignor)],
      ["Coordinator", named(group.coordinator)],
    ]),
    card("Partitions", partitions.of(group.partitions, (rows) =>
      table("Partitions", partitionColumns(group), rows, { key: (p) => `${p.topic} ${p.partition}`, empty: "No offsets and no assignments" }))),
    card("Members", members.of(group.members, (rows) => table("Members", memberColumns, rows, { key: (m) => m.id, empty: "No members" }))),
  ]);
  return [header(id, { crumbs: [[`Kafka groups of ${tenant}/${namespace}`, href(["groups", tenant, namespace])]] }), region];
}

// The page that lists a namespace's Kafka groups.

import { get, ops, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { lastNamespace, namespacePicker } from "../lib/namespaces.js";
import { href } from "../lib/router.js";
import { badge, empty, header, table } from "../lib/widgets.js";
import { dash, link } from "./cells.js";
import { TopicName } from "./name.js";
import { searchable } from "./search.js";

/** @typedef {import("./types.js").Group} Group */

const maxListedTopics = 3;

/** @type {Record<string, string | undefined>} */
const stuckTitles = {
  no_members: "No members",
  rebalancing: "Rebalancing",
  unassigned_partitions: "Unassigned",
  offset_out_of_range: "Offset out of range",
  no_recent_commit: "Not committing",
};

/** @param {string} reason */
export const stuckTitle = (reason) => stuckTitles[reason] ?? reason;

/** @param {Group} group */
export const lagOf = ({ lag, lagUnknown }) => (lagUnknown ? "at least " : "") + count(lag);

/**
 * @param {string} tenant
 * @param {string} namespace
 * @param {Record<string, string | number>} query
 * @param {AbortSignal} signal
 * @returns {Promise<{groups: Group[], total: number, next?: string}>}
 */
export async function loadGroups(tenant, namespace, query, signal) {
  return get(ops + path`/groups/${tenant}/${namespace}`, { query, signal });
}

/** @param {string} full */
export function topicLink(full) {
  const name = TopicName.parse(full);
  return link(name.local, name.href());
}

/** @param {Group} group */
function topicsOf({ topics }) {
  if (topics.length === 0) return dash();
  return [
    topics.slice(0, maxListedTopics).map((topic, i) => [i > 0 && ", ", topicLink(topic)]),
    topics.length > maxListedTopics && h("span", { class: "muted" }, ` and ${plural(topics.length - maxListedTopics, "other")}`),
  ];
}

/**
 * @param {string} tenant
 * @param {string} namespace
 * @param {Group[]} groups
 * @param {import("../lib/dom.js").Child} ifNone
 */
export function groupsTable(tenant, namespace, groups, ifNone) {
  return table("Kafka groups", [
    { title: "Group", cell: (g) => link(g.id, href(["group", tenant, namespace, g.id])) },
    { title: "Topics", cell: topicsOf },
    { title: "Members", numeric: true, cell: (g) => count(g.memberCount) },
    { title: "Lag", numeric: true, cell: lagOf },
    { title: "State", cell: (g) => badge(g.state, g.state === "Stable" ? "good" : g.state === "Empty" ? undefined : "warn") },
    { title: "Stuck", cell: (g) => (g.stuck.length > 0 ? g.stuck.map(({ reason }) => [badge(stuckTitle(reason), "bad"), " "]) : dash()) },
  ], groups, { key: (g) => g.id, empty: ifNone });
}

/** @param {import("../lib/router.js").Page} page */
export function groupsPage(page) {
  const [tenant, namespace] = page.params.tenant ? [page.params.tenant, page.params.namespace] : lastNamespace();
  const { box, results } = searchable(page, "Search groups",
    (query, signal) => loadGroups(tenant, namespace, query, signal),
    ({ groups }, search) => groupsTable(tenant, namespace, groups,
      empty(search ? "No group matches" : "No groups", "A group is listed while it has members or offsets, if you may consume under its name.")));
  return [
    header("Kafka groups"),
    h("div", { class: "toolbar" }, box, namespacePicker(page, `${tenant}/${namespace}`, (...chosen) => page.go(href(["groups", ...chosen])))),
    results,
  ];
}

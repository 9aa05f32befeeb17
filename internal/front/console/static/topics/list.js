// The page that searches topics, in one namespace or in all.

import { get, ops } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { namespacePicker } from "../lib/namespaces.js";
import { href } from "../lib/router.js";
import { badge, empty, header, table } from "../lib/widgets.js";
import { dash, link } from "./cells.js";
import { TopicName } from "./name.js";
import { searchable } from "./search.js";

/** @typedef {import("./types.js").TopicSummary} TopicSummary */

/** @type {import("../lib/widgets.js").Column<Omit<TopicSummary, "name"> & {name: TopicName}>[]} */
const columns = [
  { title: "Topic", cell: ({ name }) => [link(name.local, name.href()), !name.persistent && [" ", badge("non-persistent")]] },
  { title: "Namespace", cell: ({ name }) => link(...name.crumbs[1]) },
  { title: "Partitions", numeric: true, cell: ({ partitions }) => (partitions > 0 ? count(partitions) : dash()) },
  { title: "Created", numeric: true, cell: ({ created }) => (created ? time(created) : dash()) },
];

/** @param {import("../lib/router.js").Page} page */
export function listPage(page) {
  const { tenant, namespace } = page.params;
  const current = tenant ? `${tenant}/${namespace}` : "";
  const shown = columns.filter(({ title }) => !current || title !== "Namespace");
  const { box, results } = searchable(page, "Search topics",
    (query, signal) => get(`${ops}/topics`, { query: { ...query, namespace: current }, signal }),
    (/** @type {{topics: TopicSummary[], total: number}} */ { topics }, search) =>
      table("Topics", shown, topics.map((topic) => ({ ...topic, name: TopicName.parse(topic.name) })), {
        key: ({ name }) => name.full,
        empty: empty(search ? "No topic matches" : "No topics", "A topic is listed if you may produce to it or consume from it."),
      }));
  return [
    current ? header(`Topics of ${current}`, { crumbs: [["All topics", href(["topics"])]] }) : header("Topics"),
    h("div", { class: "toolbar" }, box,
      namespacePicker(page, current, (...chosen) => page.go(href(["topics", ...chosen], { search: page.query.get("search") ?? "" })))),
    results,
  ];
}

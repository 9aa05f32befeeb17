// A topic's page: its heading, its tabs, and its deletion.

import { send } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h, patch } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { href } from "../lib/router.js";
import { button, header, tabs } from "../lib/widgets.js";
import { link } from "./cells.js";
import { withTopic } from "./describe.js";
import { checkbox } from "./inputs.js";
import { ledgersTab } from "./ledgers.js";
import { messagesTab } from "./messages.js";
import { TopicName } from "./name.js";
import { overviewTab } from "./overview.js";
import { sendTab } from "./send.js";
import { subscriptionsTab } from "./subscriptions.js";

/** @typedef {import("./describe.js").Topic} Topic */

const allTabs = [
  { id: "overview", title: "Overview", render: overviewTab },
  { id: "subscriptions", title: "Subscriptions", render: subscriptionsTab },
  { id: "messages", title: "Messages", render: messagesTab, needsLog: true },
  { id: "send", title: "Send", render: sendTab },
  { id: "ledgers", title: "Ledgers", render: ledgersTab, needsLog: true },
];

/** @param {import("../lib/router.js").Page} page */
export function topicPage(page) {
  const name = TopicName.of(page);
  const offered = allTabs.filter((tab) => name.persistent || !tab.needsLog);
  const current = offered.find((tab) => tab.id === page.params.tab) ?? offered[0];
  const actions = h("div", { class: "topic-actions row" });
  return [
    header(name.local, { crumbs: name.crumbs, actions }),
    tabs("Topic", offered.map((tab) => [tab.title, name.href([tab.id]), tab === current])),
    withTopic(page, name, (topic) => {
      patch(actions, topic.isPartition
        ? h("span", { class: "muted" }, "A partition of ", link(name.whole().local, name.whole().href()))
        : button("Delete topic", () => deleteTopic(page, topic), { kind: "danger" }));
      return current.render(page, topic);
    }),
  ];
}

/**
 * @param {import("../lib/router.js").Page} page
 * @param {Topic} topic
 */
async function deleteTopic(page, { name, partitions }) {
  const deleted = await ask({
    title: `Delete ${name.local}?`,
    body: [
      h("p", null, h("span", { class: "name" }, name.full), partitions > 0 && ` (${plural(partitions, "partition")})`,
        " is deleted with its messages, subscriptions and schemas. While the trash keeps it, a superuser can restore it."),
      checkbox("force", "Force: disconnect its producers and consumers"),
    ],
    confirm: "Delete",
    danger: true,
    async act(form) {
      await send("DELETE", name.adminRoute + (partitions > 0 ? "/partitions" : ""), { query: { force: form.has("force") } });
      return `Deleted ${name.local}`;
    },
  });
  if (deleted) page.go(href(["topics", name.tenant, name.namespace]));
}

// A subscription's page: its backlog, why that does not move, and its consumers.

import { h } from "../lib/dom.js";
import { bytes, count, duration, rate } from "../lib/format.js";
import { Pages } from "../lib/pages.js";
import { badge, button, card, empty, header, notice, stats, table } from "../lib/widgets.js";
import { clientColumns, dash, named, since } from "./cells.js";
import { clearBacklog, deleteSubscription, reset, skip } from "./cursor.js";
import { liveStats, withTopic } from "./describe.js";
import { TopicName } from "./name.js";
import { cause, progress, remedy } from "./stalls.js";
import { backlogOf } from "./subscriptions.js";

/** @typedef {import("./types.js").Subscription} Subscription */

/** Each of a thousand consumers may have a reason of its own. */
const maxReasons = 10;

/** @param {import("../lib/router.js").Page} page */
export function subscriptionPage(page) {
  const name = TopicName.of(page);
  const id = page.params.subscription;
  const list = name.href(["subscriptions"]);
  const actions = h("div", { class: "row" });
  return [
    header(id, { crumbs: [...name.crumbs, [name.local, list]], actions }),
    withTopic(page, name, (topic) => {
      /** @type {Pages} */
      const consumers = new Pages("Pages of consumers", 50, () => region.redraw());
      const region = liveStats(page, topic, { excludePublishers: true, getEarliestTimeInBacklog: true }, ({ subscriptions }) =>
        Object.hasOwn(subscriptions, id) ? view(subscriptions[id], consumers) : empty("No such subscription", "It may be in the trash."));
      /** @param {typeof reset} act */
      const move = (act) => async () => (await act(topic, id)) && void region.refresh();
      if (name.persistent) actions.append(button("Reset", move(reset)), button("Skip", move(skip)), button("Clear backlog", move(clearBacklog)));
      actions.append(button("Delete subscription", async () => (await deleteSubscription(topic, id)) && page.go(list), { kind: "danger" }));
      return region;
    }),
  ];
}

/**
 * @param {Subscription} s
 * @param {Pages} pages
 */
function view(s, pages) {
  const { state, tone } = progress(s);
  const unlisted = s.stallReasons.length - maxReasons;
  /** @type {import("../lib/widgets.js").Column<import("./types.js").Consumer>[]} */
  const columns = [
    { title: "Name", cell: (c) => [named(c.consumerName), c.consumerName === s.activeConsumerName && [" ", badge("active", "good")]] },
    ...clientColumns(),
    { title: "Out", numeric: true, cell: (c) => rate(c.msgRateOut) },
    { title: "Room in queue", numeric: true, cell: (c) => count(Math.max(0, c.availablePermits)) },
    { title: "Unacknowledged", numeric: true, cell: (c) => count(c.unackedMessages) },
    { title: "Last acknowledged", numeric: true, cell: (c) => since(c.lastAckedTimestamp) },
  ];
  return [
    notice(tone, h("strong", null, state), s.stallReasons.length > 0 && h("ul", null,
      s.stallReasons.slice(0, maxReasons).map((stall) => h("li", null, cause(stall), h("div", { class: "muted" }, remedy(stall)))),
      unlisted > 0 && h("li", null, `And ${count(unlisted)} more.`))),
    stats([
      ["Backlog", backlogOf(s), bytes(s.backlogSize)],
      ["Oldest in backlog", s.oldestBacklogMessageAgeSeconds >= 0 ? duration(s.oldestBacklogMessageAgeSeconds) : dash()],
      ["Unacknowledged", count(s.unackedMessages)],
      ["Delayed", count(s.msgDelayed)],
      ["Messages out", rate(s.msgRateOut), `${rate(s.msgRateRedeliver)} redelivered`],
    ]),
    card("Consumers", pages.of(s.consumers, (rows) => table("Consumers", columns, rows, { empty: "No consumers" })),
      { note: s.consumers.length > 0 && s.type }),
  ];
}

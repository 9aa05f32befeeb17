// The acts that move or delete a subscription. Each asks first, and says whether it was done.

import { send } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { field } from "../lib/widgets.js";
import { checkbox, chosenLog, chosenPosition, partitionField, positionFields } from "./inputs.js";
import { readMessage } from "./message.js";
import { parseID } from "./messageid.js";

/** @typedef {import("./describe.js").Topic} Topic */

/** Only a time moves all partitions in one request, so these stand for their ends. */
const endTimes = { earliest: -1, latest: Date.UTC(9999, 0) };

/**
 * @param {Topic} topic
 * @param {string} subscription
 */
export function reset(topic, subscription) {
  return ask({
    title: `Reset ${subscription}?`,
    body: [
      h("p", null, "What comes before the new position counts as acknowledged, and all from there on is delivered again. Consumers reconnect. ",
        topic.partitions > 0 && "A reset to a message moves one partition; any other moves them all."),
      h("div", { class: "toolbar" }, positionFields("Go on from", { at: "earliest" }, topic.partitions > 0 && partitionField(topic, ""))),
    ],
    confirm: "Reset",
    danger: true,
    async act(form) {
      const to = chosenPosition(form);
      const route = `${topic.name.subscriptionRoute(subscription)}/resetcursor`;
      if (to.at === "id") await resetToMessage(chosenLog(topic, form), subscription, to.id);
      else if (to.at === "time") await send("POST", `${route}/${to.millis}`);
      else if (topic.partitions > 0) await send("POST", `${route}/${endTimes[to.at]}`);
      else await send("POST", route, { body: to.at });
      return `Reset ${subscription}`;
    },
  });
}

/**
 * The server takes any id and goes on from the next message, so one that is mistyped,
 * or another partition's, could drop a whole backlog.
 * @param {import("./name.js").TopicName} log
 * @param {string} subscription
 * @param {string} pasted
 */
async function resetToMessage(log, subscription, pasted) {
  const { id, doubt } = parseID(pasted, log);
  if (doubt) throw new Error(doubt);
  const message = await readMessage(log, id, { decode: false });
  const [ledger, entry, index = "-1"] = message.id.split(":");
  // As text, since a number would round a ledger's id.
  const raw = `{"ledgerId": ${ledger}, "entryId": ${entry}, "batchIndex": ${index}}`;
  await send("POST", `${log.subscriptionRoute(subscription)}/resetcursor`, { raw });
}

/**
 * @param {Topic} topic
 * @param {string} subscription
 */
export function skip(topic, subscription) {
  return ask({
    title: `Skip entries of ${subscription}?`,
    body: [
      h("p", null, "The oldest entries of the backlog count as acknowledged. A batch of messages is one entry."),
      h("div", { class: "toolbar" }, topic.partitions > 0 && partitionField(topic, ""),
        field("Entries", h("input", { type: "number", name: "entries", min: 1, max: Number.MAX_SAFE_INTEGER, value: 1, required: true }))),
    ],
    confirm: "Skip",
    danger: true,
    async act(form) {
      const entries = Number(form.get("entries"));
      await send("POST", `${chosenLog(topic, form).subscriptionRoute(subscription)}/skip/${entries}`);
      return `Skipped up to ${plural(entries, "entry", "entries")}`;
    },
  });
}

/**
 * @param {Topic} topic
 * @param {string} subscription
 */
export function clearBacklog({ name, partitions }, subscription) {
  return ask({
    title: `Clear the backlog of ${subscription}?`,
    body: `Every message in it${partitions > 0 ? ", on all partitions," : ""} counts as acknowledged. ` +
      "Those that neither retention nor another subscription keeps are then deleted, and do not go to the trash.",
    confirm: "Clear",
    danger: true,
    async act() {
      await send("POST", `${name.subscriptionRoute(subscription)}/skip_all`);
      return `Cleared the backlog of ${subscription}`;
    },
  });
}

/**
 * @param {Topic} topic
 * @param {string} subscription
 */
export function deleteSubscription({ name }, subscription) {
  return ask({
    title: `Delete ${subscription}?`,
    body: [
      h("p", null, "It is deleted with its backlog. While the trash keeps a durable subscription, a superuser can restore it. ",
        "A consumer that connects again creates it anew."),
      checkbox("force", "Force: disconnect its consumers"),
    ],
    confirm: "Delete",
    danger: true,
    async act(form) {
      await send("DELETE", name.subscriptionRoute(subscription), { query: { force: form.has("force") } });
      return `Deleted ${subscription}`;
    },
  });
}

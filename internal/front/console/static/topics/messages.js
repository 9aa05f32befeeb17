// The tab that browses a log. Reading moves no subscription.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { pager } from "../lib/pages.js";
import { empty, notice } from "../lib/widgets.js";
import { chosenLog, chosenPartition, chosenPosition, partitionField, positionFields, toolbarForm } from "./inputs.js";
import { messageList } from "./message.js";
import { parseID, sameID } from "./messageid.js";

const pageSize = 20;

/**
 * @param {URLSearchParams} query
 * @returns {import("./inputs.js").Position}
 */
function startOf(query) {
  const from = query.get("from") ?? "latest";
  if (query.has("time")) return { at: "time", millis: Number(query.get("time")) };
  return from === "latest" || from === "earliest" ? { at: from } : { at: "id", id: from };
}

/**
 * The address holds the place, in the parameters of the server's route, so it can be passed on.
 * @param {import("../lib/router.js").Page} page
 * @param {import("./describe.js").Topic} topic
 * @returns {import("../lib/dom.js").Child}
 */
export function messagesTab(page, topic) {
  const { query } = page;

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const log = chosenLog(topic, query);
    const [key = "from"] = ["page", "time"].filter((name) => query.has(name));
    /** @type {import("./types.js").Messages} */
    const found = await get(`${log.viewRoute}/messages`, { query: { [key]: query.get(key) ?? "", limit: pageSize }, signal });
    const start = startOf(query);
    const wanted = key === "from" && start.at === "id" ? start.id : "";
    return { log, wanted, ...found };
  }

  /** @param {Record<string, string>} place */
  function go(place) {
    page.setQuery(place);
    void region.refresh();
  }

  /** @param {FormData} form */
  function show(form) {
    const start = chosenPosition(form);
    go({
      partition: topic.partitions > 0 ? String(chosenPartition(topic, form)) : "",
      from: start.at === "id" ? parseID(start.id, chosenLog(topic, form)).id : start.at === "earliest" ? start.at : "",
      time: start.at === "time" ? String(start.millis) : "",
      page: "",
    });
  }

  const region = live(page, load, ({ log, wanted, messages, older, newer, atEnd }) => [
    pager("Pages of messages", messages.length > 0 ? `${plural(messages.length, "message")}, oldest first` : "", [
      ["Older", !!older && (() => go({ page: older }))],
      ["Newer", !atEnd && (() => go({ page: newer }))],
    ]),
    wanted && !sameID(messages[0]?.id ?? "", wanted) && notice("warn", `There is no message ${wanted} in ${log.local}. This is what comes after that place.`),
    messages.length > 0 ? messageList(log, messages, wanted)
      : older ? empty("No messages from here on")
        : empty(topic.partitions > 0 ? "No messages in this partition" : "No messages",
          "Unless the topic has retention, a message is deleted once no subscription needs it."),
  ], { every: 0 });
  return h("div", { class: "stack" },
    toolbarForm(show,
      topic.partitions > 0 && partitionField(topic, chosenPartition(topic, query)),
      positionFields("Read at", startOf(query)),
      h("button", { class: "primary" }, "Show")),
    region);
}

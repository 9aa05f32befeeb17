// Shows messages: a line for each, which opens to all that it has.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count, time } from "../lib/format.js";
import { badge, button, facts, notice, prose } from "../lib/widgets.js";
import { dash, named } from "./cells.js";
import { sameID } from "./messageid.js";
import { hexOf, payloadBlock, preview } from "./payload.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("./name.js").TopicName} TopicName */
/** @typedef {import("./types.js").Message} Message */
/** @typedef {import("./types.js").Payload} Payload */

/** @typedef {{maxBytes?: number, decode?: boolean}} Reading */

/** The most of a payload that the server gives. */
const maxPayloadBytes = 1 << 20;

/**
 * Throws unless the log has that very message.
 * @param {TopicName} log
 * @param {string} id
 * @param {Reading} reading
 * @returns {Promise<Message>}
 */
export async function readMessage(log, id, reading) {
  const { messages: [message] } = await get(`${log.viewRoute}/messages`, { query: { from: id, limit: 1, ...reading } });
  if (!message || !sameID(message.id, id)) throw new Error(`There is no message ${id} in ${log.local}. Its Messages tab has the ids.`);
  return message;
}

/**
 * A producer may give any number for a time, and one that is no date is shown as it is.
 * @param {number} millis
 */
function exactTime(millis) {
  const fraction = new Date(millis).getMilliseconds();
  return Number.isNaN(fraction) ? String(millis) : `${time(millis)}.${String(fraction).padStart(3, "0")}`;
}

/**
 * @param {TopicName} log
 * @param {Message[]} messages
 * @param {string} wanted the id of one to open
 */
export function messageList(log, messages, wanted) {
  return h("div", { class: "messages", key: log.full },
    h("div", { class: "message-line", "aria-hidden": "true" }, ["Id", "Published", "Key", "Value", "Size"].map((title) => h("span", null, title))),
    messages.map((message) => {
      const { id, key, value } = message;
      return h("details", { key: id, open: sameID(id, wanted) },
        h("summary", { class: "message-line" },
          h("span", { class: "mono" }, id),
          h("span", null, exactTime(message.publishTime)),
          key ? h("span", { class: "mono" }, preview(key)) : dash(),
          value?.size ? h("span", { class: "mono" }, preview(value)) : h("span", { class: "muted" }, value ? "empty" : "null"),
          h("span", null, value && bytes(value.size))),
        h("div", { class: "message" }, contents(log, message, {})));
    }));
}

/**
 * @param {TopicName} log
 * @param {Message} message
 * @param {Reading} reading how it was read
 * @returns {Child}
 */
function contents(log, message, reading) {
  const { key, value, properties, propertiesOmitted = 0 } = message;

  /** @param {Reading} change */
  const readAgain = (change) => async (/** @type {MouseEvent} */ event) => {
    const holder = /** @type {HTMLElement} */ (/** @type {HTMLElement} */ (event.currentTarget).closest(".message"));
    const next = { ...reading, ...change };
    patch(holder, contents(log, await readMessage(log, message.id, next), next));
  };

  const raw = reading.decode === false;
  const views = [
    (raw || [key, value].some((part) => part?.text && part.encoding !== "base64")) &&
      button(raw ? "Show decoded" : "Show bytes", readAgain({ decode: raw })),
    !reading.maxBytes && (key?.truncated || value?.truncated) &&
      button(`Show up to ${bytes(maxPayloadBytes)}`, readAgain({ maxBytes: maxPayloadBytes })),
  ].filter(Boolean);
  return [
    h("div", { class: "stack" },
      message.opaque && notice("warn", "This is shown as it was stored: ", prose(message.opaque), "."),
      key && payloadSection("Key", key),
      value ? payloadSection("Value", value) : h("p", { class: "muted" }, "The value is null."),
      views.length > 0 && h("div", { class: "row" }, views)),
    h("div", { class: "stack" },
      facts(metadata(log, message)),
      properties.length + propertiesOmitted > 0 && h("section", null,
        h("h3", null, message.protocol === "kafka" ? "Headers" : "Properties",
          propertiesOmitted > 0 && badge(`${count(propertiesOmitted)} too long to show`, "warn")),
        facts(properties.map((p) => [p.key, p.base64 ? [badge("hex"), " ", h("span", { class: "mono" }, hexOf(p.value))] : p.value])))),
  ];
}

/**
 * @param {string} title
 * @param {Payload} payload
 */
function payloadSection(title, payload) {
  return h("section", { key: title },
    h("h3", null, title, h("span", { class: "muted" }, bytes(payload.size)),
      payload.schema && badge(payload.schema, "info"), payload.truncated && badge("only its start is shown", "warn")),
    payload.problem && notice("warn", "This is not decoded: ", prose(payload.problem), "."),
    payload.text && payloadBlock(title, payload));
}

/**
 * @param {TopicName} log
 * @param {Message} m
 */
function metadata(log, m) {
  const pulsar = m.protocol !== "kafka";
  /** @type {[string, Child][]} */
  const all = [
    ["Id", h("a", { class: "mono", href: log.href(["messages"], { from: m.id }) }, m.id)],
    ["Offset", m.offset],
    ["Published", exactTime(m.publishTime)],
    ["Event time", m.eventTime && exactTime(m.eventTime)],
    ["Due", m.deliverAt && exactTime(m.deliverAt)],
    ["Producer", pulsar ? named(m.producer) : "a Kafka client"],
    ["Sequence id", pulsar && m.sequenceId],
    ["Schema version", m.schemaVersion?.toString()],
  ];
  return all.filter(([, value]) => value);
}

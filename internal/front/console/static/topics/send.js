// The tab that sends one message, through the REST route that any client may use.

import { send } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { button, card, field, messageOf, notice, prose, select } from "../lib/widgets.js";
import { link } from "./cells.js";
import { base64Of } from "./payload.js";
import { latestSchema, schemaCard } from "./schema.js";

/** @typedef {import("./describe.js").Topic} Topic */
/** @typedef {import("./types.js").Schema} Schema */

/** @type {Record<string, string | undefined>} how a value of each type of schema is written */
const notations = {
  AVRO: "JSON",
  JSON: "JSON",
  STRING: "text",
  KEY_VALUE: "its side of the schema has it, and the key likewise",
};

/**
 * @param {import("../lib/router.js").Page} page
 * @param {Topic} topic
 */
export function sendTab(page, topic) {
  // It loads once, so the form is never patched.
  const form = live(page, (signal) => latestSchema(topic.name, signal), (schema) => sendForm(topic, schema), { every: 0 });
  return h("div", { class: "columns send" }, card("Send a message", form), schemaCard(page, topic.name));
}

/**
 * @param {Topic} topic
 * @param {Schema | undefined} schema
 */
function sendForm(topic, schema) {
  const value = h("textarea", { name: "value", rows: 9, spellcheck: "false" });
  const hint = h("span");
  const outcome = h("div", { role: "status" });
  const submit = h("button", { class: "primary" }, "Send message");

  /** @type {Record<string, string>} */
  const hints = {
    text: schema ? `Write it as ${notations[schema.type] ?? `a value of the type ${schema.type}`}. The latest schema encodes it.` : "It is sent as UTF-8.",
    hex: "Two hex digits for each byte." + (schema ? " They must be encoded by the schema already." : ""),
    null: "On a compacted topic, this deletes the key.",
  };

  /** @param {string} format */
  function showFormat(format) {
    patch(hint, hints[format]);
    value.disabled = format === "null";
  }

  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    patch(outcome);
    try {
      patch(outcome, receipt(topic, await produce(topic, new FormData(event.currentTarget))));
    } catch (error) {
      patch(outcome, notice("bad", prose(messageOf(error))));
    } finally {
      submit.ariaBusy = null;
    }
  }

  /** @type {[string, string][]} */
  const formats = [["text", schema ? `By the schema (${schema.type})` : "Text"], ["hex", "Bytes, in hex"], ["null", "Null"]];
  if (schema?.type.startsWith("PROTOBUF")) formats.shift(); // The server does not encode these.
  showFormat(formats[0][0]);
  return h("form", { class: "stack", onsubmit },
    h("div", { class: "toolbar" },
      h("div", { class: "grow" }, field("Key", h("input", { name: "key", placeholder: "none", autocomplete: "off", spellcheck: "false" }))),
      topic.partitions > 0 && field("Partition",
        h("input", { type: "number", name: "partition", class: "partition", min: 0, max: topic.partitions - 1, placeholder: "by key" })),
      field("Format", select("format", formats, formats[0][0], showFormat))),
    field("Value", value, hint),
    propertyFields(),
    h("div", { class: "row" }, submit),
    outcome);
}

function propertyFields() {
  const add = button("Add a property", () => {
    const name = h("input", { name: "property", required: true, autocomplete: "off", spellcheck: "false" });
    const row = h("div", { class: "toolbar" },
      h("div", { class: "grow" }, field("Property name", name)),
      h("div", { class: "grow" }, field("Property value", h("input", { name: "propertyValue", autocomplete: "off", spellcheck: "false" }))),
      button("Remove", () => {
        row.remove();
        add.focus();
      }));
    last.before(row);
    name.focus();
  });
  const last = h("div", { class: "row" }, add);
  return h("div", { class: "stack" }, last);
}

/** @param {FormData} form */
function propertiesOf(form) {
  const names = form.getAll("property").map(String);
  const values = form.getAll("propertyValue").map(String);
  const repeated = names.find((name, i) => names.indexOf(name) < i);
  if (repeated) throw new Error(`The property "${repeated}" is there twice. A message has one value for each name.`);
  return Object.fromEntries(names.map((name, i) => [name, values[i]]));
}

/**
 * @param {Topic} topic
 * @param {FormData} form
 * @returns {Promise<string>} LEDGER:ENTRY:PARTITION
 */
async function produce({ name }, form) {
  const [format, text, partition] = [form.get("format"), String(form.get("value")), form.get("partition")];
  const payload = format === "null" ? null : format === "hex" ? base64Of(text) : text;
  const { messagePublishResults: [result] } = await send("POST", (partition ? name.partition(Number(partition)) : name).produceRoute, {
    body: {
      payloadEncoding: format === "hex" ? "base64" : undefined,
      messages: [{ payload, key: form.get("key") || undefined, properties: propertiesOf(form) }],
    },
  });
  if (result.errorCode !== 0) throw new Error(result.errorMsg);
  return result.messageId;
}

/**
 * @param {Topic} topic
 * @param {string} messageID
 */
function receipt({ name, partitions }, messageID) {
  if (!name.persistent) return notice("good", "Sent to the consumers that are connected.");
  const [ledger, entry, index] = messageID.split(":");
  const id = `${ledger}:${entry}`;
  const partition = partitions > 0 ? index : "";
  return notice("good", "Stored as ", link(id, name.href(["messages"], { partition, from: id })), partition && ` on partition ${partition}`, ".");
}

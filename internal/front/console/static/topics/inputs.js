// Fields that several forms have: a partition, and a position in a log.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { field, select } from "../lib/widgets.js";
import { idPattern } from "./messageid.js";

/** @typedef {import("./describe.js").Topic} Topic */

/** @typedef {{at: "earliest" | "latest"} | {at: "time", millis: number} | {at: "id", id: string}} Position */

/**
 * @param {string} name
 * @param {string} label
 */
export function checkbox(name, label) {
  return h("label", { class: "row" }, h("input", { type: "checkbox", name }), label);
}

/**
 * @param {Topic} topic a partitioned one
 * @param {number | ""} value "" makes the user choose
 */
export function partitionField({ partitions }, value) {
  return field("Partition", h("input", {
    type: "number", name: "partition", class: "partition", min: 0, max: partitions - 1, required: true, value, placeholder: `0–${partitions - 1}`,
  }));
}

/**
 * Reads a partition's index from an address or a form. What is not one counts as 0.
 * @param {Topic} topic
 * @param {URLSearchParams | FormData} source
 */
export function chosenPartition({ partitions }, source) {
  const index = Number(source.get("partition"));
  return Number.isInteger(index) && index >= 0 && index < partitions ? index : 0;
}

/**
 * The name of the log that an address or a form means.
 * @param {Topic} topic
 * @param {URLSearchParams | FormData} source
 */
export function chosenLog(topic, source) {
  return topic.partitions > 0 ? topic.name.partition(chosenPartition(topic, source)) : topic.name;
}

/**
 * A choice among the kinds of position, and the fields that the chosen kind needs.
 * @param {string} label
 * @param {Position} initial
 * @param {import("../lib/dom.js").Child} [withID] more that an id needs
 */
export function positionFields(label, initial, withID) {
  const millis = initial.at === "time" ? initial.millis : Date.now() - 3_600_000;
  const details = {
    time: h("fieldset", { class: "unboxed" },
      field("Local time", h("input", { type: "datetime-local", name: "time", step: 1, required: true, value: time(millis).replace(" ", "T") }))),
    id: h("fieldset", { class: "unboxed" }, withID, field("Message id", h("input", {
      name: "id", class: "mono", required: true, pattern: idPattern, autocomplete: "off", value: initial.at === "id" ? initial.id : "",
      placeholder: "ledger:entry[:index]", title: "LEDGER:ENTRY, LEDGER:ENTRY:INDEX, or as clients print it, LEDGER:ENTRY:PARTITION:INDEX",
    }))),
  };

  /**
   * A form neither checks nor sends what is disabled.
   * @param {string} at
   */
  function show(at) {
    for (const [kind, fields] of Object.entries(details)) fields.hidden = fields.disabled = kind !== at;
  }

  show(initial.at);
  /** @type {[string, string][]} */
  const kinds = [["latest", "The end"], ["earliest", "The start"], ["time", "A time"], ["id", "A message"]];
  return [field(label, select("at", kinds, initial.at, show)), details.time, details.id];
}

/**
 * @param {FormData} form has positionFields
 * @returns {Position}
 */
export function chosenPosition(form) {
  const at = form.get("at");
  if (at === "time") return { at, millis: new Date(String(form.get("time"))).getTime() };
  if (at === "id") return { at, id: String(form.get("id")) };
  return { at: at === "earliest" ? at : "latest" };
}

/**
 * @param {(form: FormData) => unknown} submit
 * @param {...import("../lib/dom.js").Child} children
 */
export function toolbarForm(submit, ...children) {
  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  function onsubmit(event) {
    event.preventDefault();
    submit(new FormData(event.currentTarget));
  }
  return h("form", { class: "toolbar", onsubmit }, children);
}

// Small pieces that the tables of these pages share.

import { h } from "../lib/dom.js";
import { ago, time } from "../lib/format.js";

/** Stands for a value that there is none of. */
export const dash = () => h("span", { class: "muted" }, "–");

/** @param {string | undefined} text a name that a user chose */
export const named = (text) => (text ? h("span", { class: "name" }, text) : dash());

/**
 * @param {string} text
 * @param {string} href
 */
export const link = (text, href) => h("a", { href, class: "name" }, text);

/** @param {number | string} when 0 for never */
export const since = (when) => (when ? h("span", { class: "nowrap", title: time(when) }, ago(when)) : dash());

/**
 * The columns that say where a producer or a consumer is.
 * @template {import("./types.js").Client} Row
 * @returns {import("../lib/widgets.js").Column<Row>[]}
 */
export function clientColumns() {
  return [
    { title: "Address", cell: (client) => h("span", { class: "mono nowrap" }, client.address) },
    { title: "Client", cell: (client) => named(client.clientVersion) },
    { title: "Connected", cell: (client) => since(client.connectedSince) },
  ];
}

// What was deleted and can still come back.

import { ApiError, get, ops, send } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h, patch } from "../lib/dom.js";
import { ago, bytes, duration, plural, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { Pages } from "../lib/pages.js";
import { badge, button, card, empty, field, header, notice, prose, table } from "../lib/widgets.js";

/**
 * @typedef {object} Item
 * @property {string} id
 * @property {string} kind
 * @property {string} name the topic's, for a subscription
 * @property {string} [subscription]
 * @property {string} deleted
 * @property {string} cause
 * @property {string} [who]
 * @property {number} bytes
 * @property {number} [topics] that went with it
 * @property {string} [state] restoring or purging
 * @property {number} expiresInSeconds
 */

/** @typedef {{as: string, warnings: string[] | null}} Restored */

const rowsAtOnce = 50;

/** So many ids fit in the body of one request. */
const idsAtOnce = 10_000;

/** @param {Item} item */
const titleOf = (item) => (item.subscription ? `${item.subscription} on ${item.name}` : item.name);

/** @param {Item[]} items */
const sizeOf = (items) => bytes(items.reduce((sum, item) => sum + item.bytes, 0));

/** @param {string[]} warnings */
const listOf = (warnings) => h("ul", null, warnings.map((warning) => h("li", null, warning)));

/**
 * The server's remedy names a flag of the command, which is a field here.
 * @param {Error} error
 */
const reasonOf = (error) => error.message.replace(/ with --as\b/, " under “Restore as”");

/** @param {import("../lib/router.js").Page} page */
export function trashPage(page) {
  /** @type {Pages} */
  const pages = new Pages("Pages of the trash", rowsAtOnce, () => region.redraw());
  const outcome = h("div", { role: "status" });
  const search = h("input", { type: "search", value: page.query.get("search"), oninput() {
    page.setQuery({ search: search.value });
    pages.turnTo(0);
  } });

  /** @param {Restored} restored */
  function showWarnings({ as, warnings }) {
    patch(outcome, !!warnings?.length && notice("warn", h("strong", null, `${as} is back, but:`), listOf(warnings)));
  }

  /** @type {import("./nodes.js").Column<Item>[]} */
  const columns = [
    { title: "Name", cell: (item) => [h("span", { class: "name" }, titleOf(item)), !!item.topics && h("div", { class: "detail" }, `with ${plural(item.topics, "topic")}`)] },
    { title: "Kind", cell: (item) => badge(item.kind) },
    { title: "Deleted", cell: (item) => h("span", { class: "nowrap", title: time(item.deleted) }, ago(item.deleted)) },
    { title: "By", cell: (item) => h("span", { class: "name" }, item.who || item.cause) },
    { title: "Size", numeric: true, cell: (item) => bytes(item.bytes) },
    { title: "Purged in", numeric: true, cell: (item) => duration(item.expiresInSeconds) },
    { title: "Actions", actions: true, cell: (item) => (item.state ? badge(item.state, "info") : [
      button("Restore", () => restore(item, page.signal, showWarnings).then(region.refresh), { label: `Restore ${titleOf(item)}` }),
      button("Purge", () => purge([item]).then(region.refresh), { label: `Purge ${titleOf(item)}`, kind: "danger" }),
    ]) },
  ];

  /** @param {{items: Item[] | null, gracePeriodSeconds: number}} trash */
  function view({ items, gracePeriodSeconds }) {
    if (!items?.length) {
      return gracePeriodSeconds > 0
        ? empty("The trash is empty", `What is deleted stays here for ${duration(gracePeriodSeconds)}.`)
        : empty("The trash is off", "What is deleted is gone at once. See the setting trashGracePeriodSeconds.");
    }
    const found = items.filter((item) => titleOf(item).toLowerCase().includes(search.value.trim().toLowerCase())).reverse();
    if (found.length === 0) return empty("Nothing in the trash has such a name");
    return card("Deleted items", pages.of(found, (rows) => table("Trash", columns, rows, { key: (item) => item.id })), {
      note: `${plural(found.length, "item")}, ${sizeOf(found)}`,
      actions: button(found.length < items.length ? "Purge these" : "Purge all", () => purge(found).then(region.refresh), { kind: "danger" }),
    });
  }

  /** @type {import("../lib/live.js").Region} */
  const region = live(page, (signal) => get(`${ops}/trash`, { signal }), view);
  return [header("Trash", { note: "Deleted tenants, namespaces, topics and subscriptions, until they are purged.", actions: field("Search", search) }), outcome, region];
}

/**
 * Tries it first without changing anything, to show what policies will do or what is in the way.
 * @param {Item} item
 * @param {AbortSignal} signal
 * @param {(restored: Restored) => void} report
 */
async function restore(item, signal, report) {
  const route = `${ops}/trash/restore`;
  /** @type {string[] | null} */
  const warnings = await send("POST", route, { body: { id: item.id, dryRun: true }, signal }).then((trial) => trial.warnings, (error) => {
    if (error instanceof ApiError && error.status === 409) return [reasonOf(error)];
    throw error;
  });
  return ask({
    title: `Restore this ${item.kind}?`,
    body: [
      h("p", { class: "name" }, `${titleOf(item)} comes back as it was. Nothing is overwritten.`),
      warnings?.map((warning) => notice("warn", prose(warning))),
      field("Restore as", h("input", { name: "as", autocomplete: "off", spellcheck: "false" }), "Leave this empty to keep its name."),
    ],
    confirm: "Restore",
    async act(form) {
      /** @type {Restored} */
      const restored = await send("POST", route, { body: { id: item.id, as: form.get("as") } }).catch((error) => {
        throw new Error(reasonOf(error));
      });
      report(restored);
      return `${restored.as} is restored.`;
    },
  });
}

/**
 * Names the items, so that nothing goes that was deleted after the user looked.
 * @param {Item[]} items
 */
function purge(items) {
  const one = items.length === 1;
  return ask({
    title: one ? `Purge this ${items[0].kind}?` : `Purge ${plural(items.length, "item")}?`,
    body: `${one ? titleOf(items[0]) : "They"} will be gone for good, with ${sizeOf(items)} of messages. This cannot be undone.`,
    confirm: "Purge",
    danger: true,
    async act() {
      for (let i = 0; i < items.length; i += idsAtOnce) {
        await send("POST", `${ops}/trash/purge`, { body: { ids: items.slice(i, i + idsAtOnce).map((item) => item.id) } });
      }
      return `Purged ${plural(items.length, "item")}.`;
    },
  });
}

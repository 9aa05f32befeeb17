// The audit trail: who or which policy did what, and why.

import { get, ops } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { pager } from "../lib/pages.js";
import { badge, empty, facts, field, header, select, table } from "../lib/widgets.js";

/**
 * @typedef {object} AuditEvent
 * @property {string} id
 * @property {string} time
 * @property {string} [role]
 * @property {string} [address]
 * @property {string} [policy]
 * @property {string} cause
 * @property {string} kind
 * @property {string} name
 * @property {string} [subscription]
 * @property {string} why
 * @property {Record<string, string>} [details]
 * @property {number} [repeats]
 */

const limit = 50;

const removals = ["request", "inactivity", "subscription-expiry", "trash-expiry", "disk-pressure"];
const causes = [...removals, "admin", "restore", "retention", "compaction", "ttl", "eviction", "seek"];

/** @type {[string, string][]} */
const periods = [["", "Any time"], ["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"]];

/** @type {import("./nodes.js").Column<AuditEvent>[]} */
const columns = [
  { title: "Time", cell: (e) => h("span", { class: "nowrap" }, time(e.time)) },
  { title: "Who", cell: (e) => [h("span", { class: "name" }, e.policy || e.role || e.address), e.role && h("div", { class: "detail name" }, e.address)] },
  { title: "Cause", cell: (e) => badge(e.cause, removals.includes(e.cause) ? "warn" : undefined) },
  { title: "Kind", cell: (e) => e.kind },
  { title: "Name", cell: (e) => [h("span", { class: "name" }, e.name), e.subscription && h("div", { class: "detail name" }, `subscription ${e.subscription}`)] },
  { title: "Why", cell: why },
];

/** @param {AuditEvent} event */
function why({ why, repeats, details }) {
  const text = [h("span", { class: "name" }, why), !!repeats && h("span", { class: "muted" }, ` and ${plural(repeats, "more time")}`)];
  return details ? h("details", null, h("summary", null, text), facts(Object.entries(details))) : text;
}

/** @param {import("../lib/router.js").Page} page */
export function auditPage(page) {
  /** @type {string[]} where each page after the first began, up to the one that is shown */
  let starts = [];
  const filter = (/** @type {string} */ name) => page.query.get(name) ?? "";

  /** @param {AbortSignal} signal */
  function load(signal) {
    const hours = Number(filter("hours"));
    const since = periods.some(([value]) => value === String(hours)) ? new Date(Date.now() - hours * 3600_000).toISOString() : "";
    const query = { name: filter("name"), actor: filter("actor"), kind: filter("kind"), cause: filter("cause"), since, before: starts.at(-1), limit };
    return get(`${ops}/audit`, { query, signal });
  }

  /** @param {string[]} path */
  function turnTo(path) {
    starts = path;
    return region.refresh();
  }

  /** @param {{events: AuditEvent[] | null, next?: string}} found */
  function view({ events, next }) {
    const shown = starts;
    return [
      table("Audit trail", columns, events ?? [], { key: (e) => e.id, empty: empty("No event matches", "Changes and deletions show here as they happen.") }),
      (next || shown.length > 0) && pager("Pages of events", `Page ${shown.length + 1}`, [
        ["Newer", shown.length > 0 && (() => turnTo(shown.slice(0, -1)))],
        ["Older", !!next && (() => turnTo([...shown, next]))],
      ]),
    ];
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    page.setQuery(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
    void turnTo([]);
  }

  /** @type {(name: string, placeholder: string) => HTMLElement} */
  const input = (name, placeholder) => h("input", { name, placeholder, value: filter(name), autocomplete: "off", spellcheck: "false" });
  const form = h("form", { class: "toolbar filters", role: "search", onsubmit },
    field("Name starts with", input("name", "tenant/namespace")),
    field("Who", input("actor", "role, host or policy")),
    field("Kind", input("kind", "topic")),
    field("Cause", select("cause", ["", ...causes].map((cause) => [cause, cause || "Any cause"]), filter("cause"), () => form.requestSubmit())),
    field("When", select("hours", periods, filter("hours"), () => form.requestSubmit())),
    h("button", null, "Search"));
  // A search reads the whole trail, so it is not repeated unasked.
  /** @type {import("../lib/live.js").Region} */
  const region = live(page, load, view, { every: 0 });
  return [header("Audit trail", { note: "Every change and deletion, newest first." }), form, h("div", { class: "audit" }, region)];
}

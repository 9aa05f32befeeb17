// The parts that pages are made of. widgets.css has their looks.

import { ApiError } from "./api.js";
import { h } from "./dom.js";
import { percent } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "info"} Tone */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {boolean} [numeric]
 * @property {boolean} [actions] holds buttons, and its title is only read aloud
 */

const toastMillis = 6000;
const maxToasts = 4;

/** The frame shows this. A live region must be in the page before its text is. */
export const toasts = h("div", { class: "toasts", role: "status" });

/**
 * @param {string} title
 * @param {{crumbs?: [string, string][], note?: Child, actions?: Child}} [options]
 */
export function header(title, { crumbs, note, actions } = {}) {
  return h("header", { class: "page-header" },
    h("div", null,
      crumbs && h("nav", { class: "crumbs", "aria-label": "Breadcrumbs" }, crumbs.map(([text, href]) => h("a", { href, class: "name" }, text))),
      h("h1", { tabindex: -1, class: "name" }, title),
      note && h("p", { class: "muted" }, note)),
    actions && h("div", { class: "row" }, actions));
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {{actions?: Child, note?: Child}} [options]
 */
export function card(title, body, { actions, note } = {}) {
  return h("section", { class: "card", key: title },
    h("header", null,
      h("h2", { class: "name" }, title),
      note && h("span", { class: "muted" }, note),
      actions && h("div", { class: "row" }, actions)),
    h("div", { class: "card-body" }, body));
}

/**
 * @template Row
 * @param {string} label
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {{empty?: Child, key?: (row: Row) => string, current?: (row: Row) => boolean}} [options]
 */
export function table(label, columns, rows, { empty: ifNone = "Nothing to show", key, current } = {}) {
  if (rows.length === 0) return typeof ifNone === "string" ? empty(ifNone) : h("div", null, ifNone);
  const classOf = (/** @type {Column<Row>} */ column) => (column.actions ? "actions" : column.numeric && "numeric");
  return h("div", { class: "table", key: label },
    h("table", { "aria-label": label },
      h("thead", null, h("tr", null, columns.map((column) =>
        h("th", { scope: "col", class: classOf(column) }, h("span", { class: column.actions && "visually-hidden" }, column.title))))),
      h("tbody", null, rows.map((row) =>
        h("tr", { key: key?.(row), "aria-current": current?.(row) && "true" },
          columns.map((column) => h("td", { class: classOf(column) }, column.cell(row))))))));
}

/** @param {[string, Child, Child?][]} figures label, value and hint */
export function stats(figures) {
  return h("dl", { class: "stats" }, figures.map(([label, value, hint]) =>
    h("div", null, h("dt", null, label), h("dd", { class: "figure" }, value), hint && h("dd", { class: "muted" }, hint))));
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  return h("dl", { class: "facts" }, pairs.map(([label, value]) => [h("dt", { class: "name" }, label), h("dd", { class: "name" }, value)]));
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone) {
  return h("span", { class: `badge ${tone ?? ""}` }, text);
}

/**
 * @param {number} fraction
 * @param {string} label
 * @param {Tone} [tone]
 */
export function meter(fraction, label, tone) {
  const filled = Math.min(1, Math.max(0, fraction || 0));
  return h("span", { class: `meter ${tone ?? ""}`, role: "meter", "aria-label": label, "aria-valuenow": Math.round(filled * 100) },
    h("span", { style: { width: percent(filled) } }));
}

/**
 * @param {Tone} tone
 * @param {...Child} children
 */
export function notice(tone, ...children) {
  return h("div", { class: `notice ${tone}` }, children);
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export function empty(title, ...children) {
  return h("div", { class: "empty" }, h("strong", null, title), children.length > 0 && h("p", null, children));
}

/**
 * Shows a server's sentence, in which commands stand between backquotes.
 * @param {string} text
 * @returns {Child}
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", null, part) : part));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @type {Record<number, string>} */
const failureTitles = {
  0: "Cannot reach the server",
  401: "Not allowed",
  403: "Not allowed",
  404: "Not found",
  501: "Not available on this node",
  503: "Not available just now",
};

/**
 * @param {unknown} error
 * @param {Child} [remedy]
 */
export function failure(error, remedy) {
  const title = (error instanceof ApiError && failureTitles[error.status]) || "That failed";
  return h("div", { class: "empty failure", role: "alert", key: "failure" },
    h("strong", null, title), h("p", { class: "name" }, prose(messageOf(error))), remedy);
}

/**
 * A second press does nothing until onclick has finished. Its error becomes a toast.
 * @param {string} text
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {{kind?: "primary" | "danger", label?: string, disabled?: boolean}} [options]
 */
export function button(text, onclick, { kind, label, disabled } = {}) {
  /** @param {MouseEvent & {currentTarget: HTMLElement}} event */
  async function press(event) {
    const pressed = event.currentTarget;
    if (pressed.ariaBusy) return;
    pressed.ariaBusy = "true"; // Disabling it would drop the focus.
    try {
      await onclick(event);
    } catch (error) {
      if (!(error instanceof DOMException && error.name === "AbortError")) toast(messageOf(error), "bad");
    } finally {
      pressed.ariaBusy = null;
    }
  }
  return h("button", { type: "button", class: kind, "aria-label": label, disabled, onclick: press }, text);
}

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {Child} [hint]
 */
export function field(label, input, hint) {
  return h("label", { class: "field" }, h("span", null, label), input, hint && h("small", { class: "muted" }, hint));
}

/**
 * @param {string} name
 * @param {[string, string][]} options value and text
 * @param {string} [value]
 * @param {(value: string) => void} [onchange]
 */
export function select(name, options, value, onchange) {
  return h("select", { name, onchange: onchange && ((event) => onchange(event.currentTarget.value)) },
    options.map(([option, text]) => h("option", { value: option, selected: option === value }, text)));
}

/**
 * @param {string} label
 * @param {[string, string, boolean][]} links text, address, and whether it is the current one
 */
export function tabs(label, links) {
  return h("nav", { class: "tabs", "aria-label": label }, links.map(([text, href, current]) => h("a", { href, "aria-current": current && "page" }, text)));
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function toast(text, tone = "good") {
  const shown = notice(tone, text);
  toasts.append(shown);
  if (toasts.childElementCount > maxToasts) toasts.firstElementChild?.remove();
  setTimeout(() => shown.remove(), tone === "bad" ? 2 * toastMillis : toastMillis);
}

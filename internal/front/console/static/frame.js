// What surrounds every page: the navigation, the account and the choice of theme.

import { storedAuthorization } from "./lib/credentials.js";
import { h, patch, svg } from "./lib/dom.js";
import { href } from "./lib/router.js";
import { caller } from "./lib/session.js";
import { button, select, toasts } from "./lib/widgets.js";

/** @type {[string, [string, string, string][]][]} groups of sections, each with its name, title and icon */
const sections = [
  ["", [["", "Overview", "M1.5 8.5h3l2-5.5 3 10 2-4.5h3"]]],
  ["Messaging", [
    ["topics", "Topics", "M2 4h12M2 8h12M2 12h7"],
    ["groups", "Kafka groups", "M2 8h4m0 0 4-4.5h4M6 8h8M6 8l4 4.5h4"],
  ]],
  ["Cluster", [
    ["brokers", "Brokers", "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h.5M4.5 11.25h.5"],
    ["bookies", "Bookies", "M2.5 4a5.5 2 0 0 0 11 0 5.5 2 0 0 0-11 0v8a5.5 2 0 0 0 11 0V4M2.5 8a5.5 2 0 0 0 11 0"],
    ["ring", "Hash ring", "M8 2a6 6 0 0 0 0 12A6 6 0 0 0 8 2v3m0 0a3 3 0 0 0 0 6 3 3 0 0 0 0-6m2.6 4.5 2.6 1.5M5.4 9.5 2.8 11"],
  ]],
  ["Upkeep", [
    ["trash", "Trash", "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.5 9h7l.5-9"],
    ["audit", "Audit trail", "M8 2a6 6 0 0 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5"],
    ["doctor", "Doctor", "M6 2.5h4V6h3.5v4H10v3.5H6V10H2.5V6H6z"],
  ]],
];

const superuserGroups = ["Cluster", "Upkeep"];

const themeKey = "geminga.theme";

export const content = h("main", { tabindex: -1 });
const navigation = h("nav", { "aria-label": "Sections" });
const account = h("div", { class: "account" });

export function brand() {
  return h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "geminga");
}

/** @param {string | undefined} current */
export function markSection(current) {
  const offered = sections.filter(([group]) => caller()?.superuser !== false || !superuserGroups.includes(group));
  patch(navigation, offered.map(([group, links]) => [
    group && h("span", null, group),
    links.map(([section, title, icon]) =>
      h("a", { href: href([section]), "aria-current": section === current && "page" },
        svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon })), title)),
  ]));
}

/** @param {() => void} signIn */
export function showAccount(signIn) {
  const user = caller();
  patch(account,
    user?.role && h("p", { class: "muted" }, "Signed in as ", h("strong", { class: "name" }, user.role)),
    storedAuthorization() ? button("Sign out", signOut) : user?.authentication && button("Sign in", signIn),
    user && h("p", { class: "muted name version" }, `${user.cluster} · ${user.version}`));
}

/** A reload forgets all that the pages hold. */
function signOut() {
  sessionStorage.clear();
  location.reload();
}

function themeChooser() {
  const apply = (/** @type {string} */ theme) => (document.documentElement.dataset.theme = theme);
  /** @type {[string, string][]} */
  const themes = [["system", "System theme"], ["light", "Light theme"], ["dark", "Dark theme"]];
  const chooser = select("theme", themes, apply(localStorage.getItem(themeKey) ?? "system"), (theme) => localStorage.setItem(themeKey, apply(theme)));
  chooser.setAttribute("aria-label", "Theme");
  return chooser;
}

/**
 * Following the link would replace the page's address.
 * @param {Event} event
 */
function skip(event) {
  event.preventDefault();
  content.focus();
}

export const frame = [
  h("a", { class: "skip", href: "#", onclick: skip }, "Skip to content"),
  h("div", { class: "frame" },
    h("header", null, h("div", { class: "sidebar" }, brand(), navigation, h("footer", null, account, themeChooser()))),
    content),
  toasts,
];

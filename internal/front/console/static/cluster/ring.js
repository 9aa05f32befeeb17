// A namespace's hash ring: who owns each bundle, and how busy it is.

import { get, ops, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural, rate } from "../lib/format.js";
import { live } from "../lib/live.js";
import { namespacePicker } from "../lib/namespaces.js";
import { Pages } from "../lib/pages.js";
import { href } from "../lib/router.js";
import { caller } from "../lib/session.js";
import { button, card, field, header, select, table } from "../lib/widgets.js";
import { move, split } from "./bundleacts.js";
import { planCard } from "./plan.js";
import { drawRing } from "./ringdrawing.js";

/** @typedef {{range: string, owner: string, topics: number, load: import("./nodes.js").Load}} Bundle */
/** @typedef {import("./nodes.js").Broker} Broker */
/** @typedef {{key: string, title: string, of: (bundle: Bundle) => number, text: (load: number) => string}} Measure */

/** @type {Measure[]} */
const measures = [
  { key: "messages", title: "Messages", of: (b) => b.load.messageRate, text: rate },
  { key: "bytes", title: "Bytes", of: (b) => b.load.byteRate, text: (n) => `${bytes(n)}/s` },
  { key: "topics", title: "Topics", of: (b) => b.topics, text: (n) => plural(n, "topic") },
  { key: "clients", title: "Clients", of: (b) => b.load.sessions, text: (n) => plural(n, "client") },
];

const colours = 8;
const rowsAtOnce = 16;
const noOwner = "no owner yet";

/**
 * @param {import("../lib/router.js").Page} page
 * @param {string} tenant
 * @param {string} namespace
 */
export function ringPage(page, tenant, namespace) {
  /** @type {Pages} */
  const pages = new Pages("Pages of bundles", rowsAtOnce, () => region.redraw());
  let revealed = "";

  /** @type {(signal: AbortSignal) => Promise<[Bundle[], Broker[]]>} */
  const load = (signal) => Promise.all([get(ops + path`/bundles/${tenant}/${namespace}`, { signal }), get(`${ops}/brokers`, { signal })]);

  /** @param {Record<string, string>} changes */
  function choose(changes) {
    page.setQuery(changes);
    region.redraw();
  }

  /** @param {[Bundle[], Broker[]]} answers */
  function view([bundles, brokers]) {
    const measure = measures.find(({ key }) => key === page.query.get("by")) ?? measures[0];
    const selected = bundles.find(({ range }) => range === page.query.get("bundle"));
    if (selected && selected.range !== revealed) pages.reveal(bundles.indexOf(selected));
    revealed = selected?.range ?? "";
    const toggle = (/** @type {string} */ range) => choose({ bundle: range === selected?.range ? "" : range });
    return h("div", { class: "ring-layout" },
      card(`${tenant}/${namespace}`, [ring(bundles, brokers, measure, selected, toggle), owners(bundles, brokers, measure)]),
      card("Bundles", pages.of(bundles, (rows) => table("Bundles", columns(brokers, measure), rows, { key: (b) => b.range, current: (b) => b === selected }))));
  }

  /**
   * @param {Broker[]} brokers
   * @param {Measure} measure the table says in figures what the bars show
   * @returns {import("./nodes.js").Column<Bundle>[]}
   */
  function columns(brokers, measure) {
    const load = measure.key === "topics" ? measures[0] : measure;
    /** @param {Bundle} bundle */
    function actions({ range, owner }) {
      const takers = brokers.filter((b) => b.state === "active" && b.name !== owner).map((b) => b.name);
      return [
        button("Split", () => split(tenant, namespace, range).then(region.refresh), { label: `Split ${range}` }),
        !caller()?.standalone &&
          button("Move", () => move(tenant, namespace, range, takers).then(region.refresh), { label: `Move ${range}`, disabled: takers.length === 0 }),
      ];
    }
    return [
      { title: "Range", cell: (b) => h("span", { class: "mono" }, b.range) },
      { title: "Owner", cell: (b) => ownerLabel(b.owner, brokers) },
      { title: "Topics", numeric: true, cell: (b) => count(b.topics) },
      { title: load.title, numeric: true, cell: (b) => total([b], load) },
      { title: "Actions", actions: true, cell: actions },
    ];
  }

  /** @type {import("../lib/live.js").Region} */
  const region = live(page, load, view, { every: 3000 });
  return [
    header("Hash ring", {
      note: "A topic's name hashes to a bundle, and each bundle has one broker.",
      actions: h("div", { class: "toolbar" },
        namespacePicker(page, `${tenant}/${namespace}`, (...chosen) => page.go(href(["ring", ...chosen]))),
        field("Bars show", select("by", measures.map(({ key, title }) => [key, title]), page.query.get("by") ?? undefined, (by) => choose({ by })))),
    }),
    region,
    caller()?.superuser !== false && planCard(page),
  ];
}

/**
 * A broker has the same colour in every namespace.
 * @param {string} owner
 * @param {Broker[]} brokers
 */
function colourOf(owner, brokers) {
  const i = brokers.findIndex((broker) => broker.name === owner);
  return i < 0 ? "var(--edge)" : `var(--series-${i % colours})`;
}

/**
 * @param {string} owner
 * @param {Broker[]} brokers
 */
function ownerLabel(owner, brokers) {
  return h("span", { class: owner ? "nowrap" : "nowrap muted" }, h("i", { class: "swatch", style: { color: colourOf(owner, brokers) } }), owner || noOwner);
}

/**
 * @param {Bundle[]} bundles
 * @param {Measure} measure
 */
function total(bundles, measure) {
  return measure.text(bundles.reduce((sum, bundle) => sum + measure.of(bundle), 0));
}

/**
 * @param {Bundle[]} bundles
 * @param {Broker[]} brokers
 * @param {Measure} measure
 * @param {Bundle | undefined} selected
 * @param {(range: string) => void} toggle
 */
function ring(bundles, brokers, measure, selected, toggle) {
  const describe = (/** @type {Bundle} */ b) => [total([b], measure), b.range, b.owner || noOwner];
  const arcs = bundles.map((b) => ({ range: b.range, colour: colourOf(b.owner, brokers), load: measure.of(b), label: describe(b).join("\n") }));
  return drawRing(arcs, selected ? describe(selected) : [total(bundles, measure), `in ${plural(bundles.length, "bundle")}`], selected?.range ?? "", toggle);
}

/**
 * @param {Bundle[]} bundles
 * @param {Broker[]} brokers
 * @param {Measure} measure
 */
function owners(bundles, brokers, measure) {
  const owned = (/** @type {string} */ owner) => bundles.filter((bundle) => bundle.owner === owner);
  return table("Owners", [
    { title: "Owner", cell: (owner) => ownerLabel(owner, brokers) },
    { title: "Bundles", numeric: true, cell: (owner) => count(owned(owner).length) },
    { title: measure.title, numeric: true, cell: (owner) => total(owned(owner), measure) },
  ], [...new Set(bundles.map((bundle) => bundle.owner))].sort());
}

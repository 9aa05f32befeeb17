// What the balancer means to do next.

import { get, ops } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/router.js";
import { card, notice, prose, table } from "../lib/widgets.js";

/**
 * @typedef {object} Plan
 * @property {{bundle: string, from: string, to: string, reason: string}[] | null} moves
 * @property {{bundle: string, reason: string}[] | null} splits
 * @property {{current: number, needed: number, reason: string}} advice
 * @property {string} [waiting]
 */

/** @param {import("../lib/router.js").Page} page */
export function planCard(page) {
  return card("The balancer's plan", live(page, (signal) => get(`${ops}/balance/plan`, { signal }), view), { note: "for all namespaces" });
}

/** @param {Plan} plan */
function view({ moves, splits, advice, waiting }) {
  const steps = [
    ...(moves ?? []).map((move) => ({ ...move, step: `Move from ${move.from} to ${move.to}` })),
    ...(splits ?? []).map((split) => ({ ...split, step: "Split" })),
  ];
  return [
    advice.needed !== advice.current && notice("info", h("strong", null, `${plural(advice.needed, "broker")} would suit this load, not ${advice.current}. `), prose(advice.reason)),
    table("Planned steps", [
      { title: "Bundle", cell: ({ bundle }) => bundleLink(bundle) },
      { title: "Step", cell: ({ step }) => step },
      { title: "Why", cell: ({ reason }) => prose(reason) },
    ], steps, { empty: h("p", { class: "muted" }, waiting ? `Nothing is planned yet: ${waiting}` : "No bundle needs to be moved or split.") }),
  ];
}

/** @param {string} bundle TENANT/NAMESPACE/RANGE */
function bundleLink(bundle) {
  const [tenant, namespace, range] = bundle.split("/");
  return h("a", { class: "name mono", href: href(["ring", tenant, namespace], { bundle: range }) }, bundle);
}

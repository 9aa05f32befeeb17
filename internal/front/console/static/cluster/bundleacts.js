// Splitting a bundle, and moving it to another broker.

import { get, path, send } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field, select } from "../lib/widgets.js";

const atPositions = "specified_positions_divide";

/** @type {[string, string][]} */
const algorithms = [
  ["range_equally_divide", "In the middle of its range"],
  ["topic_count_equally_divide", "Between its two middle topics"],
  ["flow_or_qps_equally_divide", "By traffic, to fit the limits"],
  [atPositions, "At given hashes"],
];

/** @param {string} text hashes, with spaces or commas between */
function parseHashes(text) {
  return text.trim().split(/[\s,]+/).map((hash) => {
    if (!/^(0x[\da-f]{1,8}|\d{1,10})$/i.test(hash)) throw new Error(`"${hash}" is not a hash. Give one such as 0x20000000.`);
    return Number(hash);
  });
}

/**
 * @param {string} tenant
 * @param {string} namespace
 * @param {string} range
 */
export function split(tenant, namespace, range) {
  const route = path`/admin/v2/namespaces/${tenant}/${namespace}`;
  const hashes = field("Hashes", h("input", { name: "hashes", placeholder: "0x20000000", autocomplete: "off" }), "With commas between them");
  hashes.hidden = true;
  return ask({
    title: "Split this bundle?",
    body: [
      h("p", null, h("code", null, range), ` of ${tenant}/${namespace} becomes smaller bundles, which the balancer can move apart. Bundles never merge again.`),
      field("Where to cut", select("algorithm", algorithms, undefined, (algorithm) => (hashes.hidden = algorithm !== atPositions))),
      hashes,
    ],
    confirm: "Split",
    danger: true,
    async act(form) {
      const splitAlgorithmName = String(form.get("algorithm"));
      const body = splitAlgorithmName === atPositions ? parseHashes(String(form.get("hashes"))) : undefined;
      await send("PUT", route + path`/${range}/split`, { query: { splitAlgorithmName }, body });
      // The answer is the same when there was nowhere to cut.
      /** @type {{boundaries: string[]}} */
      const { boundaries } = await get(`${route}/bundles`);
      const [low, high] = range.split("_");
      const pieces = boundaries.indexOf(high) - boundaries.indexOf(low);
      if (pieces === 1) throw new Error("That way finds no cut in this bundle, so nothing changed. Choose another.");
      return `The bundle was split in ${pieces}.`;
    },
  });
}

/**
 * @param {string} tenant
 * @param {string} namespace
 * @param {string} range
 * @param {string[]} takers the names of the brokers that it can go to
 */
export function move(tenant, namespace, range, takers) {
  return ask({
    title: "Move this bundle?",
    body: [
      h("p", null, "The clients of the topics in ", h("code", null, range), " reconnect to the new owner. The balancer may move it again later."),
      field("New owner", select("broker", takers.map((name) => [name, name]))),
    ],
    confirm: "Move",
    async act(form) {
      const destinationBroker = String(form.get("broker"));
      await send("PUT", path`/admin/v2/namespaces/${tenant}/${namespace}/${range}/unload`, { query: { destinationBroker } });
      return `The bundle was moved to ${destinationBroker}.`;
    },
  });
}

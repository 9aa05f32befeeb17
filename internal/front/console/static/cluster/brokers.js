// The brokers, and taking them out of service.

import { get, ops, path, send } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural, rate } from "../lib/format.js";
import { live } from "../lib/live.js";
import { caller } from "../lib/session.js";
import { button, header, notice, table, toast } from "../lib/widgets.js";
import { brokerColumns, unknown } from "./nodes.js";
import { planCard } from "./plan.js";

/** @typedef {import("./nodes.js").Broker} Broker */
/** @typedef {{done: boolean, bundles: number, topics: number, takers: number}} Drain */

/** @param {Broker} broker */
const routeOf = (broker) => ops + path`/brokers/${broker.name}`;

/** @param {import("../lib/router.js").Page} page */
export function brokersPage(page) {
  /** @type {import("../lib/live.js").Region} */
  const region = live(page, load, ({ brokers, drains }) => [
    drains.map(([broker, drain]) => drainNotice(broker, drain)),
    brokerTable(brokers, () => region.refresh()),
  ], { every: 2000 });
  return [
    header("Brokers", { note: "A broker serves the topics of its bundles, and keeps nothing on disk." }),
    region,
    caller()?.superuser !== false && planCard(page),
  ];
}

/** @param {AbortSignal} signal */
async function load(signal) {
  /** @type {Broker[]} */
  const brokers = await get(`${ops}/brokers`, { signal });
  const draining = brokers.filter((broker) => broker.state === "draining");
  /** @type {[Broker, Drain][]} */
  const drains = await Promise.all(draining.map(async (broker) => [broker, await get(`${routeOf(broker)}/drain`, { signal })]));
  return { brokers, drains };
}

/**
 * @param {Broker} broker
 * @param {Drain} drain
 */
function drainNotice(broker, drain) {
  if (drain.done) return notice("good", `${broker.name} is drained: it owns no bundle, and has no topic loaded.`);
  if (drain.takers === 0) return notice("warn", `${broker.name} cannot be drained: no other broker can take its bundles.`);
  return notice("info", `${broker.name} is draining: ${plural(drain.bundles, "bundle")} and ${plural(drain.topics, "loaded topic")} to go.`);
}

/**
 * @param {Broker[]} brokers
 * @param {() => Promise<void>} refresh
 */
function brokerTable(brokers, refresh) {
  const { name, state, bundles, cpu, memory } = brokerColumns;
  /** @type {import("./nodes.js").Column<Broker>[]} */
  const columns = [
    { ...name, cell: (b) => [name.cell(b), " ", h("span", { class: "detail name" }, b.version), h("div", { class: "detail nowrap" }, b.serviceUrl)] },
    state,
    bundles,
    { title: "Loaded topics", numeric: true, cell: (b) => (b.load ? count(b.load.topics) : unknown) },
    { title: "Clients", numeric: true, cell: (b) => (b.load ? count(b.load.sessions) : unknown) },
    { title: "In and out", numeric: true, cell: (b) => (b.load ? [rate(b.load.messageRate), h("div", { class: "detail" }, `${bytes(b.load.byteRate)}/s`)] : unknown) },
    cpu,
    memory,
  ];
  /**
   * @param {string} text
   * @param {Broker} b
   * @param {(broker: Broker) => Promise<unknown>} act
   */
  const action = (text, b, act) => button(text, () => act(b).then(refresh), { label: `${text} ${b.name}` });
  if (!caller()?.standalone) {
    columns.push({ title: "Actions", actions: true, cell: (b) => [
      b.standing === "active" ? action("Cordon", b, cordon) : action("Uncordon", b, uncordon),
      b.standing !== "draining" && action("Drain", b, drain),
    ] });
  }
  return table("Brokers", columns, brokers, { key: (b) => b.name });
}

/** @param {Broker} broker */
function cordon(broker) {
  return ask({
    title: `Cordon ${broker.name}?`,
    body: "It keeps its bundles and takes no more, even after a restart, until you uncordon it.",
    confirm: "Cordon",
    act: () => send("PUT", `${routeOf(broker)}/cordon`).then(() => `${broker.name} is cordoned.`),
  });
}

/** @param {Broker} broker */
async function uncordon(broker) {
  await send("DELETE", `${routeOf(broker)}/cordon`);
  toast(`${broker.name} is back in service.`);
}

/** @param {Broker} broker */
function drain(broker) {
  return ask({
    title: `Drain ${broker.name}?`,
    body: `Other brokers take over its ${plural(broker.bundles, "bundle")}, and its clients reconnect. It keeps running, and takes no bundle until you uncordon it.`,
    confirm: "Drain",
    danger: true,
    act: () => send("PUT", `${routeOf(broker)}/drain`),
  });
}

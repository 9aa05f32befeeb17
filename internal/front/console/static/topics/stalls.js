// Says in plain words whether a subscription moves, and what it waits for.

import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { badge } from "../lib/widgets.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("./types.js").Stall} Stall */
/** @typedef {import("./types.js").Subscription} Subscription */

/**
 * @typedef {object} Wording
 * @property {(who: Child, stall: Stall) => Child} cause
 * @property {string} [remedy] none if it passes by itself
 * @property {boolean} [lasting] it holds until somebody acts, however busy the consumers are
 */

/** A busy subscription has reasons too. It counts as stuck after this long without progress. */
const stuckAfterMillis = 30_000;

const maxListedPartitions = 8;

/** @type {Record<string, Wording | undefined>} */
const wordings = {
  noConsumer: {
    cause: () => "No consumer is connected.",
    remedy: "Start one, or delete the subscription if nobody needs it: its backlog keeps those messages on disk.",
    lasting: true,
  },
  noPermits: {
    cause: (who) => [who, " has a full queue, and asks for no more."],
    remedy: "Its application is slow, or has stopped receiving.",
  },
  consumerUnackedLimit: {
    cause: (who) => [who, " holds as many unacknowledged messages as it may."],
    remedy: "It gets more once it has acknowledged half of them.",
  },
  subscriptionUnackedLimit: {
    cause: () => "Together, the consumers hold as many unacknowledged messages as they may.",
    remedy: "They get more once they have acknowledged half of them.",
  },
  connectionNotRead: {
    cause: (who) => [who, " is not reading its connection."],
    remedy: "Its process may be paused, or its network slow.",
  },
  dispatchRate: {
    cause: () => "A rate limit holds deliveries back.",
    remedy: "Raise the dispatch rate of the subscription, the topic or the broker.",
  },
  keyHeld: {
    cause: (who) => ["A key has moved to another consumer, and ", who, " has yet to acknowledge its earlier messages."],
    remedy: "The key goes on once it does, or disconnects.",
  },
  keysNotCovered: {
    cause: () => "Some keys are in no consumer's hash range.",
    remedy: "Start a consumer whose sticky ranges cover the rest.",
    lasting: true,
  },
  delayed: {
    cause: (_, { until }) => ["The rest is delayed", until ? `, and the next is due at ${time(until)}.` : "."],
  },
  tooManyDelayed: {
    cause: () => "The index of delayed messages is full.",
    remedy: "Later messages wait until some of the delayed ones are due.",
  },
  failoverSettling: {
    cause: (who, { until }) => [who, " takes over ", until ? `at ${time(until)}.` : "shortly."],
  },
  unreadableEntry: {
    cause: (_, { detail }) => ["Storage cannot give an entry", detail ? `: ${detail}` : "."],
    remedy: "Doctor says which bookies it needs, and whether it can be repaired.",
    lasting: true,
  },
  awaitingAcks: {
    cause: (who) => ["All that is due was delivered, and ", who, " has yet to acknowledge some of it."],
    remedy: "If that lasts, its application drops messages without acknowledging them.",
  },
};

/**
 * A newer broker may give a reason that has no wording here.
 * @param {Stall} stall
 * @returns {Child}
 */
export function cause(stall) {
  const who = stall.consumer ? h("b", { class: "name" }, stall.consumer) : "a consumer";
  const { partitions = [] } = stall;
  const more = partitions.length - maxListedPartitions;
  return [
    wordings[stall.reason]?.cause(who, stall) ?? `The broker's reason is ${stall.reason}.`,
    partitions.length > 0 && h("span", { class: "muted" }, partitions.length === 1 ? " On partition " : " On partitions ",
      partitions.slice(0, maxListedPartitions).join(", "), more > 0 && ` and ${count(more)} more`, "."),
  ];
}

/** @param {Stall} stall */
export const remedy = (stall) => wordings[stall.reason]?.remedy;

/**
 * @param {Subscription} subscription
 * @returns {{state: string, tone: import("../lib/widgets.js").Tone}}
 */
export function progress({ msgBacklog, stallReasons, lastAckedTimestamp, lastConsumedTimestamp }) {
  const recent = (/** @type {number} */ when) => Date.now() - when < stuckAfterMillis;
  const reasons = stallReasons.map(({ reason }) => wordings[reason]);
  if (msgBacklog === 0) return { state: "Caught up", tone: "good" };
  if (reasons.some((reason) => reason?.lasting)) return { state: "Stuck", tone: "bad" };
  if (recent(lastAckedTimestamp) || reasons.length === 0) return { state: "Moving", tone: "info" };
  if (reasons.every((reason) => reason && !reason.remedy)) return { state: "Waiting", tone: "info" };
  return recent(lastConsumedTimestamp) ? { state: "Waiting", tone: "warn" } : { state: "Stuck", tone: "bad" };
}

/** @param {Subscription} subscription */
export function progressBadge(subscription) {
  const { state, tone } = progress(subscription);
  return badge(state, tone);
}

// Reads a message's id as people paste it, by the rules of `geminga subscriptions reset`.

/** LEDGER:ENTRY[:INDEX] as the console shows it, or LEDGER:ENTRY:PARTITION[:INDEX] as clients print it. They write -1 for none. */
export const idPattern = String.raw`\s*\d{1,19}:\d{1,19}(:\d{1,9}|:-1){0,2}\s*`;

/**
 * Returns the id as the server takes it. A ledger belongs to one log, so the partition
 * adds nothing. But a third number that is the last could be either, and then id is
 * the whole entry's, and doubt says how to tell them apart.
 * @param {string} text matches idPattern
 * @param {import("./name.js").TopicName} log
 * @returns {{id: string, doubt?: string}}
 */
export function parseID(text, log) {
  const [ledger, entry, ...rest] = text.trim().split(":");
  const id = `${ledger}:${entry}`;
  const index = Number(rest.at(-1) ?? -1);
  if (rest.length === 1 && index > 0 && index === log.partitionIndex) {
    return { id, doubt: `${index} could be the partition or an index in a batch. Write ${id} for the whole entry, or ${id}:${index}:${index}.` };
  }
  return { id: index < 0 ? id : `${id}:${index}` };
}

/**
 * An entry's id names the first message of its batch, and a lone message has index 0.
 * @param {string} id
 * @param {string} other
 */
export function sameID(id, other) {
  return id === other || id === `${other}:0` || other === `${id}:0`;
}

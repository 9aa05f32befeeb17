// Shows a topic's schema, version by version.

import { ApiError, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, card, empty, facts, select } from "../lib/widgets.js";
import { indentJSON, textBlock } from "./payload.js";

/** @typedef {import("./name.js").TopicName} TopicName */

/**
 * @param {TopicName} name
 * @param {string} route
 * @param {AbortSignal} signal
 */
async function getIfThere(name, route, signal) {
  try {
    return await get(`${name.schemaRoute}/${route}`, { signal });
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return undefined;
    throw error;
  }
}

/**
 * @param {TopicName} name
 * @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").Schema | undefined>}
 */
export function latestSchema(name, signal) {
  return getIfThere(name, "schema", signal);
}

/**
 * @param {import("../lib/router.js").Page} page
 * @param {TopicName} name
 */
export function schemaCard(page, name) {
  let chosen = "";

  /** @param {AbortSignal} signal */
  async function load(signal) {
    /** @type {{index: {version: number}[]} | undefined} */
    const metadata = await getIfThere(name, "metadata", signal);
    if (!metadata) return undefined;
    const versions = metadata.index.map(({ version }) => String(version)).reverse();
    /** @type {import("./types.js").Schema} */
    const schema = await get(`${name.schemaRoute}/schema/${chosen || versions[0]}`, { signal });
    return { versions, schema };
  }

  /** @param {string} version */
  function choose(version) {
    chosen = version;
    void region.refresh();
  }

  const region = live(page, load, (found) => {
    if (!found) return empty("No schema", "Its messages are bytes.");
    const { versions, schema } = found;
    const properties = Object.entries(schema.properties);
    return [
      h("div", { class: "row" }, badge(schema.type, "info"),
        versions.length === 1 ? `Version ${schema.version}` : h("label", { class: "row" }, "Version",
          select("version", versions.map((version) => [version, version]), String(schema.version), choose)),
        h("span", { class: "muted" }, `added ${time(schema.timestamp)}`)),
      schema.data && textBlock("Definition", indentJSON(schema.data)),
      properties.length > 0 && facts(properties),
    ];
  }, { every: 0 });
  return card("Schema", region);
}

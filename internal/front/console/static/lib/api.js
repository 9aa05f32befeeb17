// Calls the admin API of the node that served the page, as the user.

import { credentialEvents, storedAuthorization } from "./credentials.js";

/** Starts the paths of geminga's own routes. */
export const ops = "/admin/v2/geminga";

/**
 * @typedef {object} Options
 * @property {Record<string, string | number | boolean | undefined>} [query] undefined and "" are left out
 * @property {unknown} [body] sent as JSON
 * @property {BodyInit} [raw] sent as it is
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} reason
   * @param {boolean} [unidentified] the server wants other credentials
   */
  constructor(status, reason, unidentified = false) {
    super(reason);
    this.status = status;
    this.unidentified = unidentified;
  }

  /** The server knows who asks, and says no. As in Pulsar, both statuses mean that. */
  get refused() {
    return this.status === 401 || this.status === 403;
  }
}

/**
 * A template tag that keeps each value within its segment of the path.
 * @param {TemplateStringsArray} texts
 * @param {...(string | number)} values
 */
export function path(texts, ...values) {
  return texts.reduce((result, text, i) => {
    const value = String(values[i - 1]);
    // However these are escaped, a browser takes them for steps to another route.
    if (value === "." || value === "..") throw new ApiError(400, `A browser cannot ask for the name "${value}". Use the geminga command.`);
    return result + encodeURIComponent(value) + text;
  });
}

/**
 * Returns a successful response, and throws an ApiError for any other.
 * @param {string} method
 * @param {string} route
 * @param {Options} [options]
 */
export async function request(method, route, { query, body, raw, headers, signal } = {}) {
  // Another broker is another origin. With this flag, the one that is asked fetches the answer.
  const search = new URLSearchParams({ authoritative: "true" });
  for (const [name, value] of Object.entries(query ?? {})) {
    if (value !== undefined && value !== "") search.set(name, String(value));
  }
  // X-Requested-With keeps the server from making the browser ask for a password itself.
  const sent = new Headers({ "X-Requested-With": "XMLHttpRequest", ...headers });
  const stored = storedAuthorization();
  const asUser = !sent.has("Authorization");
  if (asUser && stored) sent.set("Authorization", stored);
  const content = raw ?? (body === undefined ? undefined : JSON.stringify(body));
  if (content !== undefined && !sent.has("Content-Type")) sent.set("Content-Type", "application/json");

  let response;
  try {
    response = await fetch(`${route}?${search}`, { method, headers: sent, body: content, signal, cache: "no-store", redirect: "error" });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError(0, `${location.host} does not answer.${method === "GET" ? "" : " It may have acted all the same, so look before you try again."}`);
  }
  if (response.ok) return response;
  const error = new ApiError(response.status, await reasonOf(response), response.headers.has("WWW-Authenticate"));
  if (error.unidentified && asUser) credentialEvents.dispatchEvent(new CustomEvent("rejected", { detail: error.message }));
  throw error;
}

/** @param {Response} response */
async function reasonOf(response) {
  const failure = await response.json().catch(() => null); // A proxy's error need not be JSON.
  return typeof failure?.reason === "string" ? failure.reason : `The answer was ${response.status} ${response.statusText}`;
}

/**
 * Returns the answer's JSON, or undefined if it has no body.
 * @param {string} method
 * @param {string} route
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function send(method, route, options) {
  const text = await (await request(method, route, options)).text();
  if (text === "") return undefined;
  return JSON.parse(text, /\d{16}/.test(text) ? keepLargeIntegers : undefined);
}

/**
 * @param {string} route
 * @param {Options} [options]
 */
export function get(route, options) {
  return send("GET", route, options);
}

/**
 * Gives an integer that a number would round as its digits.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepLargeIntegers(_key, value, context) {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "") ? context?.source : value;
}

/**
 * Yields the values of an answer that is lines of JSON, as they arrive.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
export async function* jsonLines(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

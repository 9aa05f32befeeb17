// Maps the address after # to a page.

/**
 * @typedef {object} Page
 * @property {Record<string, string>} params the path's :names, decoded
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal aborted when the page is left
 * @property {(changes: Record<string, string>) => void} setQuery rewrites the address and keeps the page; "" removes a name
 * @property {(to: string) => void} go opens what href returned, unless the user has left this page already
 */

/**
 * @typedef {object} Route
 * @property {string} path such as /ring/:tenant/:namespace
 * @property {string} section the entry of the navigation that it is under
 * @property {(page: Page) => import("./dom.js").Child} render
 */

/**
 * @param {string[]} segments
 * @param {Record<string, string>} [query]
 */
export function href(segments, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  return "#/" + segments.map(encodeURIComponent).join("/") + (search.size > 0 ? `?${search}` : "");
}

/**
 * Finds the route of the present address, if there is one.
 * @param {Route[]} routes
 * @param {AbortSignal} signal
 * @returns {{route: Route, page: Page} | undefined}
 */
export function resolve(routes, signal) {
  const [address, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const query = new URLSearchParams(search.join("?"));
  /** @type {string[]} */
  let segments;
  try {
    segments = address.split("/").map(decodeURIComponent);
  } catch {
    return undefined; // A broken escape names no page.
  }
  /** @type {Page["setQuery"]} */
  const setQuery = (changes) => {
    if (signal.aborted) return;
    for (const [name, value] of Object.entries(changes)) {
      if (value === "") query.delete(name);
      else query.set(name, value);
    }
    history.replaceState(null, "", href(segments, Object.fromEntries(query)));
  };
  /** @type {Page["go"]} */
  const go = (to) => {
    if (!signal.aborted) location.hash = to;
  };
  for (const route of routes) {
    const pattern = route.path.slice(1).split("/");
    if (pattern.length !== segments.length) continue;
    if (!pattern.every((part, i) => (part.startsWith(":") ? segments[i] !== "" : part === segments[i]))) continue;
    const params = Object.fromEntries(pattern.flatMap((part, i) => (part.startsWith(":") ? [[part.slice(1), segments[i]]] : [])));
    return { route, page: { params, query, signal, setQuery, go } };
  }
  return undefined;
}

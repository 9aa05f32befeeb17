// Chooses a namespace, and remembers the choice from page to page.

import { ApiError, get, path } from "./api.js";
import { h, patch } from "./dom.js";
import { field } from "./widgets.js";

const storageKey = "geminga.namespace";

/** The tenants whose namespaces are suggested at once. Each costs a request. */
const maxTenants = 20;

/** @returns {[string, string]} */
export function lastNamespace() {
  const [tenant, namespace] = (sessionStorage.getItem(storageKey) ?? "public/default").split("/");
  return [tenant, namespace];
}

/**
 * A role with few grants may list no tenant, so a name can always be typed.
 * @param {import("./router.js").Page} page
 * @param {string} current TENANT/NAMESPACE, or ""
 * @param {(tenant: string, namespace: string) => void} choose
 */
export function namespacePicker(page, current, choose) {
  if (current) sessionStorage.setItem(storageKey, current);
  const suggestions = h("datalist", { id: "namespaces" });
  const input = h("input", {
    name: "namespace", value: current, list: suggestions.id, required: true, autocomplete: "off", spellcheck: "false",
    pattern: "\\s*[^\\/\\s]+/[^\\/\\s]+\\s*", title: "TENANT/NAMESPACE", placeholder: current || "tenant/namespace",
    onfocus: () => void suggest(current.split("/")[0]),
    oninput,
  });
  const form = h("form", { class: "picker", onsubmit }, field("Namespace", input), suggestions, h("button", null, "Open"));
  /** @type {Map<string, Promise<string[]>>} */
  const lists = new Map();

  /** @param {string} route */
  function list(route) {
    const names = lists.get(route) ?? get(route, { signal: page.signal }).catch((error) => {
      if (error instanceof ApiError || page.signal.aborted) return []; // Suggestions can be done without.
      throw error;
    });
    lists.set(route, names);
    return /** @type {Promise<string[]>} */ (names);
  }

  /** @param {string} tenant one that is wanted, even if it cannot be listed */
  async function suggest(tenant) {
    const tenants = new Set([tenant, ...(await list("/admin/v2/tenants")).slice(0, maxTenants)]);
    const named = [...tenants].filter((name) => !/^\.{0,2}$/.test(name));
    const namespaces = await Promise.all(named.map((name) => list(path`/admin/v2/namespaces/${name}`)));
    patch(suggestions, namespaces.flat().sort().map((name) => h("option", { value: name })));
  }

  /** @param {Event} event */
  function oninput(event) {
    const picked = !(event instanceof InputEvent) || event.inputType === "insertReplacementText";
    if (picked && input.validity.valid) form.requestSubmit();
    else if (input.value.endsWith("/")) void suggest(input.value.split("/")[0].trim());
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const [tenant, namespace] = input.value.trim().split("/");
    choose(tenant, namespace);
  }

  return form;
}

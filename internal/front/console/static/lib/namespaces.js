// Chooses a namespace, and remembers the choice from page to page.

import { get, ops } from "./api.js";
import { h, patch } from "./dom.js";
import { field } from "./widgets.js";

const storageKey = "geminga.namespace";

/** @returns {[string, string]} */
export function lastNamespace() {
  const [tenant, namespace] = (sessionStorage.getItem(storageKey) ?? "public/default").split("/");
  return [tenant, namespace];
}

/**
 * Returns a field that suggests the namespaces in which the user has a grant.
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
    onfocus: suggest, oninput,
  });
  const form = h("form", { class: "picker", onsubmit }, field("Namespace", input), suggestions, h("button", null, "Open"));

  async function suggest() {
    /** @type {{namespaces: {name: string}[]}} */
    const { namespaces } = await get(`${ops}/namespaces`, { signal: page.signal }).catch(() => ({ namespaces: [] })); // A name can still be typed.
    patch(suggestions, namespaces.map(({ name }) => h("option", { value: name })));
  }

  /** @param {Event} event */
  function oninput(event) {
    const picked = !(event instanceof InputEvent) || event.inputType === "insertReplacementText";
    if (picked && input.validity.valid) form.requestSubmit();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const [tenant, namespace] = input.value.trim().split("/");
    choose(tenant, namespace);
  }

  return form;
}

// Keeps the user's credentials for as long as the tab lives, as an Authorization header.

const storageKey = "geminga.authorization";

/** Fires "rejected", whose detail is the reason, when the server does not accept them. */
export const credentialEvents = new EventTarget();

export function storedAuthorization() {
  return sessionStorage.getItem(storageKey);
}

/** @param {string | null} authorization null signs out */
export function storeAuthorization(authorization) {
  if (authorization === null) sessionStorage.removeItem(storageKey);
  else sessionStorage.setItem(storageKey, authorization);
}

/**
 * Takes a token as it is pasted: wrapped over lines, or with the prefix of a client's setting.
 * @param {string} pasted
 */
export function bearer(pasted) {
  const token = pasted.replace(/^\s*(Bearer\s|token:)/i, "").replace(/\s/g, "");
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token. Paste what `geminga tokens create` printed.");
  return "Bearer " + token;
}

/**
 * @param {string} user
 * @param {string} password
 */
export function basic(user, password) {
  const utf8 = new TextEncoder().encode(`${user}:${password}`);
  return "Basic " + btoa(Array.from(utf8, (byte) => String.fromCharCode(byte)).join(""));
}

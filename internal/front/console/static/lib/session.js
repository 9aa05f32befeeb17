// Who the server takes the user to be.

import { ApiError, get, ops } from "./api.js";

/**
 * @typedef {object} Caller
 * @property {string} role
 * @property {boolean} superuser
 * @property {boolean} authentication
 * @property {string} cluster
 * @property {string} version
 * @property {boolean} standalone
 */

/** @type {Caller | undefined} */
let known;

/** Returns undefined if the server could not say. It only tailors pages: the server decides what is allowed. */
export function caller() {
  return known;
}

/** Asks the server, and returns false if that wants other credentials. */
export async function identify() {
  known = undefined;
  try {
    known = await get(`${ops}/whoami`);
  } catch (error) {
    return !(error instanceof ApiError && error.unidentified); // The page meets any other failure too, and shows it.
  }
  return true;
}

/**
 * Throws unless the server accepts these credentials.
 * @param {string} authorization
 */
export async function verify(authorization) {
  await get(`${ops}/whoami`, { headers: { Authorization: authorization } });
}

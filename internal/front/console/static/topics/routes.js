/** @type {import("../lib/router.js").Route[]} */
export const routes = [];

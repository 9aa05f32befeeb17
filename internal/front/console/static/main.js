// Shows the page that the address names, or the sign-in form when the server asks who this is.

import { routes as clusterRoutes } from "./cluster/routes.js";
import { content, frame, markSection, showAccount } from "./frame.js";
import { credentialEvents, storeAuthorization, storedAuthorization } from "./lib/credentials.js";
import { h } from "./lib/dom.js";
import { href, resolve } from "./lib/router.js";
import { identify } from "./lib/session.js";
import { empty, failure, header } from "./lib/widgets.js";
import { signInForm } from "./signin.js";
import { routes as topicRoutes } from "./topics/routes.js";

const routes = [...clusterRoutes, ...topicRoutes];

let visit = new AbortController();

/**
 * Ends the page that is shown, with its requests and dialogs, and shows another.
 * @param {(signal: AbortSignal) => import("./lib/dom.js").Child} render
 */
function show(render) {
  visit.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  let page;
  try {
    page = render(visit.signal);
  } catch (error) {
    page = [header("This page cannot be shown"), failure(error)];
  }
  content.replaceChildren(h("div", { class: "stack" }, page));
  document.title = `${content.querySelector("h1")?.textContent} · geminga`;
  scrollTo(0, 0);
}

function showPage() {
  show((signal) => {
    const found = resolve(routes, signal);
    markSection(found?.route.section);
    if (found) return found.route.render(found.page);
    return [header("No such page"), empty("The console has no page at this address", h("a", { href: href([]) }, "Go to the overview"))];
  });
}

/** @param {string} [problem] why the credentials in use no longer do */
function showSignIn(problem) {
  storeAuthorization(null);
  show(() => signInForm(problem));
  content.querySelector("input")?.focus();
}

async function enter() {
  if (!(await identify())) return; // The rejection has brought up the form.
  showAccount(() => showSignIn());
  showPage();
}

credentialEvents.addEventListener("rejected", (event) => {
  if (content.querySelector(".sign-in")) return;
  showSignIn(storedAuthorization() ? /** @type {CustomEvent<string>} */ (event).detail : undefined);
});
// What a page or the browser has kept may be from before a sign-out.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("hashchange", () => {
  if (content.querySelector(".sign-in")) return location.reload();
  showPage();
  content.querySelector("h1")?.focus({ preventScroll: true });
});
document.body.replaceChildren(...frame);
void enter();

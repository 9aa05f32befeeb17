// The form that takes a token, or a user and password.

import { brand } from "./frame.js";
import { basic, bearer, storeAuthorization } from "./lib/credentials.js";
import { h, patch } from "./lib/dom.js";
import { verify } from "./lib/session.js";
import { field, messageOf, notice, prose } from "./lib/widgets.js";

/** @param {string | undefined} problem why the last credentials no longer do */
export function signInForm(problem) {
  const token = h("input", { name: "token", type: "password", autocomplete: "off" });
  const user = h("input", { name: "user", autocomplete: "username", autocapitalize: "none", spellcheck: "false" });
  const password = h("input", { name: "password", type: "password", autocomplete: "current-password" });
  const refusal = h("div", { role: "alert" }, problem && notice("warn", "You were signed out: ", problem));

  /**
   * Each way has its own form, so that what a password manager fills in cannot spoil the other.
   * @param {string} action
   * @param {() => string} authorization
   * @param {...HTMLElement} fields
   */
  function way(action, authorization, ...fields) {
    /** @param {Event} event */
    async function onsubmit(event) {
      event.preventDefault();
      try {
        const offered = authorization();
        await verify(offered);
        storeAuthorization(offered);
        location.reload(); // The pages may hold what another role saw.
      } catch (error) {
        patch(refusal, notice("bad", prose(messageOf(error))));
      }
    }
    return h("form", { onsubmit }, fields, h("button", { class: "primary" }, action));
  }

  return h("div", { class: "sign-in stack" },
    brand(),
    h("h1", { tabindex: -1 }, "Sign in"),
    refusal,
    way("Sign in with the token", () => bearer(token.value), field("Token", token)),
    h("details", null,
      h("summary", null, "Use a password instead"),
      way("Sign in with the password", () => basic(user.value, password.value), field("User", user), field("Password", password))),
    h("p", { class: "muted" }, "What you enter is kept until this tab closes.",
      !isSecureContext && " This connection is not encrypted, so others on the network can read it."));
}

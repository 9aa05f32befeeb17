// Asks before an act, and carries it out.

import { h, patch } from "./dom.js";
import { messageOf, notice, prose, toast } from "./widgets.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {import("./dom.js").Child} [body] what will happen, and any fields
 * @property {string} confirm the verb on the button
 * @property {boolean} [danger] the focus starts on Cancel, so that a stray Enter does no harm
 * @property {(form: FormData) => Promise<string | void>} act may return the text of a toast
 */

/**
 * An error of act is shown in the dialog, which stays open.
 * @param {Question} question
 * @returns {Promise<boolean>} whether the act was done
 */
export function ask({ title, body, confirm, danger, act }) {
  const problem = h("div", { role: "alert" });
  const cancel = h("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel");
  const submit = h("button", { class: danger ? "primary danger" : "primary" }, confirm);
  const form = h("form", { class: "stack", onsubmit },
    h("h2", { id: "dialog-title", class: "name" }, title),
    h("div", { id: "dialog-body", class: "stack" }, typeof body === "string" ? h("p", { class: "name" }, body) : body),
    problem,
    h("footer", { class: "row" }, cancel, submit));
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", "aria-describedby": "dialog-body", oncancel }, form);
  let acting = Promise.resolve(false);

  /**
   * A request that has left cannot be cancelled.
   * @param {Event} event
   */
  function oncancel(event) {
    if (submit.ariaBusy) event.preventDefault();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (!submit.ariaBusy) acting = attempt();
  }

  async function attempt() {
    submit.ariaBusy = "true";
    cancel.disabled = true;
    patch(problem);
    try {
      const outcome = await act(new FormData(form));
      dialog.close();
      if (outcome) toast(outcome);
      return true;
    } catch (error) {
      if (dialog.open) patch(problem, notice("bad", prose(messageOf(error))));
      else toast(messageOf(error), "bad");
      return false;
    } finally {
      submit.ariaBusy = null;
      cancel.disabled = false;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(acting);
    };
  });
}

// The dialog that every change goes through. It runs only a statement that it has shown, with its effects.

import * as api from "./api.js";
import { button, form, html, ignoreRepeats } from "./dom.js";
import { effects } from "./effects.js";
import { sqlBlock } from "./highlight.js";
import { note, section } from "./labels.js";
import { loading, messageOf } from "./states.js";

/**
 * @typedef {object} Change
 * @property {string} title
 * @property {() => string} sql One statement, from the present values of the fields.
 * @property {import("./dom.js").Child[]} [fields] Without any, the effects are shown at once.
 * @property {string} [hint]
 * @property {(result: api.Result) => HTMLElement} [outcome] What must be read before the dialog closes.
 * @property {string} [next] The address to go to afterwards.
 */

/** The event on `window` that says the page has changed something on the server. */
export const CHANGED = "changed";

const UNANSWERED = "No answer came, so the change may or may not have been made. Check before you try again.";

/**
 * @param {string} label
 * @param {() => Change} describe
 * @param {import("./dom.js").Attributes} [attributes]
 */
export function changeButton(label, describe, attributes = {}) {
  return button({ "aria-haspopup": "dialog", ...attributes }, () => openChange(describe()), label);
}

/** @param {string} text */
const problem = (text) => html("p", { class: "callout bad", role: "alert" }, text);

/** @param {Change} change */
function openChange({ title, sql, fields = [], hint, outcome, next }) {
  /** The statement whose effects are on the screen. @type {string | null} */
  let reviewed = null;
  let [turn, isApplying] = [0, false];
  const inputs = html("fieldset", {}, fields);
  const review = html("div", { class: "review", tabindex: -1, "aria-live": "polite" });
  const reviewButton = html("button", { class: "primary" }, "Review");
  const applyButton = ignoreRepeats(button({ class: "primary", hidden: true }, apply, "Apply"));
  const closeButton = ignoreRepeats(button({}, () => dialog.close(), "Cancel"));
  const footer = html("footer", {}, closeButton, reviewButton, applyButton);
  const body = form({}, preview, html("h1", {}, title), hint && note(hint), inputs, review, footer);
  const dialog = html("dialog", { class: "card", "aria-label": title }, body);

  /** @param {string | null} statement */
  function setReviewed(statement) {
    turn += 1;
    reviewed = statement;
    applyButton.hidden = statement === null;
    reviewButton.hidden = statement !== null;
  }

  async function preview() {
    setReviewed(null);
    const [statement, asked, answer] = [sql(), turn, loading()];
    review.replaceChildren(section("SQL", sqlBlock(statement)), answer);
    review.focus();
    try {
      const found = await api.preview(statement);
      if (asked !== turn) return;
      answer.replaceWith(section("Who gains or loses", effects(found)));
      setReviewed(statement);
    } catch (error) {
      answer.replaceWith(problem(messageOf(error)));
    }
    if (review.matches(":focus")) review.scrollIntoView({ block: "start" });
  }

  /** @param {boolean} busy */
  function setApplying(busy) {
    isApplying = inputs.disabled = applyButton.disabled = closeButton.disabled = busy;
    // A browser lets a second Escape close a dialog, whatever the page says.
    if (!dialog.open && dialog.isConnected) dialog.showModal();
  }

  async function apply() {
    if (reviewed === null || isApplying) return;
    setApplying(true);
    try {
      const result = await api.query(reviewed);
      setApplying(false);
      finish(result);
    } catch (error) {
      setApplying(false);
      setReviewed(null);
      review.lastChild?.replaceWith(problem(api.isRefusal(error) ? messageOf(error) : UNANSWERED));
      review.focus();
    }
    dispatchEvent(new Event(CHANGED));
  }

  /** @param {api.Result} result */
  function finish(result) {
    if (next && dialog.isConnected) location.assign(next);
    if (!outcome && !result.notice) return dialog.close();
    const done = html("p", { class: "callout good", role: "status" }, "Done. ", result.notice);
    body.replaceChildren(html("h1", {}, title), done, outcome?.(result) ?? "", html("footer", {}, closeButton));
    closeButton.textContent = "Close";
    closeButton.focus();
  }

  inputs.addEventListener("input", () => {
    setReviewed(null);
    review.replaceChildren();
  });
  dialog.addEventListener("cancel", (event) => isApplying && event.preventDefault());
  dialog.addEventListener("close", () => isApplying || dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  if (fields.length === 0) preview();
}

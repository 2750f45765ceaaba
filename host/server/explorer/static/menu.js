import { html, onKeys } from "./dom.js";
import { icon } from "./icons.js";

/**
 * A button that opens a list of others.
 * @param {string} label
 * @param {import("./dom.js").Child[]} buttons
 */
export function menu(label, ...buttons) {
  const opener = html("summary", { class: "button" }, label, icon("chevron"));
  const list = html("div", { class: "card", tabindex: -1 }, buttons);
  const element = html("details", { class: "menu" }, opener, list);
  const close = () => {
    element.open = false;
    opener.focus();
  };
  // It closes first, so that a dialog gives the focus back to the opener.
  list.addEventListener("click", close, { capture: true });
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!(relatedTarget instanceof Node && element.contains(relatedTarget))) element.open = false;
  });
  onKeys(element, { Escape: close });
  return element;
}

// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] One that is false, null or undefined is left out.
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} Built
 * @param {Built} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * @param {Attributes} attributes
 * @param {() => void} action
 * @param {Child[]} children
 */
export function button(attributes, action, ...children) {
  const element = html("button", { type: "button", ...attributes }, children);
  element.addEventListener("click", action);
  return element;
}

/**
 * Makes a button act once for a double click or a held key. A quick request ends between the two clicks.
 * @param {HTMLButtonElement} control
 */
export function ignoreRepeats(control) {
  control.addEventListener("click", (event) => event.detail > 1 && event.stopImmediatePropagation(), { capture: true });
  control.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
  return control;
}

/**
 * It is hidden where there is no clipboard, as over plain HTTP to another host.
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const copy = async () => {
    element.textContent = await navigator.clipboard.writeText(text()).then(
      () => "Copied",
      () => "Could not copy",
    );
  };
  const element = button({ hidden: !navigator.clipboard, "aria-live": "polite" }, copy, label);
  return element;
}

/**
 * @param {Attributes} attributes
 * @param {() => void} action
 * @param {Child[]} children
 */
export function form(attributes, action, ...children) {
  const element = html("form", attributes, children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
  return element;
}

/**
 * Runs the action that is named after a key, when it is pressed without a modifier.
 * @param {GlobalEventHandlers} element
 * @param {Record<string, () => void>} actions
 */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    event.preventDefault();
    action();
  });
}

/**
 * Moves the focus some steps along a list, and tells whether there was an element to go to.
 * @param {Iterable<HTMLElement>} elements
 * @param {number} steps
 */
export function moveFocus(elements, steps) {
  /** @type {HTMLElement[]} */
  const all = [...elements];
  const next = all[all.findIndex((element) => element.matches(":focus")) + steps];
  next?.focus();
  return next !== undefined;
}

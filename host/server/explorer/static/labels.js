// Small pieces of text that several pages share.

import { html } from "./dom.js";
import { icon } from "./icons.js";
import { address, objectAddress } from "./routes.js";

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {string} constant Such as ROW_FILTER. */
export function inWords(constant) {
  return capitalized(constant.toLowerCase().replaceAll("_", " "));
}

/** @param {string} privilege Such as use_catalog. */
export function keyword(privilege) {
  return privilege.toUpperCase().replaceAll("_", " ");
}

/** @param {string} text */
export function note(text) {
  return html("p", { class: "note" }, text);
}

/**
 * A timestamp of a result, to the second.
 * @param {string} timestamp
 */
export function time(timestamp) {
  return html("time", { title: `${timestamp} (UTC)` }, timestamp.slice(0, 19).replace("T", " "));
}

/** For what stays on the screen while it may change on the server. */
export function asOfNow() {
  return html("small", { class: "muted" }, "As of ", time(new Date().toISOString()), " UTC");
}

/**
 * @param {"neutral" | "good" | "bad" | "caution"} tone
 * @param {import("./dom.js").Child[]} content
 */
export function badge(tone, ...content) {
  return html("span", { class: `badge ${tone}` }, content);
}

/** @param {import("./api.js").Tags} tags */
export function tagList(tags) {
  return Object.entries(tags).map(([key, value]) =>
    html("span", { class: "badge tag" }, value ? `${key}: ${value}` : key),
  );
}

/**
 * @param {{kind: import("./api.js").Kind, name: string}} item
 * @param {string} text
 */
export function objectLink(item, text) {
  return html("a", { class: "object-link", href: objectAddress(item) }, icon(item.kind), html("bdi", {}, text));
}

/** @param {string} name */
export function principalLink(name) {
  return html("a", { class: "object-link", href: address("people", { name }) }, html("bdi", {}, name));
}

/**
 * @param {string} explanation
 * @param {import("./dom.js").Child[]} buttons
 */
export function toolbar(explanation, ...buttons) {
  return html("div", { class: "toolbar" }, html("span", { class: "muted" }, explanation), buttons);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  return html("label", { class: "field" }, html("span", {}, label), control);
}

/**
 * @param {string} title
 * @param {import("./dom.js").Child[]} content
 */
export function section(title, ...content) {
  return html("section", {}, html("h2", {}, title), content);
}

// Setting and removing the tags of an object and its columns.

import * as api from "./api.js";
import { html } from "./dom.js";
import { choiceField, nameField } from "./inputs.js";
import { field } from "./labels.js";
import { literal, literalValues, quoteName, target } from "./sql.js";

/**
 * The object and each of its columns, with the start of a statement that alters it.
 * @param {api.Securable} object
 */
function placesOf(object) {
  const alter = `ALTER ${target(object)}`;
  const columns = object.columns.map(({ name, tags }) => ({
    title: `Column ${name}`,
    alter: `${alter} ALTER COLUMN ${quoteName(name)}`,
    tags,
  }));
  return [{ title: `The ${object.kind}`, alter, tags: object.tags }, ...columns];
}

/**
 * Each tag's title, and the statement that removes it.
 * @param {api.Securable} object
 * @returns {[string, string][]}
 */
export function tagsOf(object) {
  return placesOf(object).flatMap(({ title, alter, tags }) =>
    Object.keys(tags).map(
      (key) => /** @type {[string, string]} */ ([`${title}: ${key}`, `${alter} UNSET TAGS (${literal(key)})`]),
    ),
  );
}

/** @type {(object: api.Securable) => import("./change.js").Change} */
export function untagging(object) {
  const tag = choiceField("Tag", tagsOf(object));
  return { title: `Remove a tag from ${object.label}`, fields: [tag.element], sql: tag.value };
}

/** The allowed values, by key. */
async function governedTags() {
  const tags = api.records(await api.query("SHOW GOVERNED TAGS"));
  return new Map(tags.map(({ tag_name = "", values = "" }) => [tag_name, literalValues(values)]));
}

/** @type {(object: api.Securable) => import("./change.js").Change} */
export function tagging(object) {
  const places = placesOf(object);
  const place = choiceField(
    "On",
    places.map(({ title, alter }) => [title, alter]),
  );
  // If they fail to load, a value can still be typed, and the preview checks it.
  const governed = governedTags().catch(() => /** @type {Map<string, string[]>} */ (new Map()));
  const key = nameField(
    "Key",
    governed.then((tags) => [...tags.keys()]),
  );
  const free = html("input", { autocapitalize: "off", spellcheck: "false" });
  /** @type {HTMLInputElement | HTMLSelectElement} */
  let value = free;
  const valueField = field("Value", value);

  key.input.addEventListener("input", async () => {
    const allowed = (await governed).get(key.text().toLowerCase());
    const options = allowed?.map((text) => html("option", { value: text, selected: text === value.value }, text));
    const none = html("option", { value: "" }, allowed?.length ? "Choose one" : "It takes no value");
    const control = options ? html("select", { required: options.length > 0 }, none, options) : free;
    if (control === value) return;
    value.replaceWith(control);
    value = control;
    value.dispatchEvent(new Event("input", { bubbles: true }));
  });
  return {
    title: `Set a tag on ${object.label}`,
    fields: [places.length > 1 && place.element, key.element, valueField],
    sql: () => `${place.value()} SET TAGS (${literal(key.text())}${value.value ? ` = ${literal(value.value)}` : ""})`,
  };
}

// The controls that several forms share, and the SQL for what is typed in them.

import * as api from "./api.js";
import { html } from "./dom.js";
import { field } from "./labels.js";
import { literal, quoteName } from "./sql.js";

export const PRINCIPAL_KINDS = ["USER", "SERVICE PRINCIPAL", "GROUP"];
export const MOST_ROWS = 10_000;

let lists = 0;

/**
 * The first column of some listings.
 * @param {string[]} statements
 */
export async function namesFrom(...statements) {
  const results = await Promise.all(statements.map((sql) => api.query(sql, MOST_ROWS)));
  return results.flatMap(({ rows }) => rows.map(([name]) => name ?? ""));
}

export const principalNames = (kinds = PRINCIPAL_KINDS) => namesFrom(...kinds.map((kind) => `SHOW ${kind}S`));

/**
 * A field for a name. Its suggestions may fail to load, since any name can still be typed.
 * @param {string} label
 * @param {Promise<string[]> | null} [suggestions]
 * @param {import("./dom.js").Attributes} [attributes]
 */
export function nameField(label, suggestions = null, attributes = {}) {
  const choices = html("datalist", { id: `choices-${++lists}` });
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const input = html("input", { required: true, list: suggestions && choices.id, ...plain, ...attributes });
  suggestions?.then(
    (names) => choices.append(...names.map((value) => html("option", { value }))),
    () => undefined,
  );
  const text = () => input.value.trim();
  return { element: html("div", {}, field(label, input), choices), input, text, sql: () => quoteName(text()) };
}

/**
 * @template Value
 * @param {string} label
 * @param {[title: string, value: Value][]} options At least one.
 */
export function choiceField(label, options, chosen = 0) {
  const select = html(
    "select",
    {},
    options.map(([title], index) => html("option", { selected: index === chosen }, title)),
  );
  const value = () => /** @type {Value} */ (options[select.selectedIndex]?.[1]);
  return { element: field(label, select), select, value };
}

export function untilField() {
  const input = html("input", { type: "datetime-local", max: "9999-12-31T23:59" });
  const sql = () => (input.value ? ` UNTIL ${literal(input.value.replace("T", " "))}` : "");
  return { element: field("Until (UTC, optional)", input), sql };
}

export function commentField(label = "Comment (optional)", required = false) {
  const input = html("input", { required });
  return { element: field(label, input), sql: () => (input.value ? ` COMMENT ${literal(input.value)}` : "") };
}

/**
 * @param {string} label
 * @param {string} clause What comes before the number.
 * @param {number} days
 */
export function daysField(label, clause, days, required = false) {
  const input = html("input", { type: "number", min: 1, max: 730, value: days, required });
  return { element: field(label, input), sql: () => (input.value ? ` ${clause} ${input.valueAsNumber} DAYS` : "") };
}

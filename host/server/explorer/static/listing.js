// A statement's rows as a table on a page.

import * as api from "./api.js";
import { html } from "./dom.js";
import { longGrid } from "./grid.js";
import { MOST_ROWS } from "./inputs.js";
import { note } from "./labels.js";
import { deferred } from "./states.js";
import { watch } from "./watch.js";

/** @typedef {Record<string, string>} Fields */

/**
 * @param {object} list
 * @param {string} list.label
 * @param {string} list.sql
 * @param {(string | HTMLElement)[]} list.headings
 * @param {(fields: Fields) => HTMLElement} list.draw
 * @param {() => HTMLElement} list.empty
 */
export function listing({ sql, ...table }) {
  const ask = () => api.query(sql, MOST_ROWS);
  return deferred(async () => {
    const result = await (sql.startsWith("SHOW") ? watch(ask) : ask());
    const entries = api.records(result);
    const cut = result.truncated && note(`These are the first ${entries.length.toLocaleString("en")}.`);
    return html("div", {}, longGrid({ ...table, entries }), cut);
  });
}

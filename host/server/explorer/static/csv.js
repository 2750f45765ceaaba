// A result as CSV in which no spreadsheet finds a formula, written as host/storage/src/encode/csv.rs writes it.

import { html } from "./dom.js";
import { isNumeric } from "./sql.js";

const GUARD = "'\\";
const NUMBER = /^[+-]((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$/i;

/**
 * Guards before it count too, so that a reader can take exactly one off.
 * @param {string} text
 */
function isFormula(text) {
  const bare = text.replace(/^('\\)+/, "");
  return /^[=+\-@\t\r]./s.test(bare) && !NUMBER.test(bare);
}

/**
 * @param {string | null} value
 * @param {boolean} isText The sign of a number, a year or an interval is no formula.
 */
function field(value, isText) {
  if (value === null) return "";
  const safe = isText && isFormula(value) ? GUARD + value : value;
  // A reader may take any of the usual separators for the file's.
  return /^$|^[ \ufeff]|[",;|\t\r\n]/.test(value) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * @param {import("./api.js").Result} result
 * @param {string} separator
 */
function encode({ columns, rows }, separator) {
  const texts = columns.map(({ type }) => !isNumeric(type) && !/^(date|time|interval)/i.test(type));
  /** @type {(row: import("./api.js").Row, isHeader: boolean) => string} */
  const line = (row, isHeader) => {
    const fields = row.map((value, index) => field(value, isHeader || (texts[index] ?? true)));
    // CRLF tells a row of NULLs or blanks from a spreadsheet's empty row.
    const isBlank = row.every((value) => /^\p{White_Space}*$/u.test(value ?? "") && !isFormula(value ?? ""));
    return fields.join(separator) + (isBlank ? "\r\n" : "\n");
  };
  const names = columns.map(({ name }) => name);
  return line(names, true) + rows.map((row) => line(row, false)).join("");
}

/**
 * @param {import("./api.js").Result} result
 * @param {string} fileName
 */
export function downloadCsv(result, fileName) {
  // Without the byte order mark, Excel does not read UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", encode(result, ",")], { type: "text/csv" }));
  html("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * The rows with tabs between cells, as a spreadsheet takes them from the clipboard.
 * @param {import("./api.js").Result} result
 */
export function forSpreadsheet(result) {
  return encode(result, "\t");
}

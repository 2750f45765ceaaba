// What a table or view holds: its columns, some rows, and its versions.

import * as api from "./api.js";
import { html } from "./dom.js";
import { grid, resultGrid, row } from "./grid.js";
import { sqlBlock } from "./highlight.js";
import { icon } from "./icons.js";
import { badge, section, tagList, time } from "./labels.js";
import { sourceName } from "./sql.js";
import { deferred, emptyState } from "./states.js";

const SAMPLE_ROWS = 20;
const VERSIONS = 100;

/**
 * A function's columns are its parameters.
 * @param {api.Securable} object
 */
export function columnsPanel({ kind, columns, definition, access }) {
  const masked = new Set(access?.masks.filter((mask) => !mask.is_on_source).map(({ column }) => column?.toLowerCase()));
  const rows = columns.map(({ name, type, nullable, comment, tags }) =>
    row(
      html("b", {}, name),
      html("code", { class: "muted" }, nullable ? type : `${type} not null`),
      comment,
      html(
        "div",
        { class: "badges" },
        tagList(tags),
        masked.has(name.toLowerCase()) && badge("caution", icon("mask"), "Masked for you"),
      ),
    ),
  );
  const label = kind === "function" ? "Parameters" : "Columns";
  return html(
    "div",
    {},
    rows.length > 0 && grid(label, [label.slice(0, -1), "Type", "Comment", "Tags"], rows),
    definition !== null && section("Definition", sqlBlock(definition)),
    definition === null && kind !== "table" && html("p", { class: "note" }, "Its definition is not shown to you."),
  );
}

/** @param {api.Securable} object */
export function samplePanel({ parts }) {
  return deferred(async () => {
    const result = await api.query(`SELECT * FROM ${sourceName(parts)} LIMIT ${SAMPLE_ROWS}`, SAMPLE_ROWS);
    const note = `Up to ${SAMPLE_ROWS} rows, with the filters and masks that apply to you.`;
    return html("div", {}, html("p", { class: "note" }, note), resultGrid("Sample rows", result));
  });
}

/** @param {api.Securable} object */
export function historyPanel({ name }) {
  return deferred(async () => {
    try {
      const versions = api.records(await api.query(`DESCRIBE HISTORY ${name} LIMIT ${VERSIONS}`, VERSIONS));
      const rows = versions.map(({ version, timestamp = "", userName, operation, operationParameters }) =>
        row(version, time(timestamp), userName, operation, html("code", { class: "muted" }, operationParameters)),
      );
      return html(
        "div",
        {},
        rows.length === VERSIONS && html("p", { class: "note" }, `The last ${VERSIONS} versions.`),
        grid("History", ["Version", "Time (UTC)", "By", "Operation", "Parameters"], rows),
      );
    } catch (error) {
      if (!(error instanceof api.ApiError) || error.code !== "POLICY_RESTRICTS_OPERATION") throw error;
      const why = "A filter or mask applies to you on this table, and its history could give away what that hides.";
      return emptyState("hidden", "The history is closed to you", why);
    }
  });
}

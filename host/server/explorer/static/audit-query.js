// The audit's filters, and the SQL for them. They come from the address, so each goes in as a literal or not at all.

import { addDays, isDay, today } from "./days.js";
import { fullName, literal } from "./sql.js";

/** @typedef {Record<"from" | "to" | "principal" | "object" | "action" | "outcome", string>} Filters */

const STATUS = "response['status_code']";
const PRINCIPAL = "user_identity['email']";

/** A recipient who lacks a grant is told that there is no such share. */
const DENIED = `(${STATUS} = 403 OR (${STATUS} = 404 AND service_name = 'sharing'
  AND contains(coalesce(array_join(reasons, '\\n'), ''), ': lacks ')))`;
/** These hand over whole files, and so record no columns. */
const DOWNLOADS = "'querySharedTable', 'querySharedChanges', 'loadIcebergTable', 'planIcebergScan'";
const TEXT = "lower(request_params['statement'])";

export const OUTCOMES = new Map([
  ["allowed", `${STATUS} = 200`],
  ["denied", DENIED],
  ["unauthenticated", `${STATUS} = 401`],
  ["failed", `${STATUS} NOT IN (200, 401) AND NOT ${DENIED}`],
]);

const FIELDS = `event_time, ${PRINCIPAL} AS principal, action_name, ${STATUS} AS status, ${DENIED} AS is_denied,
  response['error_class'] AS error_class, response['error_message'] AS error_message,
  request_params['statement'] AS statement,
  ${["objects", "columns", "reasons", "row_filters", "column_masks"].map(asLines).join(",\n  ")},
  policy_version, \`rows\`, duration_ms, service_name, source_ip_address, user_agent, workspace_id, event_id`;

/** @param {string} array */
function asLines(array) {
  return `array_join(\`${array}\`, '\\n') AS \`${array}\``;
}

/**
 * @param {URLSearchParams} parameters
 * @returns {Filters} An empty `to` means until now.
 */
export function readFilters(parameters) {
  /** @param {string} key */
  const text = (key) => parameters.get(key)?.trim() ?? "";
  const to = isDay(text("to")) ? text("to") : "";
  return {
    from: isDay(text("from")) ? text("from") : addDays(to || today(), -29),
    to,
    principal: text("principal"),
    object: text("object"),
    action: text("action"),
    outcome: OUTCOMES.has(text("outcome")) ? text("outcome") : "",
  };
}

/**
 * The columns whose full names hold a text, where their tables' names do not.
 * @param {string} text
 */
export function columnsSql(text) {
  const table = "concat_ws('.', table_catalog, table_schema, table_name)";
  const wanted = `lower(${literal(text)})`;
  return `SELECT DISTINCT table_catalog, table_schema, table_name FROM system.information_schema.columns
WHERE contains(lower(concat(${table}, '.', column_name)), ${wanted}) AND NOT contains(lower(${table}), ${wanted})
ORDER BY 1, 2, 3`;
}

/**
 * Downloads and denials record no columns, so they are found by their table and by their text.
 * @param {string} text
 * @param {string[][]} tables Those that have such a column.
 */
function withoutColumns(text, tables) {
  const named = `${DENIED} AND contains(${TEXT}, lower(${literal(text)}))`;
  if (tables.length === 0) return named;
  const names = tables.map((parts) => literal(fullName(parts))).join(", ");
  const asked = `contains(${TEXT}, lower(${literal(text.split(".").at(-1) ?? "")})) OR contains(${TEXT}, '*')`;
  return `${named} OR arrays_overlap(objects, array(${names}))
    AND (action_name IN (${DOWNLOADS}) OR ${DENIED} AND (${asked}))`;
}

/**
 * @param {Filters} filters
 * @param {string[][]} tables
 */
function conditions({ from, to, principal, object, action, outcome }, tables) {
  /** @param {string} array */
  const mentions = (array) => `contains(lower(array_join(\`${array}\`, '\\n')), lower(${literal(object)}))`;
  const all = [
    `event_time >= TIMESTAMP ${literal(`${from} 00:00:00`)}`,
    to && `event_time < TIMESTAMP ${literal(`${addDays(to, 1)} 00:00:00`)}`,
    principal && `lower(${PRINCIPAL}) = lower(${literal(principal)})`,
    object && `(${mentions("objects")} OR ${mentions("columns")} OR ${withoutColumns(object, tables)})`,
    action && `lower(action_name) = lower(${literal(action)})`,
    OUTCOMES.get(outcome),
  ];
  return all.filter(Boolean).join("\n  AND ");
}

/**
 * @param {Filters} filters
 * @param {string[][]} tables The answer to `columnsSql`.
 * @param {{limit: number, offset?: number, newest?: string}} page `newest` keeps new events from shifting later pages.
 */
export function eventsSql(filters, tables, { limit, offset = 0, newest }) {
  const pinned = newest ? `\n  AND event_time <= TIMESTAMP ${literal(newest)}` : "";
  return `SELECT ${FIELDS}
FROM system.access.audit
WHERE ${conditions(filters, tables)}${pinned}
ORDER BY event_time DESC, event_id DESC LIMIT ${limit} OFFSET ${offset}`;
}

/**
 * @param {Filters} filters
 * @param {string[][]} tables
 */
export function denialsSql(filters, tables) {
  return `SELECT event_date, count(*) AS denials
FROM system.access.audit
WHERE ${conditions({ ...filters, outcome: "denied" }, tables)}
GROUP BY event_date ORDER BY event_date DESC`;
}

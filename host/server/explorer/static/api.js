// The explorer's HTTP API, as docs/explorer.md describes it.

import { credentials } from "./session.js";

/**
 * @typedef {"catalog" | "schema" | "table" | "view" | "materialized view" | "function"} Kind
 * @typedef {Record<string, string>} Tags
 * @typedef {{principal: string, workspace: string, is_admin: boolean, may_read_audit: boolean}} Me
 * @typedef {{kind: Kind, name: string, label: string, comment: string | null}} Item
 * @typedef {Item & {matches: {field: string, text: string}[]}} Found
 * @typedef {{name: string, type: string, nullable: boolean, comment: string | null, tags: Tags}} Column
 * @typedef {{name: string, origin: string, expression: string | null}} Rule
 * @typedef {{principal: string, allowed: boolean, reasons: string[], filters: Rule[],
 *   masks: (Rule & {column: string})[], problem: string | null}} Access
 * @typedef {Item & {parts: string[], owner: string, tags: Tags, columns: Column[], definition: string | null,
 *   may_manage: boolean, access: Access | null}} Securable
 * @typedef {{id: number, level: number, kind: Kind | "path" | "hidden", name: string | null}} LineageNode
 * @typedef {{from: number, to: number, columns: {from: string | null, to: string | null}[]}} LineageEdge
 * @typedef {{nodes: LineageNode[], edges: LineageEdge[], truncated: boolean}} Lineage
 * @typedef {(string | null)[]} Row
 * @typedef {{columns: {name: string, type: string}[], rows: Row[], truncated: boolean,
 *   rows_written: number | null, notice: string | null}} Result
 */

/**
 * @template Entry
 * @typedef {{items: Entry[], next: string | null}} Page
 */

const ROOT = "/api/lakewarden/v1/explorer";

/** The event on `window` that says the server no longer takes the token in use. */
export const EXPIRED = "expired";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} code
   * @param {string} message
   */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} [request]
 * @param {import("./session.js").Credentials | null} [sender]
 */
async function call(path, request = {}, sender = credentials()) {
  const headers = new Headers(request.headers);
  headers.set("Authorization", `Bearer ${asBytes(sender?.token ?? "")}`);
  if (sender?.workspace) headers.set("x-lakewarden-workspace", asBytes(sender.workspace));
  // A browser sends a request again by itself if its connection drops.
  if (request.method === "POST") headers.set("Idempotency-Key", crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const response = await fetch(ROOT + path, { ...request, headers, cache: "no-store" }).catch(() => {
    throw new ApiError(0, "", "Check that it is running and that you are online.");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  if (response.status === 401 && sender && sender.token === credentials()?.token) dispatchEvent(new Event(EXPIRED));
  const message = body?.message ?? `The server's answer, with status ${response.status}, could not be read.`;
  throw new ApiError(response.status, body?.error_code ?? "", message);
}

/**
 * A header holds bytes, and `Headers` throws on any wider character and on controls.
 * @param {string} text
 */
function asBytes(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => (byte < 32 ? " " : String.fromCharCode(byte))).join("");
}

/**
 * @param {string} path
 * @param {Record<string, string | null>} parameters
 */
function get(path, parameters) {
  const given = Object.entries(parameters).flatMap(([key, value]) =>
    value === null ? [] : [`${key}=${encodeURIComponent(value)}`],
  );
  return call(given.length ? `${path}?${given.join("&")}` : path);
}

/** @type {(sender: import("./session.js").Credentials) => Promise<Me>} */
export const me = (sender) => call("/me", {}, sender);

/** @type {(parent: string | null, after: string | null) => Promise<Page<Item>>} */
export const children = (parent, after) => get("/children", { parent, after });

/** @type {(words: string) => Promise<{items: Found[]}>} */
export const search = (words) => get("/search", { q: words });

/** @type {(kind: string, name: string) => Promise<Securable>} */
export const object = (kind, name) => get("/object", { kind, name });

/** @type {(name: string, after: string | null) => Promise<Page<Access>>} */
export const readers = (name, after) => get("/readers", { name, after });

/** @type {(name: string, principal: string) => Promise<Access>} */
export const viewAs = (name, principal) => get("/view-as", { name, principal });

/** @type {(name: string) => Promise<Lineage>} */
export const lineage = (name) => get("/lineage", { name });

/** @type {(sql: string, limit?: number, signal?: AbortSignal) => Promise<Result>} */
export const query = (sql, limit = 1000, signal) =>
  call("/query", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ sql, limit }),
    signal,
  });

/**
 * A result's rows by column name, with NULL as the empty string.
 * @param {Result} result
 * @returns {Record<string, string>[]}
 */
export function records({ columns, rows }) {
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, index) => [name, row[index] ?? ""])));
}

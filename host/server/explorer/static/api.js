// The explorer's HTTP API, as docs/explorer.md describes it.

import { credentials } from "./session.js";

/**
 * @typedef {"catalog" | "schema" | "table" | "view" | "materialized view" | "function"} Kind
 * @typedef {Record<string, string>} Tags
 * @typedef {{principal: string, workspace: string, is_admin: boolean, is_metastore_admin: boolean,
 *   may_read_audit: boolean}} Me
 * @typedef {{id: number, kind: Kind, name: string, label: string, comment: string | null}} Item
 * @typedef {Item & {matches: {field: string, text: string}[]}} Found
 * @typedef {{name: string, type: string, nullable: boolean, comment: string | null, tags: Tags}} Column
 * @typedef {{column: string | null, name: string, origin: string, expression: string | null, is_on_source: boolean,
 *   table: string | null, binds: string | null}} Limit
 * @typedef {{principal: string, kind: string, workspaces: string[], allowed: boolean, reasons: string[],
 *   through: {kind: Kind | "share", name: string | null} | null, depends_on_reader: boolean, filters: Limit[],
 *   masks: Limit[], problem: string | null}} Access
 * @typedef {Item & {parts: string[], owner: string, tags: Tags, columns: Column[], definition: string | null,
 *   may_manage: boolean, access: Access | null}} Securable
 * @typedef {{from: string, to: string}} ColumnLink
 * @typedef {{id: number, level: number, kind: Kind | "path" | "hidden" | "dropped", name: string | null,
 *   more: boolean, updates: ColumnLink[]}} LineageNode
 * @typedef {{from: number, to: number, columns: ColumnLink[], by_name: boolean}} LineageEdge
 * @typedef {{nodes: LineageNode[], edges: LineageEdge[], truncated: boolean}} Lineage
 * @typedef {{principals: string[], objects: string[], workspace: string | null, from?: string}} Affected
 * @typedef {{before: string | null, after: string | null}} Transition
 * @typedef {Affected & Transition & {kind: "filter" | "mask" | "error", column: string | null}} Restriction
 * @typedef {Record<"gains" | "losses", (Affected & {privileges: string[]})[]> & {restrictions: Restriction[],
 *   sharing: (Transition & {recipient: string, shared_as: string})[]}} Preview
 * @typedef {{days: number, since: string | null, truncated: boolean, unread: {kind: Kind, name: string}[],
 *   readers: {principal: string, service: string, client: string | null, statements: number, last_read: string}[],
 *   unused_grants: {principal: string, privilege: string, kind: Kind, name: string}[]}} Usage
 * @typedef {{authorization_endpoint: string, client_id: string, scope: string}} Provider
 * @typedef {(string | null)[]} Row
 * @typedef {{columns: {name: string, type: string}[], rows: Row[], truncated: boolean,
 *   rows_written: number | null, notice: string | null}} Result
 */

/**
 * @template Entry
 * @typedef {{items: Entry[], next: string | null}} Page
 */

const ROOT = "/api/lakewarden/v1";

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
 * Whether the server answered that it did not do what was asked. After any other error, it may have.
 * @param {unknown} error
 */
export function isRefusal(error) {
  const isClients = error instanceof ApiError && error.status >= 400 && error.status < 500;
  return isClients && !error.code.startsWith("REQUEST_ALREADY");
}

/**
 * @param {string} path
 * @param {RequestInit} [request]
 * @param {import("./session.js").Credentials | null} [sender]
 */
async function call(path, request = {}, sender = credentials()) {
  const headers = new Headers(request.headers);
  if (sender) headers.set("Authorization", `Bearer ${asBytes(sender.token)}`);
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
  return call(`/explorer${path}${given.length ? `?${given.join("&")}` : ""}`);
}

/** @type {(body: object) => RequestInit} */
const post = (body) => ({
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(body),
});

/** @type {() => Promise<Provider>} */
export const provider = () => call("/oidc", {}, null);

/** @type {(grant: {code: string, code_verifier: string, redirect_uri: string}) => Promise<{token: string}>} */
export const exchange = (grant) => call("/oidc", post(grant), null);

/** @type {(sender: import("./session.js").Credentials) => Promise<Me>} */
export const me = (sender) => call("/explorer/me", {}, sender);

/** @type {(parent: string | null, after: string | null) => Promise<Page<Item>>} */
export const children = (parent, after) => get("/children", { parent, after });

/** @type {(words: string) => Promise<{items: Found[]}>} */
export const search = (words) => get("/search", { q: words });

/** @type {(kind: string, name: string) => Promise<Securable>} */
export const object = (kind, name) => get("/object", { kind, name });

/** @type {(name: string, after: string | null) => Promise<Page<Access>>} */
export const readers = (name, after) => get("/readers", { name, after });

/** @type {(name: string, principal: string, workspace: string | null) => Promise<Access>} */
export const viewAs = (name, principal, workspace) => get("/view-as", { name, principal, workspace });

/** @type {(name: string) => Promise<Lineage>} */
export const lineage = (name) => get("/lineage", { name });

/** @type {(sql: string, limit?: number, signal?: AbortSignal) => Promise<Result>} */
export const query = (sql, limit = 1000, signal) => call("/explorer/query", { ...post({ sql, limit }), signal });

/** @type {(sql: string) => Promise<Preview>} */
export const preview = (sql) => call("/explorer/preview", post({ sql }));

/** @type {(kind: string, name: string, days: number) => Promise<Usage>} */
export const usage = (kind, name, days) => get("/usage", { kind, name, days: String(days) });

/**
 * A result's rows by column name, with NULL as the empty string.
 * @param {Result} result
 * @returns {Record<string, string>[]}
 */
export function records({ columns, rows }) {
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, index) => [name, row[index] ?? ""])));
}

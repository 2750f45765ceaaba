/** A dialect of SQL for filters and masks. */
export type Dialect = "datafusion" | "duckdb" | "polars" | "postgres" | "spark" | "trino";

/** Something more that your code enforces. Without it, a request that needs it is denied. */
export type Feature = "lookups" | "views" | "functions";

/** May `principal` do `action` on `resource`? */
export interface DecisionRequest {
  principal: string;
  /** A privilege in lower snake case, such as `select`, or `list_tables`. */
  action: string;
  /** A full name, such as `main.hr.staff`. For `list_tables` it is a catalog, a schema, or empty for all. */
  resource: string;
  dialect?: Dialect | undefined;
  workspace?: string | undefined;
  features?: readonly Feature[] | undefined;
}

/** A denial lacks the optional fields, and so does the reply of an older module. */
export interface Decision {
  allow: boolean;
  reasons: string[];
  /** SQL over raw values that is true for the visible rows. Null when all are visible. */
  rowFilter: string | null;
  /** SQL over raw values that replaces each masked column. */
  masks: Record<string, string>;
  /** The table's columns, as the catalog spells and orders them. */
  columns: string[];
  /** The catalog's type for each of `columns`, such as `decimal(10,2)`. It is empty if unknown. */
  types?: string[];
  /** The names of the mapping tables that the SQL reads. */
  lookups?: string[];
  /** The tables whose raw rows the SQL reads, by the name that it gives them. */
  sources?: Record<string, SourceTable>;
  /** Unless it is null, a SELECT on `sources` that gives the governed rows, with no filter or mask beside it. */
  query?: string | null;
  /** The Wasm functions that the SQL calls, by the name that it calls. */
  functions?: Record<string, WasmFunction>;
  /** For `list_tables`, the tables and views on which the principal has `SELECT`. */
  tables?: ListedTable[];
}

export interface SourceTable {
  /** Its catalog, schema and name. */
  parts: string[];
  /** Only those that the SQL reads. */
  columns: string[];
  types: string[];
  /** A query in Lakewarden's SQL that gives those columns, for every row that can matter to the principal. */
  fetch: string;
}

export interface WasmFunction {
  /** The SHA-256 of `code`, in hex. */
  module: string;
  /** The Wasm module that exports `handler`. */
  code: Uint8Array;
  handler: string;
  parameters: string[];
  returns: string;
}

export interface ListedTable {
  /** The `resource` for a request about it. */
  name: string;
  /** Its catalog, schema and name. */
  parts: string[];
}

export function denial(reasons: string[]): Decision {
  return { allow: false, reasons, rowFilter: null, masks: Object.create(null), columns: [] };
}

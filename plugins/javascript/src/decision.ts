/** A dialect of SQL for filters and masks. */
export type Dialect = "datafusion" | "duckdb" | "polars" | "postgres" | "spark" | "trino";

/** May `principal` do `action` on `resource`? */
export interface DecisionRequest {
  principal: string;
  /** A privilege in lower snake case, such as `select`. */
  action: string;
  /** A full name, such as `main.hr.staff`. */
  resource: string;
  dialect?: Dialect | undefined;
  workspace?: string | undefined;
}

export interface Decision {
  allow: boolean;
  reasons: string[];
  /** SQL over raw values that is true for the visible rows. Null when all are visible. */
  rowFilter: string | null;
  /** SQL over raw values that replaces each masked column. */
  masks: Record<string, string>;
  /** The table's columns, as the catalog spells and orders them. */
  columns: string[];
}

export function denial(reasons: string[]): Decision {
  return { allow: false, reasons, rowFilter: null, masks: Object.create(null), columns: [] };
}

/** Reads a reply, or throws. No field has a default, since a missing filter must not mean every row. */
export function parse(reply: Uint8Array): Decision {
  const { allow, reasons, row_filter: rowFilter, masks, columns } = fields(reply);
  if (allow === false && isStrings(reasons)) {
    return denial(reasons.length > 0 ? reasons : ["the policy module gave no reason"]);
  }
  if (allow === true && isStrings(reasons) && isStrings(columns) && isObject(masks)) {
    const masksFit = Object.entries(masks).every(([name, sql]) => columns.includes(name) && isSql(sql));
    const areDistinct = new Set(columns.map((name) => name.toLowerCase())).size === columns.length;
    if (masksFit && areDistinct && (rowFilter === null || isSql(rowFilter))) {
      // With a prototype, a column named `constructor` would seem to have a mask.
      return { allow, reasons, rowFilter, masks: Object.setPrototypeOf(masks, null), columns };
    }
  }
  throw new Error("its reply is malformed: a field is missing or wrong");
}

function fields(reply: Uint8Array): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(reply));
    return isObject(value) ? value : {};
  } catch {
    throw new Error("its reply is malformed: it is not JSON");
  }
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isStrings(value: unknown): value is string[] {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}

function isSql(value: unknown): value is string {
  return typeof value === "string" && value !== "";
}

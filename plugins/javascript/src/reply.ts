// Reads a module's reply. No field has a default, since a missing filter must not mean every row.

import { type Decision, type DecisionRequest, denial, type Feature } from "./decision.js";

type Fields = Record<string, unknown>;

/** Throws if the reply is malformed. */
export function parse(reply: Uint8Array, request: DecisionRequest, module: WebAssembly.Module): Decision {
  const { allow, reasons, row_filter: rowFilter, masks, columns, ...rest } = fields(reply);
  check(isStrings(reasons));
  if (allow === false) return denial(reasons.length > 0 ? reasons : ["the policy module gave no reason"]);
  check(allow === true && isStrings(columns) && isObject(masks) && (rowFilter === null || isSql(rowFilter)));
  check(Object.entries(masks).every(([name, sql]) => columns.includes(name) && isSql(sql)));
  check(new Set(columns.map((name) => name.toLowerCase())).size === columns.length);
  const decision = { allow, reasons, rowFilter, masks: bare(masks), columns, ...optional(rest, columns, module) };
  requireAskedFor(decision as Decision, request);
  return decision as Decision;
}

function optional(reply: Fields, columns: string[], module: WebAssembly.Module): Fields {
  const { types, lookups, sources, query, functions, tables } = reply;
  check(types === undefined || (isStrings(types) && types.length === columns.length));
  check(sources === undefined || (isObject(sources) && Object.values(sources).every(isSource)));
  check(lookups === undefined || (isStrings(lookups) && lookups.every((name) => Object.hasOwn(sources ?? {}, name))));
  check(query === undefined || query === null || isSql(query));
  check(functions === undefined || isObject(functions));
  check(tables === undefined || (Array.isArray(tables) && tables.every(isListed)));
  for (const each of Object.values(functions ?? {})) {
    check(isObject(each) && isStrings([each.module, each.handler, each.returns]) && isStrings(each.parameters));
    const [code] = WebAssembly.Module.customSections(module, `lakewarden.function.${each.module}`);
    check(code !== undefined);
    each.code = new Uint8Array(code);
  }
  const all = {
    types,
    lookups,
    sources: sources && bare(sources),
    query,
    functions: functions && bare(functions),
    tables,
  };
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined));
}

/** A caller that did not ask for a feature would ignore its fields, and could then show too much. */
function requireAskedFor({ lookups, sources, query, functions, tables }: Decision, request: DecisionRequest): void {
  const has = (feature: Feature) => request.features?.includes(feature) === true;
  const readsSources = typeof query === "string" || Object.keys(sources ?? {}).length > 0;
  if (
    (lookups?.length && !has("lookups")) ||
    (readsSources && !has("lookups") && !has("views")) ||
    (Object.keys(functions ?? {}).length > 0 && !has("functions"))
  ) {
    throw new Error("its reply needs a feature that the request did not name");
  }
  check(request.action !== "list_tables" || tables !== undefined);
}

function check(isSound: boolean): asserts isSound {
  if (!isSound) throw new Error("its reply is malformed: a field is missing or wrong");
}

function fields(reply: Uint8Array): Fields {
  try {
    const value: unknown = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(reply));
    return isObject(value) ? value : {};
  } catch {
    throw new Error("its reply is malformed: it is not JSON");
  }
}

/** With a prototype, a column named `constructor` would seem to have a mask. */
function bare(record: Fields): Fields {
  return Object.setPrototypeOf(record, null);
}

function isSource(value: unknown): boolean {
  if (!isObject(value)) return false;
  const { parts, columns, types, fetch } = value;
  return isParts(parts) && isStrings(columns) && isStrings(types) && types.length === columns.length && isSql(fetch);
}

function isListed(value: unknown): boolean {
  return isObject(value) && typeof value.name === "string" && isParts(value.parts);
}

function isParts(value: unknown): boolean {
  return isStrings(value) && value.length === 3;
}

function isObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isStrings(value: unknown): value is string[] {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}

function isSql(value: unknown): value is string {
  return typeof value === "string" && value !== "";
}

// Names, strings and types of Lakewarden's SQL.

/** @param {string} text */
export function literal(text) {
  return `'${text.replace(/[\\']/g, "\\$&")}'`;
}

/**
 * The values of a list of literals, as the server writes them.
 * @param {string} list
 */
export function literalValues(list) {
  return Array.from(list.matchAll(/'((?:[^'\\]|\\.)*)'/gs), ([, text = ""]) => text.replace(/\\(.)/gs, "$1"));
}

/** @param {string} name */
export function quoteName(name) {
  return `\`${name.replaceAll("`", "``")}\``;
}

/** @param {string[]} parts */
export function fullName(parts) {
  return parts.map((part) => (/^[a-z_][a-z0-9_]*$/.test(part) ? part : quoteName(part))).join(".");
}

/**
 * An object as a statement names it, such as `TABLE main.hr.pay`.
 * @param {{kind: string, name: string}} object From the server's answer.
 */
export function target({ kind, name }) {
  return `${kind.toUpperCase().replaceAll("_", " ")} ${name}`;
}

/**
 * The catalog and the schema that hold an object.
 * @param {string[]} parts
 */
export function ancestorsOf(parts) {
  return parts.slice(0, -1).map((label, depth) => ({
    kind: depth ? "schema" : "catalog",
    name: fullName(parts.slice(0, depth + 1)),
    label,
  }));
}

/**
 * A table's name for a FROM clause, where a bare `table` or `values` would be a keyword.
 * @param {string[]} parts
 */
export function sourceName([catalog = "", ...rest]) {
  const isKeyword = /^(table|values|lateral|unnest|select|with|from|identifier|stream|\w+_table|xmltable)$/.test(
    catalog,
  );
  return `${isKeyword ? quoteName(catalog) : fullName([catalog])}.${fullName(rest)}`;
}

/**
 * The unquoted parts of a full name.
 * @param {string} name
 */
export function nameParts(name) {
  const parts = name.matchAll(/`((?:[^`]|``)*)`|[^.`]+/g);
  return Array.from(parts, ([plain, quoted]) => quoted?.replaceAll("``", "`") ?? plain);
}

/** @param {string} type */
export function isNumeric(type) {
  return /^(tinyint|smallint|int|bigint|float|double|decimal)\b/i.test(type);
}

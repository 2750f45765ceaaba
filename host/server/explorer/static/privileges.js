// The privileges that each kind of object takes, as policies/src/privilege.rs has them. The most usual comes first.

const IN_SCHEMA = [
  "USE SCHEMA",
  "SELECT",
  "MODIFY",
  "EXECUTE",
  "REFRESH",
  "APPLY TAG",
  "CREATE TABLE",
  "CREATE MATERIALIZED VIEW",
  "CREATE FUNCTION",
  "EXTERNAL USE SCHEMA",
];

/** @type {Record<import("./api.js").Kind, string[]>} */
const OWN = {
  catalog: ["USE CATALOG", "BROWSE", "CREATE SCHEMA", ...IN_SCHEMA],
  schema: IN_SCHEMA,
  table: ["SELECT", "MODIFY", "APPLY TAG"],
  view: ["SELECT", "APPLY TAG"],
  "materialized view": ["SELECT", "REFRESH", "APPLY TAG"],
  function: ["EXECUTE"],
};

/** @param {import("./api.js").Kind} kind */
export function privilegesOn(kind) {
  return [...(OWN[kind] ?? []), "ALL PRIVILEGES", "MANAGE"];
}

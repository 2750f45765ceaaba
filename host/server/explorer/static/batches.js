// Groups a script's statements into requests. Each request is a new session, and gives only its last result.
// So a statement goes alone, unless later ones depend on what it leaves in the session.

/**
 * @typedef {import("./statements.js").Statement} Statement
 * @typedef {object} Batch
 * @property {Statement[]} statements
 * @property {string} sql With the USE statements that came before.
 * @property {boolean} isTransaction Whether it is one transaction and nothing else.
 */

const READ = /^(select|values|table|show|describe|desc|explain|search|list|use) /;
// What is not listed counts as changing the session, which is always safe.
const STORED = /^(with|from|\(|insert|update|delete|merge|truncate|copy|optimize|vacuum|restore|refresh|reorg) /;
const CATALOG =
  /^(create|alter|drop|undrop|comment|grant|revoke|deny|reassign|request|approve|reject|classify|(un)?set tag) /;
const TEMPORARY = /^create (or replace )?(global )?temp(orary)? /;
const PLAIN_USE = /^use [^(]*$/;
/** After one of these, an earlier USE could fail or mean something else if it ran again. */
const UNSETTLES_USE =
  /^(drop (catalog|schema|database) |alter (catalog|schema|database) .*\b(rename|owner) |revoke .*\b(use|usage|use_\w+|all|browse) |deny )/;
const BEGIN = /^(begin|start transaction) /;
const END = /^(commit|rollback) (?!(\w+ )?to )/;
const SAVEPOINT = /^(savepoint|release|rollback) /;
const SECRET = /^(create (token|recipient) |alter recipient .*\brotate )/;

/** @param {Statement} statement */
export const onlyReads = ({ shape }) => READ.test(shape);

/** @param {Statement} statement */
function leavesNoState({ shape }) {
  const known = [READ, STORED, CATALOG, BEGIN, END, SAVEPOINT].some((pattern) => pattern.test(shape));
  return known && !TEMPORARY.test(shape) && !shape.startsWith("use ");
}

/** @param {Statement[]} statements */
export function batchesOf(statements) {
  /** @type {Batch[]} */
  const batches = [];
  /** @type {Statement[]} */
  const uses = [];
  for (let start = 0; start < statements.length; ) {
    const rest = statements.slice(start);
    const begins = BEGIN.test(rest[0]?.shape ?? "");
    const length = begins ? rest.findIndex(({ shape }) => END.test(shape)) + 1 || rest.length : 1;
    const unit = rest.slice(0, length);
    const isUse = unit.every(({ shape }) => PLAIN_USE.test(shape));
    const unsettles = uses.length > 0 && unit.some(({ shape }) => UNSETTLES_USE.test(shape));
    const chosen = isUse || (unit.every(leavesNoState) && !unsettles) ? unit : rest;
    const sql = [...uses, ...chosen].map(({ sql }) => sql).join(";\n");
    batches.push({ statements: chosen, sql, isTransaction: begins && chosen.length === length });
    if (isUse) uses.push(...unit);
    start += chosen.length;
  }
  return batches;
}

/**
 * A statement whose token or link is shown only once, and would be dropped for a later result.
 * @param {Batch[]} batches
 */
export function lostSecret(batches) {
  return batches.flatMap(({ statements }) => statements.slice(0, -1)).find(({ shape }) => SECRET.test(shape));
}

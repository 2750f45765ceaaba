// Splits a script where the server would. It follows policies/src/sql/lexer.rs, since a wrong cut could drop a WHERE.

/**
 * @typedef {object} Statement
 * @property {string} sql
 * @property {number} number Its place in the script, from 1.
 * @property {number} line
 * @property {string} shape Its tokens in lower case, with ` for a quoted name and ' for a string.
 */

const BLANK = /[\p{White_Space}\ufeff]+|--[^\r\n]*/uy;
const STRING = /[rx]'[^']*(?:''[^']*)*'|r"[^"]*(?:""[^"]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"/isy;
const NAME = /`[^`]*(?:``[^`]*)*`/y;
const WORD = /(?:\w|[^\p{ASCII}\p{White_Space}\ufeff‘’“”])+/uy;

/**
 * @param {string} script
 * @param {number} start Where a comment opens. Comments nest.
 */
function commentEnd(script, start) {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = start;
  let depth = 0;
  for (const { 0: mark, index } of script.matchAll(marks)) {
    depth += mark === "/*" ? 1 : -1;
    if (depth === 0) return index + 2;
  }
  return null;
}

/**
 * The end and the shape of the token at a position, or null if it is not closed.
 * @param {string} script
 * @param {number} start
 * @returns {[end: number, shape: string] | null}
 */
function tokenAt(script, start) {
  /** @param {RegExp} pattern */
  const found = (pattern) => {
    pattern.lastIndex = start;
    return pattern.test(script);
  };
  if (script.startsWith("/*", start)) {
    const end = commentEnd(script, start);
    return end === null ? null : [end, ""];
  }
  if (found(BLANK)) return [BLANK.lastIndex, ""];
  if (found(STRING)) return [STRING.lastIndex, "'"];
  if (found(NAME)) return [NAME.lastIndex, "`"];
  if (/^(?:['"`]|r['"]|x')/i.test(script.slice(start, start + 2))) return null;
  if (!found(WORD)) return [start + 1, script.charAt(start)];
  const [end, word] = [WORD.lastIndex, script.slice(start, WORD.lastIndex).toLowerCase()];
  // The server reads `$1r'…'` as a parameter and a raw string.
  return /^\d+[rx]$/.test(word) && /['"]/.test(script.charAt(end)) ? null : [end, word];
}

/**
 * @param {string} script
 * @param {number} firstLine
 * @returns {Statement[] | null} Null if the cuts are in doubt, as with a string that is not closed.
 */
export function splitScript(script, firstLine) {
  /** @type {Statement[]} */
  const statements = [];
  /** @type {Statement | null} */
  let current = null;
  let [position, start, line] = [0, 0, firstLine];
  while (position < script.length) {
    const token = tokenAt(script, position);
    if (!token) return null;
    const [end, shape] = token;
    if (shape === ";") current = null;
    else if (shape) {
      if (!current) {
        current = { sql: "", number: statements.length + 1, line, shape: "" };
        statements.push(current);
        start = position;
      }
      current.sql = script.slice(start, end);
      current.shape += `${shape} `;
    }
    line += script.slice(position, end).split("\n").length - 1;
    position = end;
  }
  return statements;
}

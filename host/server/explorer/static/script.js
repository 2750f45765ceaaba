// Runs a script a request at a time, and shows what became of each statement.

import * as api from "./api.js";
import { batchesOf, lostSecret, onlyReads } from "./batches.js";
import { downloadCsv, forSpreadsheet } from "./csv.js";
import { button, copyButton, html } from "./dom.js";
import { resultGrid } from "./grid.js";
import { highlight } from "./highlight.js";
import { icon } from "./icons.js";
import { count, note } from "./labels.js";
import { splitScript } from "./statements.js";
import { emptyState, failure, loading } from "./states.js";

/** @typedef {import("./batches.js").Batch} Batch */

const EXCERPT = 120;
const TOGETHER =
  "These ran in one session, which gives only its last result. A query among them ran only up to the row limit.";

/** @param {Batch[]} batches */
function named(batches) {
  const [first, last] = [batches[0]?.statements[0]?.number, batches.at(-1)?.statements.at(-1)?.number];
  return first === last ? `Statement ${first}` : `Statements ${first} to ${last}`;
}

/** @param {Batch} batch */
function caption(batch) {
  const { sql = "", line } = batch.statements[0] ?? {};
  const excerpt = sql.length > EXCERPT || batch.statements.length > 1 ? `${sql.slice(0, EXCERPT)} …` : sql;
  return html("header", {}, html("b", {}, `${named([batch])}, line ${line}`), html("code", {}, highlight(excerpt)));
}

/**
 * @param {Batch} batch
 * @param {unknown} error
 */
function whatRemains(batch, error) {
  const [name, several] = [named([batch]), batch.statements.length > 1];
  if (!api.isRefusal(error)) return `${name} may or may not have landed.`;
  if (batch.isTransaction) return `${name} failed as one transaction, and nothing of it was kept.`;
  return several ? `${name} ran in one session, and one failed. Those before it may have landed.` : `${name} failed.`;
}

/**
 * @param {string} sql
 * @param {number} firstLine
 * @param {() => void} resume Asks for `proceed` to be called again, after a pause.
 */
export function createScript(sql, firstLine, resume) {
  const statements = splitScript(sql, firstLine) ?? [];
  const isScript = statements.length > 1;
  /** @type {Batch[]} */
  const batches = isScript ? batchesOf(statements) : [{ statements, sql, isTransaction: false }];
  const summary = html("div", { role: "status", class: "summary" });
  const element = html("div", { class: isScript && "script" }, summary);
  let done = 0;

  /** @type {(tone: string, text: string, notRunFrom: number) => void} */
  function report(tone, text, notRunFrom) {
    const [before, after] = [batches.slice(0, done), batches.slice(notRunFrom)];
    const sentences = [
      before.length > 0 && `${named(before)} ran, and what was committed stays.`,
      text,
      after.length > 0 && `${named(after)} did not run.`,
    ];
    if (isScript) summary.replaceChildren(html("p", { class: `callout ${tone}` }, sentences.filter(Boolean).join(" ")));
  }

  /**
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  async function proceed(limit, signal) {
    const secret = lostSecret(batches);
    if (secret) {
      const why = `Statement ${secret.number} gives a token or link that is shown only once, and it shares a transaction or session with later statements, whose result would replace it. Run it by itself.`;
      summary.replaceChildren(emptyState("warning", "Nothing ran", why));
      return;
    }
    summary.replaceChildren();
    for (const batch of batches.slice(done)) {
      const [waiting, started] = [loading("Running…"), performance.now()];
      element.append(html("article", {}, isScript && caption(batch), waiting));
      let result;
      try {
        result = await api.query(batch.sql, limit, signal);
      } catch (error) {
        waiting.replaceWith(
          signal.aborted
            ? emptyState("warning", "Cancelled", "A change that had already landed stays.")
            : failure(error, { title: "The query failed" }),
        );
        return report("bad", isScript ? whatRemains(batch, error) : "", done + 1);
      }
      waiting.replaceWith(outcome(result, (performance.now() - started) / 1000));
      if (batch.statements.length > 1) {
        element.lastElementChild?.append(note(TOGETHER));
      }
      done += 1;
      // The server stops a query at the limit, so an error in a later row would go unnoticed.
      if (result.truncated && !batches.slice(done).every(({ statements }) => statements.every(onlyReads))) {
        report("caution", `${named([batch])} stopped at the row limit, so a later row could still fail.`, done);
        summary.append(button({}, resume, "Run the rest"));
        return;
      }
    }
    report("good", "", done);
  }

  return { element, proceed };
}

/**
 * @param {api.Result} result
 * @param {number} seconds
 */
function outcome(result, seconds) {
  const { columns, rows, truncated, rows_written, notice } = result;
  const took = `in ${seconds.toFixed(2)} s`;
  if (columns.length === 0) {
    const title = rows_written === null ? "Done" : `${count(rows_written, "row")} written`;
    return html("div", { role: "status" }, emptyState("allowed", title, notice, `It ran ${took}.`));
  }
  const summary = `${count(rows.length, "row")} ${took}${truncated ? ". There are more, past the limit." : ""}`;
  return html(
    "section",
    {},
    html(
      "div",
      { class: "toolbar" },
      html("span", { role: "status" }, summary),
      copyButton("Copy rows", () => forSpreadsheet(result)),
      button({}, () => downloadCsv(result, "result.csv"), icon("download"), "Download CSV"),
    ),
    notice && html("p", { class: "note" }, notice),
    resultGrid("Result", result),
  );
}

// Tables: of things on a page, of a query's rows, and of lists that come in pages.

import { button, html } from "./dom.js";
import { isNumeric } from "./sql.js";
import { deferred, failure } from "./states.js";

/** @typedef {import("./dom.js").Child} Child */

/** How many rows of a long list are drawn at a time. */
const STEP = 200;

/** @param {(Child | Child[])[]} cells */
export function row(...cells) {
  return html(
    "tr",
    {},
    cells.map((cell) => html("td", {}, cell)),
  );
}

/**
 * @param {string} label
 * @param {(string | HTMLElement)[]} headings
 * @param {HTMLElement[]} rows
 */
export function grid(label, headings, rows) {
  const cells = headings.map((heading) => (typeof heading === "string" ? html("th", {}, heading) : heading));
  const table = html(
    "table",
    { "aria-label": label },
    html("thead", {}, html("tr", {}, cells)),
    html("tbody", {}, rows),
  );
  return html("div", { class: "grid" }, table);
}

/**
 * @template Entry
 * @param {object} list
 * @param {string} list.label
 * @param {(string | HTMLElement)[]} list.headings
 * @param {(after: string | null) => Promise<import("./api.js").Page<Entry>>} list.load
 * @param {(entry: Entry) => HTMLElement | HTMLElement[]} list.draw
 * @param {() => HTMLElement} list.empty
 */
export function pagedGrid({ label, headings, load, draw, empty }) {
  /** @param {string | null} after */
  const loadSome = async (after) => {
    let page = await load(after);
    while (page.items.length === 0 && page.next !== null) page = await load(page.next);
    return page;
  };
  return deferred(async () => {
    let { items, next } = await loadSome(null);
    if (items.length === 0) return empty();
    const table = grid(label, headings, items.flatMap(draw));
    const problem = html("div");
    const showMore = async () => {
      if (more.ariaDisabled) return;
      more.ariaDisabled = "true";
      problem.replaceChildren();
      try {
        ({ items, next } = await loadSome(next));
        table.querySelector("tbody")?.append(...items.flatMap(draw));
        more.hidden = next === null;
      } catch (error) {
        problem.append(failure(error, {}));
      }
      more.ariaDisabled = null;
    };
    const more = button({ class: "more", hidden: next === null }, showMore, "Show more");
    return html("div", {}, table, problem, more);
  });
}

/**
 * A list that is all at hand, and may be too long to draw at once.
 * @template Entry
 * @param {object} list
 * @param {string} list.label
 * @param {(string | HTMLElement)[]} list.headings
 * @param {Entry[]} list.entries
 * @param {(entry: Entry) => HTMLElement} list.draw
 * @param {() => HTMLElement} list.empty
 */
export function longGrid({ entries, ...list }) {
  /** @param {string | null} after */
  const load = async (after) => {
    const end = Number(after) + STEP;
    return { items: entries.slice(end - STEP, end), next: end < entries.length ? String(end) : null };
  };
  return pagedGrid({ ...list, load });
}

/**
 * @param {string} label
 * @param {import("./api.js").Result} result
 */
export function resultGrid(label, { columns, rows }) {
  const alignments = columns.map(({ type }) => isNumeric(type) && "number");
  const headings = columns.map(({ name, type }, index) =>
    html("th", { class: alignments[index] }, html("bdi", {}, name), html("small", {}, type)),
  );
  /** @type {(value: string | null, index: number) => HTMLElement} */
  const cell = (value, index) =>
    html("td", { class: alignments[index] }, value ?? html("i", { class: "null" }, "NULL"));
  const pages = longGrid({
    label,
    headings,
    entries: rows,
    draw: (values) => html("tr", {}, values.map(cell)),
    empty: () => html("div", {}, grid(label, headings, []), html("p", { class: "note" }, "There are no rows.")),
  });
  pages.className = "result";
  // A cell can be wider than it is drawn, so a click selects all of its value.
  pages.addEventListener("click", ({ target }) => {
    const [clicked, selection] = [target instanceof Element && target.closest("td"), getSelection()];
    if (clicked && selection?.isCollapsed) selection.selectAllChildren(clicked);
  });
  return pages;
}

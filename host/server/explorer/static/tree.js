// The tree of catalogs. A branch is fetched when it opens, a page at a time.

import * as api from "./api.js";
import { button, html, moveFocus, onKeys } from "./dom.js";
import { icon } from "./icons.js";
import { objectAddress } from "./routes.js";
import { messageOf } from "./states.js";

/**
 * @typedef {object} Branch The children of one catalog or schema, or the catalogs.
 * @property {string | null} parent
 * @property {HTMLElement | null} row The parent's.
 * @property {number} level
 * @property {HTMLElement} list
 * @property {Entry[]} entries
 * @property {Promise<void> | null} loaded
 * @property {Map<string | null, string>} pages What each loaded page listed, by its `after`.
 *
 * @typedef {{item: api.Item, row: HTMLElement, branch: Branch | null}} Entry
 */

/** @param {api.Page<api.Item>} page */
const listed = ({ items, next }) => JSON.stringify([items.map(({ kind, name }) => [kind, name]), next]);

export function createTree() {
  const list = html("ul", { role: "tree", "aria-label": "Catalogs" });
  /** The names of open branches, which open again after a reload. @type {Set<string | null>} */
  const opened = new Set();
  let selection = { kind: "", parts: /** @type {string[]} */ ([]) };
  /** @type {Branch} */
  let root;

  const rows = () => /** @type {HTMLElement[]} */ ([...list.querySelectorAll("[role=treeitem]")]);
  const shownRows = () => rows().filter((row) => !row.closest("[hidden]"));

  /**
   * The tree is one stop of the Tab key.
   * @param {HTMLElement} row
   */
  function makeTabStop(row) {
    list.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
    row.tabIndex = 0;
  }

  /**
   * @param {Branch} branch
   * @param {api.Item} item
   */
  function addEntry(branch, item) {
    const twisty = html("span", { class: "twisty" });
    const attributes = { role: "treeitem", href: objectAddress(item), tabindex: -1, "aria-level": branch.level };
    const row = html("a", { ...attributes, title: item.label }, twisty, icon(item.kind), html("bdi", {}, item.label));
    const inner = item.kind === "catalog" || item.kind === "schema" ? innerBranch(branch, item, row) : null;
    const isOpen = () => row.ariaExpanded === "true";
    onKeys(row, {
      ArrowRight: () => inner && (isOpen() ? inner.entries[0]?.row.focus() : setOpen(inner, true)),
      ArrowLeft: () => (inner && isOpen() ? setOpen(inner, false) : branch.row?.focus()),
    });
    if (inner) {
      twisty.append(icon("chevron"));
      twisty.addEventListener("click", (event) => {
        event.preventDefault();
        setOpen(inner, !isOpen());
      });
      setOpen(inner, opened.has(item.name));
    }
    branch.list.append(html("li", { role: "none" }, row, inner?.list));
    branch.entries.push({ item, row, branch: inner });
    return row;
  }

  /** @type {(outer: Branch, item: api.Item, row: HTMLElement) => Branch} */
  const innerBranch = (outer, item, row) => {
    const group = html("ul", { role: "group" });
    return { parent: item.name, row, level: outer.level + 1, list: group, entries: [], loaded: null, pages: new Map() };
  };

  /**
   * @param {Branch} branch
   * @param {boolean} open
   */
  function setOpen(branch, open) {
    branch.row?.setAttribute("aria-expanded", String(open));
    branch.list.hidden = !open;
    if (open) {
      if (!opened.has(branch.parent)) refresh(branch);
      opened.add(branch.parent);
      branch.loaded ??= loadPage(branch, null);
    } else {
      opened.delete(branch.parent);
      if (branch.row && branch.list.querySelector("[tabindex='0']")) makeTabStop(branch.row);
    }
  }

  /**
   * @param {Branch} branch
   * @param {string | null} after
   */
  async function loadPage(branch, after, takeFocus = false) {
    const note = html("li", { role: "none", class: "tree-note" }, "Loading…");
    branch.list.append(note);
    /** @type {(label: string, from: string | null) => HTMLElement} */
    const again = (label, from) => {
      const load = () => {
        note.remove();
        loadPage(branch, from, true);
      };
      return button({ role: "treeitem", tabindex: -1, "aria-level": branch.level }, load, label);
    };
    /** @type {HTMLElement[]} */
    let added = [];
    try {
      const { items, next } = await api.children(branch.parent, after);
      // After a reload, the new root has taken over the list.
      if (note.parentNode !== branch.list) return;
      branch.pages.set(after, listed({ items, next }));
      added = items.map((item) => addEntry(branch, item));
      branch.list.append(note);
      if (next !== null) note.replaceChildren(again("Show more", next));
      else if (branch.entries.length > 0) note.remove();
      else note.textContent = branch.parent === null ? "No catalogs" : "Empty";
    } catch (error) {
      note.replaceChildren(html("p", {}, messageOf(error)), again("Try again", after));
    }
    if (!list.querySelector("[tabindex='0']")) shownRows()[0]?.setAttribute("tabindex", "0");
    if (takeFocus) (added[0] ?? note.querySelector("button") ?? branch.row)?.focus();
  }

  /** Opens the way to the selected object, as far as the pages that are loaded go. */
  async function reveal() {
    const wanted = selection;
    list.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    /** @type {Branch | null} */
    let branch = root;
    for (const [depth, part] of wanted.parts.entries()) {
      if (!branch) return;
      await branch.loaded;
      if (wanted !== selection) return;
      const isLast = depth === wanted.parts.length - 1;
      /** @type {Entry | undefined} */
      const entry = branch.entries.find(({ item }) => item.label === part && (!isLast || item.kind === wanted.kind));
      if (!entry) return;
      branch = entry.branch;
      if (branch) setOpen(branch, true);
      if (!isLast) continue;
      entry.row.ariaSelected = "true";
      entry.row.scrollIntoView({ block: "nearest" });
      makeTabStop(entry.row);
    }
  }

  /**
   * Asks again for what is open, and draws only the branches that have changed.
   * @param {Branch} branch
   */
  async function refresh(branch = root) {
    const { pages } = branch;
    for (const [after, before] of [...pages]) {
      const now = await api.children(branch.parent, after).then(listed, (error) => (error.status ? "refused" : before));
      if (pages !== branch.pages || !branch.list.isConnected || (branch.level === 1 && branch !== root)) return;
      if (now !== before) return refill(branch);
    }
    for (const entry of branch.entries) if (entry.branch && opened.has(entry.item.name)) refresh(entry.branch);
  }

  /** @param {Branch} branch */
  async function refill(branch) {
    const focused = branch.list.querySelector(":focus")?.getAttribute("href");
    branch.list.replaceChildren();
    Object.assign(branch, { entries: [], pages: new Map() });
    branch.loaded = loadPage(branch, null);
    await Promise.all([branch.loaded, reveal()]);
    if (focused && document.activeElement === document.body) {
      rows()
        .find((row) => row.getAttribute("href") === focused)
        ?.focus();
    }
  }

  function reload() {
    list.replaceChildren();
    root = { parent: null, row: null, level: 1, list, entries: [], loaded: null, pages: new Map() };
    setOpen(root, true);
    select(selection.kind, selection.parts);
  }

  /**
   * @param {string} kind
   * @param {string[]} parts None selects nothing.
   */
  function select(kind, parts) {
    selection = { kind, parts };
    reveal();
  }

  list.addEventListener("focusin", ({ target }) => target instanceof HTMLElement && makeTabStop(target));
  onKeys(list, {
    ArrowDown: () => moveFocus(shownRows(), 1),
    ArrowUp: () => moveFocus(shownRows(), -1),
    Home: () => shownRows()[0]?.focus(),
    End: () => shownRows().at(-1)?.focus(),
  });
  reload();

  const reloadButton = button({ class: "quiet", "aria-label": "Reload the catalogs" }, reload, icon("refresh"));
  const element = html("aside", { class: "tree" }, html("header", {}, "Catalogs", reloadButton), list);
  return { element, select, refresh: () => refresh() };
}

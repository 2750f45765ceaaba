// The SQL editor. It lives as long as the sign-in, so its result is still there after a look at a table.

import { button, html, ignoreRepeats } from "./dom.js";
import { highlight } from "./highlight.js";
import { icon } from "./icons.js";
import { count } from "./labels.js";
import { address } from "./routes.js";
import { createScript } from "./script.js";
import { draft, keepDraft } from "./session.js";
import { emptyState } from "./states.js";

const ROW_LIMITS = [100, 1000, 10_000];
const OUT_OF_VIEW = "Nothing ran, because the selection was out of view. Check it, and run again.";

/**
 * @param {import("./api.js").Me} me
 * @param {() => void} catalogChanged
 */
export function createEditor(me, catalogChanged) {
  // The text area's own letters are transparent. The coloured copy lies under it, and sets the height.
  const placeholder = "SELECT * FROM catalog.schema.table";
  const text = html("textarea", { "aria-label": "SQL", placeholder, spellcheck: "false", autocapitalize: "off" });
  const coloured = html("pre", { "aria-hidden": "true" });
  // A browser hides the selection of a text area that has lost the focus. This copy always shows it.
  const selected = html("pre", { "aria-hidden": "true", class: "selected" });
  const frame = html("div", { class: "editor" }, html("div", {}, selected, coloured, text));
  const limit = html(
    "select",
    { "aria-label": "Most rows" },
    ROW_LIMITS.map((rows) => html("option", { value: rows, selected: rows === 1000 }, `Up to ${count(rows, "row")}`)),
  );
  const runLabel = html("span");
  const runButton = ignoreRepeats(button({ class: "primary" }, run, icon("run"), runLabel));
  const unseen = html("p", { class: "callout caution", role: "alert", hidden: true }, OUT_OF_VIEW);
  const cancelButton = button({ hidden: true }, cancel, "Cancel");
  const output = html("div", {}, emptyState("code", "No result yet", "Each statement's result is shown here."));
  /** @type {AbortController | null} */
  let running = null;

  function changed() {
    coloured.replaceChildren(...highlight(text.value), "\n");
    keepDraft(me.principal, text.value);
    showSelection();
  }

  function showSelection() {
    const { value, selectionStart: start, selectionEnd: end } = text;
    const part = value.slice(start, end);
    const pieces = part.trim() ? [value.slice(0, start), html("mark", {}, part), value.slice(end)] : [];
    selected.replaceChildren(...pieces);
    runLabel.textContent = pieces.length ? "Run selection" : "Run";
  }

  /** Scrolls to the selection if none of it is in view, and tells whether it had to. */
  function revealSelection() {
    const mark = selected.querySelector("mark");
    if (!mark) return false;
    const [{ top, bottom }, view] = [mark.getBoundingClientRect(), frame.getBoundingClientRect()];
    if (bottom > view.top && top < view.bottom) return false;
    mark.scrollIntoView({ block: "nearest" });
    return true;
  }

  /** @param {AbortController | null} controller */
  function setRunning(controller) {
    running = controller;
    runButton.ariaDisabled = controller && "true";
    cancelButton.hidden = !controller;
  }

  function run() {
    if (running || !text.value.trim()) return;
    showSelection();
    unseen.hidden = !revealSelection();
    if (!unseen.hidden) return;
    const { value, selectionStart, selectionEnd } = text;
    const [start, end] = selected.firstChild ? [selectionStart, selectionEnd] : [0, value.length];
    const script = createScript(value.slice(start, end), value.slice(0, start).split("\n").length, proceed);
    async function proceed() {
      if (running) return;
      const controller = new AbortController();
      setRunning(controller);
      await script.proceed(Number(limit.value), controller.signal);
      setRunning(null);
      catalogChanged();
    }
    output.replaceChildren(script.element);
    proceed();
  }

  function cancel() {
    running?.abort();
    text.focus();
  }

  /**
   * Adds a statement below the draft, selected so that it alone runs, and opens the editor.
   * @param {string} sql
   */
  function suggest(sql) {
    const before = text.value.trimEnd();
    if (!before.includes(sql)) text.value = before ? `${before}${before.endsWith(";") ? "" : ";"}\n\n${sql}` : sql;
    const start = text.value.lastIndexOf(sql);
    text.setSelectionRange(start, start + sql.length);
    changed();
    location.assign(address("sql"));
  }

  text.value = draft(me.principal);
  changed();
  text.addEventListener("input", changed);
  for (const name of ["selectionchange", "select", "keyup", "pointerup", "blur"]) {
    text.addEventListener(name, showSelection);
  }
  const hint = html("span", { class: "muted" }, html("kbd", {}, "Ctrl+Enter"), " runs the selection, or else all");
  const element = html(
    "div",
    { class: "page" },
    html("h1", {}, "SQL"),
    frame,
    html("div", { class: "toolbar" }, runButton, cancelButton, hint, limit),
    unseen,
    output,
  );
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat) run();
  });

  function focus() {
    text.focus();
    revealSelection();
  }
  return { element, suggest, cancel, focus };
}

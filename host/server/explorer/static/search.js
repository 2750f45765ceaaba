// The search box of the top bar, and its results.

import * as api from "./api.js";
import { form, html, moveFocus, onKeys } from "./dom.js";
import { icon } from "./icons.js";
import { asOfNow, badge, capitalized, count } from "./labels.js";
import { address, currentRoute, objectAddress } from "./routes.js";
import { deferred, emptyState } from "./states.js";
import { watch } from "./watch.js";

const MOST_RESULTS = 50;
const TYPING_PAUSE_MS = 200;

/** @param {() => void} redraw */
export function searchBox(redraw) {
  const placeholder = "Search names, columns, comments and tags";
  const input = html("input", { type: "search", "aria-label": "Search", placeholder, spellcheck: "false" });
  let timer = 0;
  let asked = "";
  const go = () => {
    clearTimeout(timer);
    asked = input.value.trim();
    const target = address("search", { q: asked });
    if (target === location.hash) redraw();
    else if (currentRoute().page === "search") location.replace(target);
    else if (asked) location.assign(target);
  };
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(go, TYPING_PAUSE_MS);
  });
  onKeys(input, { ArrowDown: () => moveFocus(resultLinks(), 1) });

  /**
   * Follows the address, unless the box itself set it: more may have been typed since.
   * @param {string} words
   */
  const show = (words) => {
    if (words === asked && input.matches(":focus")) return;
    clearTimeout(timer);
    input.value = words;
    asked = words;
  };
  const element = form({ role: "search", class: "search" }, go, icon("search"), input, html("kbd", {}, "/"));
  return { element, input, show };
}

function resultLinks() {
  return /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".found a"));
}

/**
 * @param {string} words
 * @param {HTMLElement} box Where the focus goes from the first result.
 */
export function searchPage(words, box) {
  const results = async () => {
    if (!words) return emptyState("search", "Type a word", "The start of a name, column, comment or tag is enough.");
    const items = await watch(async () => (await api.search(words)).items);
    if (items.length === 0) {
      return emptyState("search", "Nothing matches", `Nothing that you may see has words that start with “${words}”.`);
    }
    const list = html(
      "ul",
      { class: "card found", "aria-label": "Results" },
      items.map((item) => result(item, words)),
    );
    onKeys(list, {
      ArrowDown: () => moveFocus(resultLinks(), 1),
      ArrowUp: () => moveFocus(resultLinks(), -1) || box.focus(),
    });
    const summary =
      items.length < MOST_RESULTS ? count(items.length, "result") : "The first 50 results. Add a word to narrow them.";
    return html("div", {}, html("p", { class: "note", role: "status" }, summary), list, asOfNow());
  };
  return html("div", { class: "page" }, html("h1", {}, "Search"), deferred(results));
}

/**
 * @param {api.Found} item
 * @param {string} words
 */
function result(item, words) {
  const reasons = item.matches
    .filter(({ field, text }) => field !== "name" && text !== item.comment)
    .map(({ field, text }) => badge("neutral", html("span", {}, `${field} `, html("bdi", {}, marked(text, words)))));
  const link = html(
    "a",
    { href: objectAddress(item) },
    icon(item.kind),
    html("b", {}, marked(item.name, words)),
    html("small", { class: "muted" }, capitalized(item.kind)),
    item.comment && html("p", { class: "muted" }, marked(item.comment, words)),
    reasons.length > 0 && html("p", { class: "badges" }, reasons),
  );
  return html("li", {}, link);
}

/**
 * The text, with a mark on each word's start that was searched for.
 * @param {string} text
 * @param {string} words
 */
function marked(text, words) {
  const prefixes = words.match(/[\p{L}\p{N}]+/gu);
  if (!prefixes) return [text];
  const pieces = text.split(new RegExp(`(?<![\\p{L}\\p{N}])(${prefixes.join("|")})`, "iu"));
  return pieces.map((piece, index) => (index % 2 ? html("mark", {}, piece) : piece));
}

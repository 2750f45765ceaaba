// The frame around every page: the top bar, the tree, and the choice of page for an address.

import * as api from "./api.js";
import { auditPage } from "./audit.js";
import { CHANGED } from "./change.js";
import { homePage } from "./contents.js";
import { button, html } from "./dom.js";
import { createEditor } from "./editor.js";
import { icon } from "./icons.js";
import { objectPage } from "./object.js";
import { peoplePage } from "./people.js";
import { principalPage } from "./principal.js";
import { requestsPage } from "./requests.js";
import { address, currentRoute } from "./routes.js";
import { searchBox, searchPage } from "./search.js";
import { credentials } from "./session.js";
import { sharePage, sharesPage } from "./shares.js";
import { nameParts } from "./sql.js";
import { emptyState } from "./states.js";
import { switchTheme } from "./theme.js";
import { createTree } from "./tree.js";
import { forgetAnswers, isOutOfDate } from "./watch.js";

/**
 * @param {api.Me} me
 * @param {() => void} signOut
 */
export function createShell(me, signOut) {
  const tree = createTree();
  const editor = createEditor(me, () => tree.element.isConnected && tree.refresh());
  const search = searchBox(navigate);
  const main = html("main", { tabindex: -1 });
  const links = {
    catalog: html("a", { href: address("") }, icon("catalog"), "Catalog"),
    sql: html("a", { href: address("sql") }, icon("code"), "SQL"),
    shares: html("a", { href: address("shares") }, icon("share"), "Shares"),
    requests: html("a", { href: address("requests") }, icon("request"), "Requests"),
    people: html("a", { href: address("people") }, icon("people"), "People"),
    audit: html("a", { href: address("audit") }, icon("audit"), "Audit"),
  };
  const toggleTree = () => element.classList.toggle("tree-open");
  const element = html(
    "div",
    { class: "shell" },
    button({ class: "skip" }, () => main.focus(), "Skip to the content"),
    html(
      "header",
      { class: "top" },
      button({ class: "quiet tree-toggle", "aria-label": "Show or hide the catalogs" }, toggleTree, icon("menu")),
      html("span", { class: "brand" }, html("img", { src: "/explorer/logo.svg", alt: "" }), "Lakewarden"),
      html("nav", { "aria-label": "Sections" }, Object.values(links)),
      search.element,
      button({ class: "quiet", "aria-label": "Switch between light and dark" }, switchTheme, icon("theme")),
      html("span", { class: "viewer" }, html("b", {}, me.principal), html("small", {}, `${me.workspace} workspace`)),
      button({}, signOut, "Sign out"),
    ),
    tree.element,
    main,
  );

  /**
   * @param {import("./routes.js").Route} route
   * @returns {[title: string, content: HTMLElement]}
   */
  function pageFor({ page, parameters }) {
    switch (page) {
      case "":
        return ["Catalogs", homePage(me)];
      case "object":
        return [parameters.get("name") ?? "", objectPage(me, parameters, editor.suggest)];
      case "search":
        return ["Search", searchPage(parameters.get("q") ?? "", search.input)];
      case "sql":
        return ["SQL", editor.element];
      case "shares": {
        const name = parameters.get("name");
        return name ? [name, sharePage(me, name)] : ["Shares", sharesPage()];
      }
      case "requests":
        return ["Access requests", requestsPage(me)];
      case "people": {
        const name = parameters.get("name");
        return name ? [name, principalPage(me, name)] : ["People", peoplePage(me, parameters.get("tab"))];
      }
      case "audit":
        return ["Audit", auditPage(me, parameters)];
      default:
        return [
          "No such page",
          emptyState("warning", "There is no such page", "Check the address, or use the search."),
        ];
    }
  }

  function navigate() {
    forgetAnswers();
    tree.refresh();
    const route = currentRoute();
    const { page, parameters } = route;
    const [title, content] = pageFor(route);
    const cameFromPage = main.contains(document.activeElement);
    document.title = `${title} · Lakewarden`;
    main.replaceChildren(content);
    main.scrollTop = 0;
    element.classList.remove("tree-open");
    const current = Object.hasOwn(links, page) ? page : "catalog";
    for (const [name, link] of Object.entries(links)) link.ariaCurrent = name === current ? "page" : null;
    search.show(page === "search" ? (parameters.get("q") ?? "") : "");
    tree.select(parameters.get("kind") ?? "", page === "object" ? nameParts(parameters.get("name") ?? "") : []);
    if (page === "sql") editor.focus();
    else if (cameFromPage) main.focus();
  }

  /** @param {KeyboardEvent} event */
  function shortcut(event) {
    const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (document.querySelector("dialog")) return;
    if (event.ctrlKey || event.metaKey ? event.key !== "k" : event.key !== "/" || typing) return;
    event.preventDefault();
    search.input.focus();
    search.input.select();
  }
  addEventListener("keydown", shortcut);

  let isChecking = false;
  /** Nothing polls, since each request is audited. A change made elsewhere shows when the viewer comes back. */
  async function catchUp() {
    const sender = credentials();
    if (document.hidden || isChecking || !sender) return;
    isChecking = true;
    const now = await api.me(sender).catch(() => me);
    const changed = JSON.stringify(now) !== JSON.stringify(me);
    Object.assign(me, now);
    if (element.isConnected) tree.refresh();
    if (element.isConnected && (changed || (await isOutOfDate())) && element.isConnected) navigate();
    isChecking = false;
  }
  /** A change can take the viewer's own rights away, or their token. */
  async function showChange() {
    navigate();
    const sender = credentials();
    const now = sender && (await api.me(sender).catch(() => null));
    if (!now || !element.isConnected || JSON.stringify(now) === JSON.stringify(me)) return;
    Object.assign(me, now);
    navigate();
  }
  addEventListener(CHANGED, showChange);
  addEventListener("focus", catchUp);
  document.addEventListener("visibilitychange", catchUp);
  // A link to the present address fires no event.
  element.addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a");
    if (link && !event.defaultPrevented && link.getAttribute("href") === location.hash) navigate();
  });

  function close() {
    removeEventListener(CHANGED, showChange);
    removeEventListener("focus", catchUp);
    document.removeEventListener("visibilitychange", catchUp);
    forgetAnswers();
    removeEventListener("keydown", shortcut);
    editor.cancel();
  }

  return { element, navigate, close };
}

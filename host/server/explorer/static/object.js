// The page of a catalog, schema, table, view or function.
// SQL here takes a name from the server's answer, never from the address, which anyone can write.

import { accessPanel, restrictions, viewAsPanel } from "./access.js";
import * as api from "./api.js";
import { contentsPanel } from "./contents.js";
import { button, html } from "./dom.js";
import { grantsPanel, policiesPanel } from "./governance.js";
import { icon } from "./icons.js";
import { badge, capitalized, tagList } from "./labels.js";
import { lineagePanel } from "./lineage.js";
import { address, objectAddress, replaceAddress } from "./routes.js";
import { fullName } from "./sql.js";
import { deferred, failure } from "./states.js";
import { columnsPanel, historyPanel, samplePanel } from "./table.js";
import { tabs } from "./tabs.js";

/**
 * @param {api.Me} me
 * @param {URLSearchParams} parameters
 * @param {(sql: string) => void} suggest Puts a statement in the editor.
 */
export function objectPage(me, parameters, suggest) {
  const page = deferred(async () => {
    try {
      const object = await api.object(parameters.get("kind") ?? "table", parameters.get("name") ?? "");
      /** @param {string} tab */
      const keepInAddress = (tab) => replaceAddress(objectAddress(object, tab));
      const panels = tabs(tabsOf(me, object), parameters.get("tab"), keepInAddress);
      return html("div", {}, heading(me, object, suggest), panels);
    } catch (error) {
      if (error instanceof api.ApiError && error.status === 404) return failure(error, { title: "Not found" });
      throw error;
    }
  });
  page.className = "page";
  return page;
}

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 * @returns {import("./tabs.js").Tab[]}
 */
function tabsOf(me, object) {
  const { kind } = object;
  const grants = { id: "grants", title: "Grants", draw: () => grantsPanel(me, object) };
  const policies = { id: "policies", title: "Policies", draw: () => policiesPanel(object) };
  if (kind === "function") return [{ id: "definition", title: "Definition", draw: () => columnsPanel(object) }, grants];
  if (kind === "catalog" || kind === "schema") {
    return [{ id: "contents", title: "Contents", draw: () => contentsPanel(object) }, grants, policies];
  }
  if (!["table", "view", "materialized view"].includes(kind)) return [grants];
  return [
    { id: "columns", title: "Columns", draw: () => columnsPanel(object) },
    { id: "sample", title: "Sample rows", draw: () => samplePanel(object) },
    { id: "lineage", title: "Lineage", draw: () => lineagePanel(object) },
    ...(kind === "view" ? [] : [{ id: "history", title: "History", draw: () => historyPanel(object) }]),
    grants,
    policies,
    { id: "access", title: "Who can read", draw: () => accessPanel(object) },
    { id: "view-as", title: "View as", draw: () => viewAsPanel(object) },
  ];
}

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 * @param {(sql: string) => void} suggest
 */
function heading(me, object, suggest) {
  const { kind, name, parts, access } = object;
  const ancestors = parts.slice(0, -1).map((part, depth) => {
    const href = objectAddress({ kind: depth ? "schema" : "catalog", name: fullName(parts.slice(0, depth + 1)) });
    return html("a", { href }, part);
  });
  const query = () => suggest(`SELECT * FROM ${name} LIMIT 100`);
  return html(
    "header",
    { class: "object" },
    html("nav", { "aria-label": "Breadcrumbs" }, html("a", { href: address("") }, "Catalogs"), ancestors),
    html(
      "div",
      { class: "toolbar" },
      html("h1", {}, icon(kind), html("bdi", {}, object.label)),
      me.may_read_audit && html("a", { class: "button", href: address("audit", { object: name }) }, "Audit trail"),
      access?.allowed && button({ class: "primary" }, query, icon("code"), "Query"),
    ),
    object.comment && html("p", { class: "comment" }, object.comment),
    html(
      "p",
      { class: "badges" },
      html("span", { class: "muted" }, `${capitalized(kind)} owned by `, html("bdi", {}, object.owner)),
      tagList(object.tags),
      access && (access.allowed ? restrictions(access) : badge("bad", icon("hidden"), "You cannot read it")),
    ),
  );
}

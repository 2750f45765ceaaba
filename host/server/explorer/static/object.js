// The page of a catalog, schema, table, view or function.
// SQL here takes a name from the server's answer, never from the address, which anyone can write.

import { accessPanel, restrictions } from "./access.js";
import * as api from "./api.js";
import { contentsPanel } from "./contents.js";
import { button, html } from "./dom.js";
import { editMenu } from "./edits.js";
import { grantsPanel } from "./grants.js";
import { icon } from "./icons.js";
import { asOfNow, badge, capitalized, tagList } from "./labels.js";
import { lineagePanel } from "./lineage.js";
import { policiesPanel } from "./policies.js";
import { requestButton } from "./requests.js";
import { address, objectAddress, replaceAddress } from "./routes.js";
import { ancestorsOf, sourceName } from "./sql.js";
import { deferred, failure } from "./states.js";
import { columnsPanel, historyPanel, samplePanel } from "./table.js";
import { tabs } from "./tabs.js";
import { usagePanel } from "./usage.js";
import { viewAsPanel } from "./view-as.js";
import { forgetAnswers, watch } from "./watch.js";

/** @typedef {(object: api.Securable) => HTMLElement} Panel */

/**
 * @param {api.Me} me
 * @param {URLSearchParams} parameters
 * @param {(sql: string) => void} suggest Puts a statement in the editor.
 */
export function objectPage(me, parameters, suggest) {
  const load = () => watch(() => api.object(parameters.get("kind") ?? "table", parameters.get("name") ?? ""));
  const page = deferred(async () => {
    let first;
    try {
      first = await load();
    } catch (error) {
      return refusal(error);
    }
    const top = html("div", {}, heading(me, first, suggest));
    const { kind, name } = first;
    /** @type {api.Securable | null} */
    let unused = first;
    let latest = 0;

    /**
     * Each choice of a tab asks for the object again, since access to it may have changed.
     * @param {Panel} panel
     */
    const draw = (panel) => {
      const [object, turn] = [unused, ++latest];
      unused = null;
      if (object) return panel(object);
      forgetAnswers();
      return deferred(async () => {
        try {
          const fresh = await load();
          if (turn !== latest) return html("div");
          top.replaceChildren(heading(me, fresh, suggest));
          return panel(fresh);
        } catch (error) {
          page.replaceChildren(refusal(error));
          return html("div");
        }
      });
    };
    const all = tabsOf(me, kind).map(({ panel, ...tab }) => ({ ...tab, draw: () => draw(panel) }));
    /** @param {string} tab */
    const keepInAddress = (tab) => replaceAddress(objectAddress({ kind, name }, tab));
    return html("div", {}, top, tabs(all, parameters.get("tab"), keepInAddress));
  });
  page.className = "page";
  return page;
}

/**
 * What takes the place of an object that is gone or closed. Other errors pass, to be tried again.
 * @param {unknown} error
 */
function refusal(error) {
  if (!(error instanceof api.ApiError) || ![403, 404].includes(error.status)) throw error;
  return failure(error, { title: "Not found" });
}

/**
 * @param {api.Me} me
 * @param {api.Kind} kind
 * @returns {{id: string, title: string, panel: Panel}[]}
 */
function tabsOf(me, kind) {
  /** @type {(panel: (me: api.Me, object: api.Securable) => HTMLElement) => Panel} */
  const forMe = (panel) => (object) => panel(me, object);
  const grants = { id: "grants", title: "Grants", panel: forMe(grantsPanel) };
  const usage = { id: "usage", title: "Usage", panel: forMe(usagePanel) };
  const policies = { id: "policies", title: "Policies", panel: policiesPanel };
  if (kind === "function") return [{ id: "definition", title: "Definition", panel: columnsPanel }, grants];
  if (kind === "catalog" || kind === "schema") {
    return [{ id: "contents", title: "Contents", panel: contentsPanel }, grants, policies, usage];
  }
  if (!["table", "view", "materialized view"].includes(kind)) return [grants];
  return [
    { id: "columns", title: "Columns", panel: columnsPanel },
    { id: "sample", title: "Sample rows", panel: samplePanel },
    { id: "lineage", title: "Lineage", panel: lineagePanel },
    ...(kind === "view" ? [] : [{ id: "history", title: "History", panel: historyPanel }]),
    grants,
    policies,
    { id: "access", title: "Who can read", panel: accessPanel },
    { id: "view-as", title: "View as", panel: forMe(viewAsPanel) },
    usage,
  ];
}

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 * @param {(sql: string) => void} suggest
 */
function heading(me, object, suggest) {
  const { kind, name, parts, access } = object;
  const ancestors = ancestorsOf(parts).map((parent) => html("a", { href: objectAddress(parent) }, parent.label));
  const query = () => suggest(`SELECT * FROM ${sourceName(parts)} LIMIT 100`);
  return html(
    "header",
    { class: "object" },
    html("nav", { "aria-label": "Breadcrumbs" }, html("a", { href: address("") }, "Catalogs"), ancestors),
    html(
      "div",
      { class: "toolbar" },
      html("h1", {}, icon(kind), html("bdi", {}, object.label)),
      me.may_read_audit && html("a", { class: "button", href: address("audit", { object: name }) }, "Audit trail"),
      editMenu(object),
      (!object.may_manage || access?.allowed === false) && requestButton(object),
      access?.allowed && button({ class: "primary" }, query, icon("code"), "Query"),
    ),
    object.comment && html("p", { class: "comment" }, object.comment),
    html(
      "p",
      { class: "badges" },
      html("span", { class: "muted" }, `${capitalized(kind)} owned by `, html("bdi", {}, object.owner)),
      tagList(object.tags),
      access && (access.allowed ? restrictions(access) : badge("bad", icon("hidden"), "You cannot read it")),
      asOfNow(),
    ),
  );
}

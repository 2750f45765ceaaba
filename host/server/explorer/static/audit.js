// The audit: its filters, the chart of denials, and the events.

import * as api from "./api.js";
import { columnsSql, denialsSql, eventsSql, OUTCOMES, readFilters } from "./audit-query.js";
import { denialChart } from "./chart.js";
import { daysBetween, today } from "./days.js";
import { button, form, html } from "./dom.js";
import { pagedGrid, row } from "./grid.js";
import { highlight } from "./highlight.js";
import { icon } from "./icons.js";
import { badge, capitalized, count, field, note, time } from "./labels.js";
import { address, replaceAddress } from "./routes.js";
import { deferred, emptyState, noPermission } from "./states.js";

/** @typedef {import("./audit-query.js").Filters} Filters */

const PAGE = 50;
const CHART_DAYS = 120;
const MOST_TABLES = 1000;
const LEFT_EARLY = "The client stopped reading before the last row.";
const NOT_APPLIED = " (not applied)";
const HEADINGS = ["Time (UTC)", "Principal", "Action", "Outcome", "Objects"];
const DETAILS = {
  error_message: "Error",
  error_class: "Error class",
  reasons: "Decided by",
  columns: "Columns",
  row_filters: "Row filters in force",
  applied_masks: "Masks applied",
  passed_masks: "Masks not applied",
  rows: "Rows",
  duration_ms: "Milliseconds",
  policy_version: "Policy version",
  service_name: "Service",
  source_ip_address: "From",
  user_agent: "Client",
  workspace_id: "Workspace",
  event_id: "Event",
};

/**
 * @param {api.Me} me
 * @param {URLSearchParams} parameters
 */
export function auditPage(me, parameters) {
  const page = html("div", { class: "page audit" }, html("h1", {}, "Audit"));
  if (!me.may_read_audit) {
    page.append(noPermission("The audit is for admins, and for those whom they grant SELECT on system.access.audit."));
    return page;
  }
  const filters = readFilters(parameters);
  const outcomes = [...OUTCOMES.keys()].map((value) => html("option", { value }, capitalized(value)));
  const controls = {
    from: html("input", { type: "date", required: true }),
    to: html("input", { type: "date" }),
    principal: html("input", { placeholder: "Anyone" }),
    object: html("input", { placeholder: "Part of a name" }),
    action: html("input", { placeholder: "Any", list: "actions" }),
    outcome: html("select", {}, html("option", { value: "" }, "Any"), outcomes),
  };
  const actions = ["query", "insert", "create", "grant", "revoke", "login", "viewAs"];
  const results = html("div");

  /** @param {Filters} chosen */
  const show = (chosen) => {
    for (const [key, control] of Object.entries(controls)) control.value = chosen[/** @type {keyof Filters} */ (key)];
    results.replaceChildren(
      chosen.to && chosen.to < chosen.from
        ? emptyState("warning", "The period ends before it starts", "Change one of the two days.")
        : deferred(() => findings(chosen)),
    );
  };
  const apply = () => {
    const values = Object.entries(controls).map(([key, control]) => [key, control.value]);
    const chosen = readFilters(new URLSearchParams(values));
    replaceAddress(address("audit", chosen));
    show(chosen);
  };
  page.append(
    form(
      { class: "filters" },
      apply,
      field("From", controls.from),
      field("To", controls.to),
      field("Principal", controls.principal),
      field("Object or column", controls.object),
      field("Action", controls.action),
      field("Outcome", controls.outcome),
      html(
        "datalist",
        { id: "actions" },
        actions.map((value) => html("option", { value })),
      ),
      html("button", { class: "primary" }, "Apply"),
    ),
    results,
  );
  show(filters);
  return page;
}

/** @param {Filters} filters */
async function findings(filters) {
  const found = filters.object ? await api.query(columnsSql(filters.object), MOST_TABLES) : null;
  const tables = found?.rows.map((parts) => parts.map(String)) ?? [];
  const tooMany = `Over ${count(MOST_TABLES, "table")} have such a column, so some downloads and denials are missing. Add the table's name.`;
  return html("div", {}, found?.truncated && note(tooMany), denials(filters, tables), events(filters, tables));
}

/**
 * @param {Filters} filters
 * @param {string[][]} tables
 */
function denials(filters, tables) {
  return deferred(async () => {
    const { rows } = await api.query(denialsSql(filters, tables), CHART_DAYS);
    const counts = new Map(rows.map(([day, denials]) => [day, Number(denials)]));
    // The server's clock may be a day ahead of the browser's.
    const last = filters.to || ([today(), filters.from, rows[0]?.[0] ?? ""].sort().at(-1) ?? "");
    const bars = daysBetween(filters.from, last, CHART_DAYS).map((day) => ({
      day,
      denials: counts.get(day) ?? 0,
      href: address("audit", { ...filters, from: day, to: day, outcome: "denied" }),
    }));
    const total = bars.reduce((sum, bar) => sum + bar.denials, 0);
    const summary = html("span", { class: "muted" }, `${count(total, "denial")} in ${count(bars.length, "day")}`);
    const caption = html("figcaption", { class: "toolbar" }, html("b", {}, "Denials per day"), summary);
    return html("figure", { class: "card" }, caption, denialChart(bars));
  });
}

/**
 * @param {Filters} filters
 * @param {string[][]} tables
 */
function events(filters, tables) {
  /** @type {string | undefined} */
  let newest;
  return pagedGrid({
    label: "Events",
    headings: HEADINGS,
    load: async (after) => {
      const offset = Number(after);
      const found = api.records(await api.query(eventsSql(filters, tables, { limit: PAGE + 1, offset, newest })));
      newest ??= found[0]?.event_time;
      return { items: found.slice(0, PAGE), next: found.length > PAGE ? String(offset + PAGE) : null };
    },
    draw: eventRows,
    empty: () => emptyState("audit", "No events match", "Try a longer period, or fewer filters."),
  });
}

/** @param {Record<string, string>} event */
function outcomeBadge({ status, is_denied }) {
  if (status === "200") return badge("good", "Allowed");
  if (is_denied === "true") return badge("bad", "Denied");
  return status === "401" ? badge("bad", "Unauthenticated") : badge("caution", "Failed");
}

/**
 * An event's line, and the details that open below it.
 * @param {Record<string, string>} event
 */
function eventRows(event) {
  /** @type {(term: string, value: Node | string) => HTMLElement[]} */
  const fact = (term, value) => [html("dt", {}, term), html("dd", {}, value)];
  const leftEarly = event.status === "200" && event.error_class === "CANCELLED";
  const masks = event.column_masks?.split("\n") ?? [];
  const passed = masks.filter((mask) => mask.endsWith(NOT_APPLIED));
  /** @type {Record<string, string>} */
  const shown = {
    ...event,
    ...(leftEarly && { error_class: "", error_message: "" }),
    applied_masks: masks.filter((mask) => !passed.includes(mask)).join("\n"),
    passed_masks: passed.map((mask) => mask.slice(0, -NOT_APPLIED.length)).join("\n"),
  };
  const facts = html(
    "dl",
    {},
    event.statement ? fact("Statement", html("code", {}, highlight(event.statement))) : [],
    leftEarly ? fact("Ended early", LEFT_EARLY) : [],
    Object.entries(DETAILS).flatMap(([key, term]) => (shown[key] ? fact(term, shown[key]) : [])),
  );
  const details = html("tr", { class: "details", hidden: true }, html("td", { colspan: HEADINGS.length }, facts));
  const toggle = () => {
    details.hidden = !details.hidden;
    opener.ariaExpanded = String(!details.hidden);
  };
  const when = time(event.event_time ?? "");
  const opener = button({ class: "opener", "aria-expanded": "false" }, toggle, icon("chevron"), when);
  const objects = event.objects?.replaceAll("\n", ", ");
  return [row(opener, html("b", {}, event.principal), event.action_name, outcomeBadge(event), objects), details];
}

// Who can read a table, why, and how much of it.

import * as api from "./api.js";
import { html } from "./dom.js";
import { pagedGrid, row } from "./grid.js";
import { highlight } from "./highlight.js";
import { icon } from "./icons.js";
import { badge, count, note, objectLink, section } from "./labels.js";
import { address } from "./routes.js";
import { nameParts } from "./sql.js";
import { watch } from "./watch.js";

const DEPENDS = "Depends on who reads";
const RECIPIENT = "recipient:";

/** @param {api.Access} access */
export function restrictions({ filters, masks, problem, depends_on_reader }) {
  const onSources = masks.filter(({ is_on_source }) => is_on_source).length;
  const own = masks.length - onSources;
  return [
    filters.length > 0 && badge("caution", icon("filter"), count(filters.length, "row filter")),
    own > 0 && badge("caution", icon("mask"), count(own, "masked column")),
    onSources > 0 && badge("caution", icon("mask"), `${count(onSources, "mask")} on its sources`),
    depends_on_reader && badge("caution", DEPENDS),
    problem !== null && badge("bad", icon("warning"), "It cannot be read"),
  ];
}

/** @param {string[]} reasons */
function reasonList(reasons) {
  return html(
    "ul",
    { class: "reasons" },
    reasons.map((reason) => html("li", {}, html("code", {}, reason.startsWith("GRANT ") ? highlight(reason) : reason))),
  );
}

/**
 * A mask on a source names the source's column, which need not be the view's column of that name.
 * @param {api.Limit} limit
 * @param {string} filter What to call a filter.
 */
function limitBadge({ column, is_on_source, table, binds }, filter) {
  const isHidden = is_on_source && table === null;
  const what = column === null ? filter : `Mask on ${isHidden ? "a column" : column}`;
  const where = is_on_source ? ` of ${table ?? "a hidden source"}` : "";
  const whose = binds === null ? "" : `, as for the owner ${binds}`;
  return badge("caution", icon(column === null ? "filter" : "mask"), what + where + whose);
}

/** @param {api.Limit} limit */
function limitItem(limit) {
  const { name, origin, expression } = limit;
  const title = [limitBadge(limit, "Row filter"), html("b", {}, name), html("span", { class: "muted" }, origin)];
  return html(
    "li",
    {},
    html("p", { class: "badges" }, title),
    expression !== null && html("code", {}, highlight(expression)),
  );
}

/** @param {NonNullable<api.Access["through"]>} through */
function route({ kind, name }) {
  if (name === null) return html("p", {}, `Through a ${kind} that you cannot see`);
  const link =
    kind === "share"
      ? html("a", { href: address("shares", { name: nameParts(name)[0] ?? name }) }, html("b", {}, name))
      : objectLink({ kind, name }, name);
  return html("p", { class: "badges" }, `Through the ${kind} `, link);
}

/** @param {api.Access} access */
function extent({ allowed, problem, filters, masks, through, depends_on_reader }) {
  if (!allowed || problem !== null) return "cannot read it";
  if (through) return `can read what a ${through.kind} gives of it`;
  if (filters.length + masks.length > 0) return "can read part of it";
  return depends_on_reader ? "can read what its query gives them" : "can read all of it";
}

/** @param {api.Access} access */
export function decision(access) {
  const { principal, allowed, reasons, filters, masks, problem, through, workspaces, depends_on_reader } = access;
  const reads = allowed && problem === null;
  const verdict = html(
    "li",
    {},
    html(
      "p",
      { class: `verdict ${reads ? "good" : "bad"}` },
      icon(reads ? "allowed" : "hidden"),
      html("span", {}, html("bdi", {}, principal), ` ${extent(access)}`),
      workspaces.length > 0 && html("small", { class: "muted" }, `in the workspace ${workspaces.join(", ")}`),
    ),
    through && route(through),
    reasonList(reasons),
    reads && depends_on_reader && html("p", { class: "muted" }, "A query on the way asks who reads."),
    problem !== null && html("p", { class: "callout bad" }, problem),
  );
  return html("ul", { class: "card rules", "aria-label": "Decision" }, verdict, [...filters, ...masks].map(limitItem));
}

/** @param {api.Access} access */
function whatTheySee({ filters, masks, problem, through, depends_on_reader }) {
  if (problem !== null) return badge("bad", problem);
  const limits = [
    ...(through ? [badge("neutral", `What the ${through.kind} gives`)] : []),
    ...[...filters, ...masks].map((limit) => {
      const isHidden = limit.is_on_source && limit.table === null;
      return limitBadge(limit, isHidden ? "Filter" : `Filter ${limit.name}`);
    }),
    ...(depends_on_reader ? [badge("caution", DEPENDS)] : []),
  ];
  return html("div", { class: "badges" }, limits.length ? limits : badge("good", "Everything"));
}

/** @param {api.Access} access */
function readerRow(access) {
  const { principal, kind, through, reasons, workspaces } = access;
  const name = kind === "recipient" ? principal.slice(RECIPIENT.length) : principal;
  return row(
    [html("b", {}, name || "Hidden"), kind !== "user" && html("div", { class: "muted" }, kind)],
    [through && route(through), reasonList(reasons)],
    whatTheySee(access),
    workspaces.join(", "),
  );
}

/** @param {api.Securable} object */
export function accessPanel({ kind, name, access, may_manage }) {
  const readers = may_manage
    ? pagedGrid({
        label: "Readers",
        headings: ["Principal", "Why", "What they see", "Workspaces"],
        load: (after) => watch(() => api.readers(name, after)),
        draw: readerRow,
        empty: () => note("No user, service principal or recipient can read it."),
      })
    : note(`Only those who manage this ${kind} can list its readers.`);
  return html("div", {}, section("Readers", readers), access && section("Your own access", decision(access)));
}

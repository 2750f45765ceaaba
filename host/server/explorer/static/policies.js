// The policies on an object, as SQL lists them.

import * as api from "./api.js";
import { html } from "./dom.js";
import { grid, row } from "./grid.js";
import { highlight } from "./highlight.js";
import { badge, inWords, note, section } from "./labels.js";
import { deferred } from "./states.js";
import { watch } from "./watch.js";

/** @param {string} sql */
const code = (sql) => html("code", {}, highlight(sql));

/** @param {api.Securable} object */
export function policiesPanel(object) {
  const isRelation = object.kind !== "catalog" && object.kind !== "schema";
  return html(
    "div",
    {},
    isRelation &&
      object.kind !== "view" &&
      section(
        "Filters and masks",
        deferred(() => attached(object)),
      ),
    section(
      "Tag policies and rules",
      object.may_manage
        ? deferred(() => inScope(object))
        : note(`Only those who manage this ${object.kind} can list them.`),
      !object.may_manage && isRelation && note("“Who can read” shows the ones that apply to you."),
    ),
  );
}

/** @param {api.Securable} object */
async function attached({ kind, name, columns }) {
  const described = await watch(() => api.query(`DESCRIBE ${kind.toUpperCase()} EXTENDED ${name}`, 10_000));
  const rows = described.rows
    .slice(columns.length)
    .filter(([fact]) => fact === "Row Filter" || fact === "Column Mask")
    .map(([fact, call]) => row(inWords(fact ?? ""), code(call ?? "")));
  return rows.length ? grid("Filters and masks", ["Kind", "Function"], rows) : note("None is attached or inherited.");
}

/** @param {api.Securable} object */
async function inScope({ kind, name }) {
  const policies = api.records(
    await watch(() => api.query(`SHOW EFFECTIVE POLICIES ON ${kind.toUpperCase()} ${name}`)),
  );
  const cards = policies.map(({ policy_name, policy_type = "", scope_type = "", scope, definition = "", comment }) =>
    html(
      "li",
      {},
      html(
        "p",
        { class: "badges" },
        html("b", {}, policy_name),
        badge("caution", inWords(policy_type)),
        html("span", { class: "muted" }, `from ${scope_type.toLowerCase()} `, html("bdi", {}, scope)),
      ),
      comment && html("p", {}, comment),
      code(definition),
    ),
  );
  return cards.length ? html("ul", { class: "card rules" }, cards) : note(`None reaches this ${kind}.`);
}

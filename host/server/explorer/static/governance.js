// The grants and the policies on an object, as SQL lists them.

import * as api from "./api.js";
import { html } from "./dom.js";
import { grid, row } from "./grid.js";
import { highlight } from "./highlight.js";
import { badge, inWords, note, section } from "./labels.js";
import { quoteName } from "./sql.js";
import { deferred, emptyState } from "./states.js";

/** @param {string} sql */
const code = (sql) => html("code", {}, highlight(sql));

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 */
export function grantsPanel(me, { kind, name, may_manage }) {
  return deferred(async () => {
    const whose = may_manage ? "" : `${quoteName(me.principal)} `;
    const result = await api.query(`SHOW GRANTS ${whose}ON ${kind.toUpperCase()} ${name}`);
    const rows = api.records(result).map(({ Principal, ActionType = "", ObjectType = "", ObjectKey }) => {
      const privilege = ActionType.replace(/^DENIED_/, "");
      return row(
        html("b", {}, Principal),
        privilege === ActionType ? badge("good", privilege) : badge("bad", `DENY ${privilege}`),
        [html("span", { class: "muted" }, `${inWords(ObjectType)} `), html("bdi", {}, ObjectKey)],
      );
    });
    const scope = may_manage
      ? `The grants on this ${kind}, and those that it inherits. Its owner needs none.`
      : `The grants to you and your groups. Only those who manage this ${kind} see the others.`;
    if (rows.length === 0) return emptyState("audit", "No grants", scope);
    return html(
      "div",
      {},
      note(scope),
      grid("Grants", ["Principal", "Privilege", "Granted on"], rows),
      result.truncated && note(`These are the first ${rows.length}. SHOW GRANTS lists them all.`),
    );
  });
}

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
  const described = await api.query(`DESCRIBE ${kind.toUpperCase()} EXTENDED ${name}`, 10_000);
  const rows = described.rows
    .slice(columns.length)
    .filter(([fact]) => fact === "Row Filter" || fact === "Column Mask")
    .map(([fact, call]) => row(inWords(fact ?? ""), code(call ?? "")));
  return rows.length ? grid("Filters and masks", ["Kind", "Function"], rows) : note("None is attached or inherited.");
}

/** @param {api.Securable} object */
async function inScope({ kind, name }) {
  const policies = api.records(await api.query(`SHOW EFFECTIVE POLICIES ON ${kind.toUpperCase()} ${name}`));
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

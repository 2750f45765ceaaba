// Changes to an object itself: its comment, tags and owner, and new catalogs and schemas.

import { changeButton } from "./change.js";
import { html } from "./dom.js";
import { choiceField, commentField, nameField, principalNames } from "./inputs.js";
import { field } from "./labels.js";
import { menu } from "./menu.js";
import { literal, quoteName, target } from "./sql.js";
import { tagging, tagsOf, untagging } from "./tags.js";

/**
 * @typedef {import("./api.js").Securable} Securable
 * @typedef {import("./change.js").Change} Change
 */

/**
 * Comments and tags are offered to all, since MODIFY and APPLY TAG allow them too. The preview tells who may not.
 * @param {Securable} object
 */
export function editMenu(object) {
  return menu(
    "Edit",
    changeButton("Edit a comment", () => commenting(object)),
    object.kind !== "function" && changeButton("Set a tag", () => tagging(object)),
    tagsOf(object).length > 0 && changeButton("Remove a tag", () => untagging(object)),
    object.may_manage && changeButton("Change the owner", () => transferring(object)),
  );
}

/** @type {(object: Securable) => Change} */
function commenting(object) {
  const columns = object.kind === "function" ? [] : object.columns;
  const place = choiceField("On", [
    [`The ${object.kind}`, { on: target(object), comment: object.comment }],
    ...columns.map(({ name, comment }) => {
      const on = `COLUMN ${object.name}.${quoteName(name)}`;
      return /** @type {[string, {on: string, comment: string | null}]} */ ([`Column ${name}`, { on, comment }]);
    }),
  ]);
  const text = html("textarea", { rows: 3 });
  const fill = () => {
    text.value = place.value().comment ?? "";
  };
  place.select.addEventListener("input", fill);
  fill();
  return {
    title: `Comment on ${object.label}`,
    fields: [columns.length > 0 && place.element, field("Comment", text)],
    sql: () => `COMMENT ON ${place.value().on} IS ${text.value ? literal(text.value) : "NULL"}`,
  };
}

/** @type {(object: Securable) => Change} */
function transferring(object) {
  const owner = nameField("New owner", principalNames());
  const reads = object.definition !== null ? ` The ${object.kind} will read with the new owner's privileges.` : "";
  return {
    title: `Change the owner of ${object.label}`,
    hint: `The owner is ${object.owner}.${reads}`,
    fields: [owner.element],
    sql: () => `ALTER ${target(object)} OWNER TO ${owner.sql()}`,
  };
}

/** @param {string | null} catalog Null for the button that makes a catalog. */
export function createButton(catalog) {
  const [title, start] = catalog ? ["New schema", `CREATE SCHEMA ${catalog}.`] : ["New catalog", "CREATE CATALOG "];
  return changeButton(title, () => {
    const [name, comment] = [nameField("Name"), commentField()];
    return { title, fields: [name.element, comment.element], sql: () => start + name.sql() + comment.sql() };
  });
}

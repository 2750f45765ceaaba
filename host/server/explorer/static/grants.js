// The grants on an object, and the changes to them.

import * as api from "./api.js";
import { changeButton } from "./change.js";
import { html } from "./dom.js";
import { row } from "./grid.js";
import { choiceField, nameField, principalNames, untilField } from "./inputs.js";
import { badge, inWords, time, toolbar } from "./labels.js";
import { listing } from "./listing.js";
import { privilegesOn } from "./privileges.js";
import { quoteName, target } from "./sql.js";
import { emptyState } from "./states.js";

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 */
export function grantsPanel(me, object) {
  const { kind, may_manage } = object;
  const scope = may_manage
    ? `The grants on this ${kind}, and those that it inherits. Its owner needs none.`
    : `The grants to you and your groups. Only those who manage this ${kind} see the others.`;
  const table = listing({
    label: "Grants",
    sql: `SHOW GRANTS ${may_manage ? "" : `${quoteName(me.principal)} `}ON ${target(object)}`,
    headings: [...GRANT_HEADINGS, ...(may_manage ? [""] : [])],
    draw: (grant) => {
      const { Principal = "", ActionType = "", ObjectType = "", ObjectKey = "" } = grant;
      const privilege = ActionType.replace(/^DENIED_/, "");
      const revoke = revokeButton(
        Principal,
        privilege,
        { kind: ObjectType, name: ObjectKey },
        privilege !== ActionType,
      );
      return row(...grantCells(grant), ...(may_manage ? [revoke] : []));
    },
    empty: () => emptyState("audit", "No grants"),
  });
  const grant = may_manage && changeButton("Grant or deny", () => granting(object), { class: "primary" });
  return html("div", {}, toolbar(scope, grant), table);
}

export const GRANT_HEADINGS = ["Principal", "Privilege", "Granted on", "Until (UTC)"];

/** @param {import("./listing.js").Fields} grant A row of SHOW GRANTS. */
export function grantCells({ Principal, ActionType = "", ObjectType = "", ObjectKey, Until }) {
  const privilege = ActionType.replace(/^DENIED_/, "");
  return [
    html("b", {}, Principal),
    privilege === ActionType ? badge("good", privilege) : badge("bad", `DENY ${privilege}`),
    [html("span", { class: "muted" }, `${inWords(ObjectType)} `), html("bdi", {}, ObjectKey)],
    Until && time(Until),
  ];
}

/**
 * @param {string} principal
 * @param {string} privilege
 * @param {{kind: string, name: string}} on
 */
export function revokeButton(principal, privilege, on, isDenial = false) {
  const title = isDenial ? "Lift" : "Revoke";
  const sql = () => `REVOKE ${privilege} ON ${target(on)} FROM ${quoteName(principal)}`;
  const change = () => ({ title: isDenial ? "Lift a denial" : "Revoke a privilege", sql });
  return changeButton(title, change, { class: "small", "aria-label": `${title} ${privilege} of ${principal}` });
}

/**
 * @param {api.Securable} object
 * @returns {import("./change.js").Change}
 */
function granting(object) {
  const principal = nameField("Principal", principalNames());
  const effect = choiceField("Effect", [
    ["Grant", "GRANT"],
    ["Deny", "DENY"],
  ]);
  const boxes = privilegesOn(object.kind).map((value) => html("input", { type: "checkbox", value }));
  const chosen = () => boxes.filter(({ checked }) => checked).map(({ value }) => value);
  const labels = boxes.map((box) => html("label", {}, box, box.value));
  const privileges = html("fieldset", { class: "choices" }, html("legend", {}, "Privileges"), labels);
  const validate = () => boxes[0]?.setCustomValidity(chosen().length ? "" : "Choose at least one privilege.");
  privileges.addEventListener("input", validate);
  validate();
  const until = untilField();
  return {
    title: `Grant or deny on ${object.label}`,
    hint: "A grant gives access only to those who also hold USE CATALOG and USE SCHEMA on the way to the object.",
    fields: [principal.element, effect.element, privileges, until.element],
    sql: () => `${effect.value()} ${chosen().join(", ")} ON ${target(object)} TO ${principal.sql()}${until.sql()}`,
  };
}

// Tokens. A new one's secret lives only in the dialog that made it.

import * as api from "./api.js";
import { changeButton } from "./change.js";
import { copyButton, html } from "./dom.js";
import { row } from "./grid.js";
import { commentField, daysField, nameField, principalNames } from "./inputs.js";
import { note, time, toolbar } from "./labels.js";
import { listing } from "./listing.js";

/** @param {api.Result} result */
function secret(result) {
  const { token = "", principal, expires_at = "" } = api.records(result)[0] ?? {};
  return html(
    "div",
    { class: "secret" },
    html("p", {}, "This is the token of ", html("b", {}, principal), ". Copy it now: it is shown only once."),
    html("code", { class: "sql" }, token),
    html("p", { class: "muted" }, "It expires at ", time(expires_at), " UTC."),
    copyButton("Copy the token", () => token),
  );
}

/** @type {(me: api.Me) => import("./change.js").Change} */
function creating(me) {
  const holders = me.is_admin ? principalNames(["USER", "SERVICE PRINCIPAL"]) : null;
  const holder = nameField("For", holders, { value: me.principal, readonly: !me.is_admin });
  const [days, comment] = [daysField("Days", "LIFETIME", 90, true), commentField()];
  return {
    title: "New token",
    hint: "Whoever holds the token can do all that its principal can.",
    fields: [holder.element, days.element, comment.element],
    sql: () => `CREATE TOKEN FOR ${holder.sql()}${days.sql()}${comment.sql()}`,
    outcome: secret,
  };
}

/** @param {import("./listing.js").Fields} token */
function tokenRow({ token_id, principal, created_at = "", expires_at = "", comment }) {
  const title = `Revoke token ${token_id}`;
  const revoking = () => ({
    title,
    hint: `It stops signing in ${principal} at once. If you signed in with it, you will be asked for another.`,
    sql: () => `DROP TOKEN ${Number(token_id)}`,
  });
  const revoke = changeButton("Revoke", revoking, { class: "small", "aria-label": title });
  return row(token_id, html("b", {}, principal), time(created_at), time(expires_at), comment, revoke);
}

/** @param {api.Me} me */
export function tokensPanel(me) {
  const table = listing({
    label: "Tokens",
    sql: "SHOW TOKENS",
    headings: ["Id", "Principal", "Created (UTC)", "Expires (UTC)", "Comment", ""],
    draw: tokenRow,
    empty: () => note("There are none."),
  });
  const create = changeButton("New token", () => creating(me), { class: "primary" });
  return html(
    "div",
    {},
    toolbar(`${me.is_admin ? "Everyone's" : "Your"} tokens that have not expired.`, create),
    table,
  );
}

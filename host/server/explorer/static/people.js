// The groups, users and service principals, and their tokens.

import { changeButton } from "./change.js";
import { html } from "./dom.js";
import { row } from "./grid.js";
import { nameField } from "./inputs.js";
import { note, principalLink, toolbar } from "./labels.js";
import { listing } from "./listing.js";
import { address, replaceAddress } from "./routes.js";
import { tabs } from "./tabs.js";
import { tokensPanel } from "./tokens.js";
import { forgetAnswers } from "./watch.js";

/**
 * @param {import("./api.js").Me} me
 * @param {string} kind
 */
function principalsPanel(me, kind) {
  const title = `New ${kind}`;
  const creating = () => {
    const name = nameField("Name");
    return { title, fields: [name.element], sql: () => `CREATE ${kind.toUpperCase()} ${name.sql()}` };
  };
  const table = listing({
    label: "Principals",
    sql: `SHOW ${kind.toUpperCase()}S`,
    headings: ["Name"],
    draw: ({ name = "" }) => row(principalLink(name)),
    empty: () => note(`There is no ${kind} yet.`),
  });
  const explanation = me.is_admin
    ? `Open a ${kind} to see its ${kind === "group" ? "members" : "groups"} and grants.`
    : "You may open yourself and your own groups. Only admins change them.";
  return html(
    "div",
    {},
    toolbar(explanation, me.is_admin && changeButton(title, creating, { class: "primary" })),
    table,
  );
}

/**
 * @param {import("./api.js").Me} me
 * @param {string | null} first
 */
export function peoplePage(me, first) {
  const all = [
    { id: "groups", title: "Groups", draw: () => principalsPanel(me, "group") },
    { id: "users", title: "Users", draw: () => principalsPanel(me, "user") },
    { id: "services", title: "Service principals", draw: () => principalsPanel(me, "service principal") },
    { id: "tokens", title: "Tokens", draw: () => tokensPanel(me) },
  ];
  /** @param {string} tab */
  const chosen = (tab) => {
    forgetAnswers();
    replaceAddress(address("people", { tab }));
  };
  return html("div", { class: "page" }, html("h1", {}, "People"), tabs(all, first, chosen));
}

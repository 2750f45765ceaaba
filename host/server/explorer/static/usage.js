// Who reads an object and with which client, what nobody reads, and which grants nobody uses.

import * as api from "./api.js";
import { html } from "./dom.js";
import { revokeButton } from "./grants.js";
import { longGrid, row } from "./grid.js";
import { choiceField } from "./inputs.js";
import { badge, capitalized, count, keyword, note, objectLink, section, time } from "./labels.js";
import { deferred, noPermission } from "./states.js";

const PERIODS = [7, 30, 90, 365];
const DAY_MS = 86_400_000;

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 */
export function usagePanel(me, { kind, name, may_manage }) {
  if (!may_manage || !me.may_read_audit) {
    return noPermission(`Usage is for those who manage this ${kind} and have SELECT on system.access.audit.`);
  }
  const period = choiceField(
    "Period",
    PERIODS.map((days) => [`The last ${count(days, "day")}`, days]),
    PERIODS.indexOf(90),
  );
  const answer = html("div");
  const ask = () => answer.replaceChildren(deferred(async () => report(await api.usage(kind, name, period.value()))));
  period.select.addEventListener("change", ask);
  ask();
  return html("div", {}, html("div", { class: "filters" }, period.element), answer);
}

/**
 * A young or pruned audit makes things look unused.
 * @param {api.Usage} usage
 */
function coverage({ days, since }) {
  if (since === null) return html("p", { class: "callout caution" }, "The audit has no record of this period.");
  const start = Date.parse(`${since.slice(0, 19).replace(" ", "T")}Z`);
  if (Date.now() - start > (days - 1) * DAY_MS) return null;
  const text = ["The audit's records of this period begin at ", time(since), " UTC. Any earlier use is not counted."];
  return html("p", { class: "callout caution" }, text);
}

/** @param {api.Usage} usage */
function report(usage) {
  const readers = longGrid({
    label: "Reads",
    headings: ["Principal", "Service", "Client", "Statements", "Last read (UTC)"],
    entries: usage.readers,
    draw: ({ principal, service, client, statements, last_read }) =>
      row(html("b", {}, principal), service, client, statements.toLocaleString("en"), time(last_read)),
    empty: () => note("Nobody has read it."),
  });
  const unread = longGrid({
    label: "Unread",
    headings: ["Name", "Kind"],
    entries: usage.unread,
    draw: (item) => row(objectLink(item, item.name), capitalized(item.kind)),
    empty: () => note("Nothing here went unread."),
  });
  const unused = longGrid({
    label: "Unused grants",
    headings: ["Principal", "Privilege", "Granted on", ""],
    entries: usage.unused_grants,
    draw: (grant) => {
      const privilege = keyword(grant.privilege);
      const revoke = revokeButton(grant.principal, privilege, grant);
      return row(html("b", {}, grant.principal), badge("good", privilege), objectLink(grant, grant.name), revoke);
    },
    empty: () => note("No grant of SELECT, MODIFY, EXECUTE or ALL PRIVILEGES here went unused."),
  });
  return html(
    "div",
    {},
    coverage(usage),
    usage.truncated && note("A list was cut at its limit. Open a schema or a table for the rest."),
    section("Who reads", readers),
    section("What nobody reads", unread),
    section("Grants that nobody uses", unused),
  );
}

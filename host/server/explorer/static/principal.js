// The page of a group, user or service principal.
// SQL here takes a name from the server's answer, never from the address, which anyone can write.

import * as api from "./api.js";
import { changeButton } from "./change.js";
import { html } from "./dom.js";
import { GRANT_HEADINGS, grantCells } from "./grants.js";
import { longGrid, row } from "./grid.js";
import { icon } from "./icons.js";
import { MOST_ROWS, nameField, PRINCIPAL_KINDS, principalNames, untilField } from "./inputs.js";
import { asOfNow, badge, inWords, note, principalLink, section, time, toolbar } from "./labels.js";
import { listing } from "./listing.js";
import { address } from "./routes.js";
import { quoteName } from "./sql.js";
import { deferred, emptyState } from "./states.js";
import { watch } from "./watch.js";

/** @typedef {Map<string, string>} Kinds Each principal's kind, as SQL spells it. */

const EVERYONE = "account users";

/** @returns {Promise<Kinds>} */
async function kindsByName() {
  const lists = await Promise.all(PRINCIPAL_KINDS.map((kind) => principalNames([kind])));
  return new Map(PRINCIPAL_KINDS.flatMap((kind, index) => (lists[index] ?? []).map((name) => [name, kind])));
}

/**
 * @param {api.Me} me
 * @param {string} wanted
 */
export function principalPage(me, wanted) {
  const page = deferred(async () => {
    const kinds = await kindsByName();
    const [name, kind] = [...kinds].find(([known]) => known === wanted) ?? [];
    if (!name || !kind) return emptyState("people", "Not found", "There is no such user, service principal or group.");
    const { rows, truncated } = await watch(() => api.query(`DESCRIBE ${kind} ${quoteName(name)}`, MOST_ROWS));
    /** @param {string} label */
    const facts = (label) => rows.flatMap(([fact, value]) => (fact === label && value ? [value] : []));
    const dropping = () => ({
      title: `Drop ${name}`,
      sql: () => `DROP ${kind} ${quoteName(name)}`,
      next: address("people"),
    });
    const heading = html(
      "header",
      { class: "object" },
      html("nav", { "aria-label": "Breadcrumbs" }, html("a", { href: address("people") }, "People")),
      html(
        "div",
        { class: "toolbar" },
        html("h1", {}, icon("people"), html("bdi", {}, name)),
        me.is_admin && changeButton("Drop", dropping),
      ),
      facts("Comment").map((comment) => html("p", { class: "comment" }, comment)),
      html(
        "p",
        { class: "badges" },
        html("span", { class: "muted" }, inWords(kind)),
        facts("Status").map((status) => badge("bad", status)),
        facts("Attribute").map((attribute) => badge("neutral", attribute)),
        asOfNow(),
      ),
    );
    const groups = facts("Group").map(principalLink);
    const cut = truncated && note("The group has more members than are listed.");
    return html(
      "div",
      {},
      heading,
      kind === "GROUP" && section("Members", members(me, name, facts("Member"), kinds), cut),
      groups.length > 0 && section("Member of", html("p", { class: "badges" }, groups)),
      section("Grants", grants(kind, name)),
    );
  });
  page.className = "page";
  return page;
}

/**
 * @param {api.Me} me
 * @param {string} group
 * @param {string[]} described Each member's name, with the UNTIL clause of a membership that ends.
 * @param {Kinds} kinds
 */
function members(me, group, described, kinds) {
  if (group === EVERYONE) return note("Every user and service principal is a member.");
  /** @type {(verb: string, name: string) => string} */
  const alter = (verb, name) =>
    `ALTER GROUP ${quoteName(group)} ${verb} ${kinds.get(name.toLowerCase()) ?? "USER"} ${quoteName(name)}`;
  const adding = () => {
    const [member, until] = [nameField("Member", Promise.resolve([...kinds.keys()])), untilField()];
    const sql = () => alter("ADD", member.text()) + until.sql();
    return { title: `Add a member to ${group}`, fields: [member.element, until.element], sql };
  };
  const table = longGrid({
    label: "Members",
    headings: ["Name", "Kind", "Until (UTC)", ""],
    entries: described,
    draw: (text) => {
      const [, name = text, until] = text.match(/^(.*) UNTIL '([^']*)'$/s) ?? [];
      const removing = () => ({ title: `Remove ${name} from ${group}`, sql: () => alter("DROP", name) });
      const remove =
        me.is_admin && changeButton("Remove", removing, { class: "small", "aria-label": `Remove ${name}` });
      return row(principalLink(name), inWords(kinds.get(name) ?? ""), until && time(until), remove);
    },
    empty: () => note("It has no members."),
  });
  const add = me.is_admin && changeButton("Add a member", adding, { class: "primary" });
  return html("div", {}, toolbar("Its direct members.", add), table);
}

/**
 * @param {string} kind
 * @param {string} name
 */
function grants(kind, name) {
  const table = listing({
    label: "Grants",
    sql: `SHOW GRANTS TO ${quoteName(name)}`,
    headings: GRANT_HEADINGS,
    draw: (grant) => row(...grantCells(grant)),
    empty: () => note("There are none."),
  });
  const scope = `What this ${kind.toLowerCase()} and its groups own or were granted, on objects that you can see.`;
  return html("div", {}, note(scope), table);
}

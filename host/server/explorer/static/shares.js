// The shares that the viewer manages: what each holds, who may read it, and who did.
// SQL here takes a name from the server's answer, never from the address, which anyone can write.

import * as api from "./api.js";
import { addDays, today } from "./days.js";
import { html } from "./dom.js";
import { row } from "./grid.js";
import { highlight, sqlBlock } from "./highlight.js";
import { icon } from "./icons.js";
import { badge, inWords, note, objectLink, section, time } from "./labels.js";
import { listing } from "./listing.js";
import { address } from "./routes.js";
import { fullName, literal, quoteName } from "./sql.js";
import { deferred, emptyState } from "./states.js";
import { watch } from "./watch.js";

const READ_DAYS = 90;
const RECIPIENT = "recipient:";

/**
 * @param {string} explanation
 * @param {string} sql
 */
function suggestion(explanation, sql) {
  return html("div", {}, note(explanation), sqlBlock(sql));
}

export function sharesPage() {
  const shares = listing({
    label: "Shares",
    sql: "SHOW SHARES",
    headings: ["Name", "Owner", "Comment"],
    draw: ({ name = "", owner, comment }) => {
      const attributes = { class: "object-link", href: address("shares", { name }) };
      return row(html("a", attributes, icon("share"), html("bdi", {}, name)), owner, comment);
    },
    empty: () =>
      emptyState(
        "share",
        "No shares to show",
        "With CREATE SHARE on the metastore, you can make one in the SQL editor.",
      ),
  });
  const explanation = note("The shares that you manage. Each gives tables to other organizations.");
  return html("div", { class: "page" }, html("h1", {}, "Shares"), explanation, shares);
}

/**
 * @param {api.Me} me
 * @param {string} wanted
 */
export function sharePage(me, wanted) {
  const page = deferred(async () => {
    const share = await watch(() => api.object("share", quoteName(wanted))).catch((error) => {
      if (![400, 403, 404].includes(error.status)) throw error;
    });
    if (!share?.may_manage) return emptyState("share", "Not found", "There is no such share, or you do not manage it.");
    return html(
      "div",
      {},
      heading(share),
      section("What it holds", contents(share.label)),
      section("Recipients", recipients(share.label)),
      section("Who read it", me.may_read_audit ? reads(share.id) : note("That takes SELECT on system.access.audit.")),
    );
  });
  page.className = "page";
  return page;
}

/** @param {api.Securable} share */
function heading({ label, owner, comment }) {
  return html(
    "header",
    { class: "object" },
    html("nav", { "aria-label": "Breadcrumbs" }, html("a", { href: address("shares") }, "Shares")),
    html("div", { class: "toolbar" }, html("h1", {}, icon("share"), html("bdi", {}, label))),
    comment && html("p", { class: "comment" }, comment),
    html("p", { class: "muted" }, "Share owned by ", html("bdi", {}, owner), ", as whom it reads"),
  );
}

/** @param {string} share */
function contents(share) {
  return listing({
    label: "Contents",
    sql: `SHOW ALL IN SHARE ${quoteName(share)}`,
    headings: ["Shared as", "Object", "Partitions", "History", "Comment"],
    draw: ({ name, type = "", shared_object = "", partitions, history, comment }) => {
      const kind = /** @type {api.Kind} */ (inWords(type).toLowerCase());
      return row(
        html("b", {}, name),
        objectLink({ kind, name: shared_object }, shared_object),
        partitions ? html("code", {}, highlight(partitions)) : "All",
        history === "true" ? badge("caution", "Shared") : "Not shared",
        comment,
      );
    },
    empty: () => suggestion("Nothing yet. To add a table:", `ALTER SHARE ${fullName([share])} ADD TABLE name`),
  });
}

/** @param {string} share */
function recipients(share) {
  return listing({
    label: "Recipients",
    sql: `SHOW GRANTS ON SHARE ${quoteName(share)}`,
    headings: ["Recipient", "Privilege"],
    draw: ({ recipient, privilege }) => row(html("b", {}, recipient), badge("good", privilege)),
    empty: () => suggestion("None yet. To add one:", `GRANT SELECT ON SHARE ${fullName([share])} TO RECIPIENT name`),
  });
}

/**
 * A client asks for a table's version or metadata before its rows, so those requests count when they are refused.
 * A request is recorded as `-- share.schema.table`, with the name that the share had then.
 * @param {number} id
 * @param {string} from
 */
function readsSql(id, from) {
  return `SELECT principal, shared_table, count_if(is_read) AS reads,
  max(CASE WHEN is_read THEN event_time END) AS last_read, count_if(is_denial) AS denials
FROM (
  SELECT event_time, user_identity['email'] AS principal,
    substr(request_params['statement'], instr(request_params['statement'], '.') + 1) AS shared_table,
    response['status_code'] = 200 AND action_name IN ('querySharedTable', 'querySharedChanges') AS is_read,
    response['status_code'] IN (401, 403, 404) AS is_denial
  FROM system.access.audit
  WHERE event_time >= TIMESTAMP ${literal(`${from} 00:00:00`)} AND service_name = 'sharing'
    AND array_contains(object_ids, ${Number(id)})
    AND action_name IN ('querySharedTable', 'querySharedChanges', 'getSharedVersion', 'getSharedMetadata')
)
WHERE is_read OR is_denial
GROUP BY principal, shared_table ORDER BY last_read DESC NULLS LAST, principal, shared_table`;
}

/** @param {number} id */
function reads(id) {
  const from = addDays(today(), 1 - READ_DAYS);
  /** @type {(tag: "th" | "td", content: Node | string) => HTMLElement} */
  const number = (tag, content) => html(tag, { class: "number" }, content);
  const table = listing({
    label: "Reads",
    sql: readsSql(id, from),
    headings: ["Recipient", "Table", number("th", "Requests"), "Last read (UTC)", number("th", "Denials")],
    draw: ({ principal = "", shared_table, reads = "", last_read, denials = "" }) => {
      const recipient = html("b", {}, principal.slice(RECIPIENT.length));
      const events = html("a", { href: address("audit", { from, principal }) }, recipient);
      return html(
        "tr",
        {},
        html("td", {}, events),
        html("td", {}, shared_table),
        number("td", reads),
        html("td", {}, last_read ? time(last_read) : html("span", { class: "muted" }, "None")),
        number("td", denials === "0" ? denials : badge("bad", denials)),
      );
    },
    empty: () => note("Nobody has asked for a table."),
  });
  return html(
    "div",
    {},
    note(
      `The last ${READ_DAYS} days, under any name that the share has had. A recipient leads to its events in the audit.`,
    ),
    table,
  );
}

// Access requests: asking, and the page on which they are answered.

import * as api from "./api.js";
import { changeButton } from "./change.js";
import { html } from "./dom.js";
import { longGrid, row } from "./grid.js";
import { choiceField, commentField, daysField, MOST_ROWS } from "./inputs.js";
import { badge, capitalized, count, inWords, note, objectLink, section, time } from "./labels.js";
import { privilegesOn } from "./privileges.js";
import { ancestorsOf, target } from "./sql.js";
import { deferred } from "./states.js";
import { watch } from "./watch.js";

/** @typedef {import("./listing.js").Fields} Fields */

const HEADINGS = ["No.", "From", "Asks for", "Reason", "Asked (UTC)"];

/** @param {api.Securable} object */
export function requestButton(object) {
  const isDenied = object.access?.allowed === false;
  return changeButton("Request access", () => requesting(object), { class: isDenied && "primary" });
}

/** @type {(object: api.Securable) => import("./change.js").Change} */
function requesting(object) {
  const wishes = [
    ...privilegesOn(object.kind).map((privilege) => ({ privilege, on: object })),
    ...ancestorsOf(object.parts).map((on) => ({ privilege: `USE ${on.kind.toUpperCase()}`, on })),
  ];
  const lacking = wishes.findIndex(({ privilege }) => object.access?.reasons[0]?.startsWith(`lacks ${privilege} on `));
  const wish = choiceField(
    "Privilege",
    wishes.map(({ privilege, on }) => [`${privilege} on ${on.name}`, `${privilege} ON ${target(on)}`]),
    Math.max(0, lacking),
  );
  const [days, reason] = [daysField("Days (empty for no end)", "FOR", 7), commentField("Reason", true)];
  return {
    title: `Request access to ${object.label}`,
    hint: "Nothing is granted until a manager approves. USE CATALOG and USE SCHEMA are needed too, and each takes its own request.",
    fields: [wish.element, days.element, reason.element],
    sql: () => `REQUEST ${wish.value()}${days.sql()}${reason.sql()}`,
  };
}

/** @param {number} seconds */
function period(seconds) {
  if (seconds % 86_400 === 0) return count(seconds / 86_400, "day");
  return seconds % 3600 === 0 ? count(seconds / 3600, "hour") : count(seconds, "second");
}

/** @param {Fields} request */
function cellsOf({ request_id, principal, privileges, object_type = "", object = "", seconds, comment, requested_at }) {
  const kind = /** @type {api.Kind} */ (inWords(object_type).toLowerCase());
  const hasPage = /^(catalog|schema|table|view|materialized view|function)$/.test(kind);
  const wish = html(
    "div",
    { class: "badges" },
    badge("neutral", privileges),
    hasPage ? objectLink({ kind, name: object }, object) : html("bdi", {}, `${kind} ${object}`),
    html("span", { class: "muted" }, seconds ? `for ${period(Number(seconds))}` : "without an end"),
  );
  return [request_id, html("b", {}, principal), wish, comment, time(requested_at ?? "")];
}

/**
 * @param {string} label
 * @param {"APPROVE" | "REJECT"} verb
 * @param {Fields} request
 */
function answerButton(label, verb, { request_id, principal, privileges, object, seconds }) {
  const change = () => ({
    title: `${label} request ${request_id}`,
    hint: `${principal} asks for ${privileges} on ${object}, ${seconds ? `for ${period(Number(seconds))}` : "without an end"}.`,
    sql: () => `${verb} ACCESS REQUEST ${Number(request_id)}`,
  });
  return changeButton(label, change, { class: "small", "aria-label": `${label} request ${request_id}` });
}

/** @param {api.Me} me */
export function requestsPage(me) {
  /** @param {Fields} request */
  const openRow = (request) => {
    const answers =
      request.principal === me.principal
        ? [answerButton("Withdraw", "REJECT", request)]
        : [answerButton("Approve", "APPROVE", request), answerButton("Reject", "REJECT", request)];
    return row(...cellsOf(request), html("div", { class: "buttons" }, answers));
  };
  /** @param {Fields} request */
  const answeredRow = (request) => {
    const { status = "", principal, answered_by, answered_at = "" } = request;
    const answer = answered_by === principal ? "withdrawn" : status.toLowerCase();
    const verdict = badge(status === "APPROVED" ? "good" : "bad", capitalized(answer));
    return row(...cellsOf(request), html("div", { class: "badges" }, verdict, `by ${answered_by}`, time(answered_at)));
  };
  const lists = deferred(async () => {
    const result = await watch(() => api.query("SHOW ACCESS REQUESTS", MOST_ROWS));
    const all = api.records(result);
    const open = longGrid({
      label: "Open requests",
      headings: [...HEADINGS, ""],
      entries: all.filter(({ status }) => status === "OPEN"),
      draw: openRow,
      empty: () => note("None is waiting. To ask for access, open the object's page."),
    });
    const answered = longGrid({
      label: "Answered requests",
      headings: [...HEADINGS, "Answer"],
      entries: all.filter(({ status }) => status !== "OPEN").reverse(),
      draw: answeredRow,
      empty: () => note("None yet."),
    });
    const cut = result.truncated && note(`These are the oldest ${count(all.length, "request")}.`);
    return html("div", {}, cut, section("Open", open), section("Answered", answered));
  });
  const explanation = note("Your own requests, and those for objects that you manage.");
  return html("div", { class: "page" }, html("h1", {}, "Access requests"), explanation, lists);
}

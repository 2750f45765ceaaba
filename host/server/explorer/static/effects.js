// Who gains or loses by a statement, as the server's preview has it.

import { html } from "./dom.js";
import { grid, row } from "./grid.js";
import { badge, keyword, note } from "./labels.js";

/** A longer list is folded. */
const SHOWN = 5;

/** @param {string[]} all */
function names(all) {
  /** @param {string[]} some */
  const lines = (some) => some.map((name) => html("div", {}, html("bdi", {}, name)));
  const rest = all.slice(SHOWN);
  const summary = html("summary", {}, `and ${rest.length.toLocaleString("en")} more`);
  return html("div", {}, lines(all.slice(0, SHOWN)), rest.length > 0 && html("details", {}, summary, lines(rest)));
}

/**
 * @param {{principals: string[], objects: string[], workspace: string | null, from?: string}} entry
 * @param {import("./dom.js").Child[]} what
 */
function effect({ principals, objects, workspace, from }, ...what) {
  const where = workspace && html("small", { class: "muted" }, "in the workspace ", html("bdi", {}, workspace));
  const when = from && html("small", { class: "muted" }, `from ${from}`);
  return row(names(principals), html("div", { class: "badges" }, what, when), [names(objects), where]);
}

/** @param {{before: string | null, after: string | null}} change */
function transition({ before, after }) {
  return html("code", { class: "muted" }, `${before ?? "none"} → ${after ?? "none"}`);
}

/** @param {import("./api.js").Restriction} restriction */
function restrictionRow(restriction) {
  const { kind, column } = restriction;
  const title = { filter: "Row filter", mask: `Mask on ${column}`, error: "Closed by a policy" }[kind];
  return effect(restriction, badge(kind === "error" ? "bad" : "caution", title), transition(restriction));
}

/** @param {import("./api.js").Preview["sharing"][number]} change */
function sharingRow(change) {
  const { recipient, shared_as, before, after } = change;
  const title =
    before === null ? badge("good", "Gains") : after === null ? badge("bad", "Loses") : badge("caution", "Changes");
  const entry = { principals: [`recipient ${recipient}`], objects: [shared_as], workspace: null };
  return effect(entry, title, transition(change));
}

/** @param {import("./api.js").Preview} preview */
export function effects({ gains, losses, restrictions, sharing }) {
  const rows = [
    ...gains.map((gain) => effect(gain, badge("good", "Gains"), gain.privileges.map(keyword).join(", "))),
    ...losses.map((loss) => effect(loss, badge("bad", "Loses"), loss.privileges.map(keyword).join(", "))),
    ...restrictions.map(restrictionRow),
    ...sharing.map(sharingRow),
  ];
  if (rows.length === 0) return note("Nobody gains or loses access to an object that you manage.");
  return html(
    "div",
    {},
    grid("Effects", ["Who", "What", "On"], rows),
    note("Only objects that you manage are listed."),
  );
}

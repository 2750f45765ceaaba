// What the metastore, a catalog or a schema holds.

import * as api from "./api.js";
import { html } from "./dom.js";
import { createButton } from "./edits.js";
import { pagedGrid, row } from "./grid.js";
import { sqlBlock } from "./highlight.js";
import { capitalized, objectLink, toolbar } from "./labels.js";
import { emptyState } from "./states.js";
import { watch } from "./watch.js";

/**
 * @param {string | null} parent
 * @param {() => HTMLElement} empty
 */
function listing(parent, empty) {
  return pagedGrid({
    label: "Contents",
    headings: ["Name", "Kind", "Comment"],
    load: (after) => watch(() => api.children(parent, after)),
    draw: (item) => row(objectLink(item, item.label), capitalized(item.kind), item.comment),
    empty,
  });
}

/** @param {api.Me} me */
export function homePage(me) {
  const empty = () =>
    emptyState(
      "catalog",
      "No catalogs to show",
      me.is_metastore_admin ? "Create the first." : "You may not see any yet. A catalog's owner can grant you BROWSE.",
    );
  return html(
    "div",
    { class: "page" },
    html("div", { class: "toolbar" }, html("h1", {}, "Catalogs"), createButton(null)),
    html("p", { class: "note" }, "The catalogs that you may see. Press ", html("kbd", {}, "/"), " to search in them."),
    listing(null, empty),
  );
}

/** @param {api.Securable} object */
export function contentsPanel({ kind, name, may_manage }) {
  const example = kind === "schema" && sqlBlock(`CREATE TABLE ${name}.name (id BIGINT)`);
  const list = listing(name, () =>
    may_manage
      ? emptyState(kind, `This ${kind} is empty`, example && "Add to it in the SQL editor:", example)
      : emptyState(kind, "Nothing to show", `This ${kind} is empty, or you may not see what it holds.`),
  );
  return html("div", {}, kind === "catalog" && toolbar("The schemas that you may see.", createButton(name)), list);
}

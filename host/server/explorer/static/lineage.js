// The lineage tab: which nodes are open, which column is followed, and the zoom.

import * as api from "./api.js";
import { button, html } from "./dom.js";
import { note, section } from "./labels.js";
import { drawGraph } from "./lineage-graph.js";
import { impactOf } from "./lineage-impact.js";
import { columnKey, columnsByNode, gistOf, madeFrom, trace } from "./lineage-trace.js";
import { deferred, emptyState } from "./states.js";
import { watch } from "./watch.js";

/** A graph that would be smaller than this when fitted scrolls instead. */
const SMALLEST_FIT = 0.7;
const DOUBT =
  "Any object with an amber frame may be affected, even in columns that are not marked. Lineage does not record which columns a filter or a join reads.";

/** @param {api.Securable} object */
export function lineagePanel({ kind, name, columns }) {
  return deferred(async () => {
    const lineage = await watch(() => api.lineage(name), gistOf);
    if (lineage.edges.length > 0 || lineage.nodes[0]?.updates.length) return explorable(lineage, columns);
    return emptyState(kind, "No lineage yet", `Nothing has been made from this ${kind}, nor it from anything.`);
  });
}

/**
 * @param {api.Lineage} lineage
 * @param {api.Column[]} columns
 */
function explorable(lineage, columns) {
  const impact = html("section");
  const canvas = html("div", { class: "card canvas" });
  let zoom = 1;
  /** @type {import("./lineage-graph.js").View} */
  const view = {
    columns: columnsByNode(lineage, columns),
    open: new Set(),
    chosen: null,
    traced: new Set(),
    exposed: new Set(),
    toggle(id) {
      if (!view.open.delete(id)) view.open.add(id);
      draw();
    },
    choose(id, column) {
      const key = columnKey(id, column);
      view.chosen = key === view.chosen ? null : key;
      view.traced = view.chosen ? trace(key, lineage) : new Set();
      const node = view.chosen && lineage.nodes.find((node) => node.id === id);
      view.exposed = node ? madeFrom(id, lineage) : new Set();
      impact.replaceChildren();
      if (node) {
        const list = deferred(() => impactOf({ graph: lineage, node }, column));
        impact.append(section(`What ${column} affects`, view.exposed.size > 0 && note(DOUBT), list));
      }
      draw();
    },
  };
  let graph = drawGraph(lineage, view);

  function resize() {
    const fit = Math.min(1, Math.max(SMALLEST_FIT, (canvas.offsetWidth - 20) / graph.width));
    graph.element.setAttribute("width", String(graph.width * fit * zoom));
    graph.element.setAttribute("height", String(graph.height * fit * zoom));
  }

  function draw() {
    const focused = canvas.querySelector(":focus")?.getAttribute("data-key");
    const { scrollLeft, scrollTop } = canvas;
    graph = drawGraph(lineage, view);
    resize();
    canvas.replaceChildren(graph.element);
    canvas.scrollTo(scrollLeft, scrollTop);
    for (const control of graph.element.querySelectorAll("g"))
      if (focused && control.dataset.key === focused) control.focus();
    toggleAll.textContent = view.open.size ? "Hide columns" : "Show columns";
  }

  const toggleAll = button({}, () => {
    view.open = new Set(view.open.size ? [] : lineage.nodes.map(({ id }) => id));
    draw();
  });
  /** @param {number} factor */
  const zoomBy = (factor) => () => {
    zoom = Math.min(3, Math.max(0.3, zoom * factor));
    resize();
  };
  draw();
  // Resizing the graph can resize the canvas, which an observer may not do in its own turn.
  new ResizeObserver(() => requestAnimationFrame(resize)).observe(canvas);
  requestAnimationFrame(() => {
    resize();
    canvas.querySelector(".current")?.scrollIntoView({ block: "nearest", inline: "center" });
  });
  return html(
    "div",
    {},
    html(
      "div",
      { class: "toolbar" },
      html("span", { class: "muted" }, "Data flows from left to right. Pick a column to follow it."),
      toggleAll,
      button({ "aria-label": "Zoom out" }, zoomBy(0.8), "−"),
      button({ "aria-label": "Zoom in" }, zoomBy(1.25), "+"),
    ),
    canvas,
    lineage.truncated &&
      html("p", { class: "note" }, `These are the nearest ${lineage.nodes.length} objects. There are more.`),
    lineage.nodes.some(({ more }) => more) &&
      note("The graph stops after three steps, at the objects marked with dots. Open one to go on from there."),
    lineage.edges.some(({ by_name }) => by_name) &&
      note("A dashed line left from an earlier table of the same name, before a rename or a replacement."),
    impact,
  );
}

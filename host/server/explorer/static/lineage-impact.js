// All that a column affects, as a list. It asks for the lineage of further tables where the graph ends.

import * as api from "./api.js";
import { html } from "./dom.js";
import { grid, row } from "./grid.js";
import { badge, note, objectLink } from "./labels.js";
import { isOpaque } from "./lineage-trace.js";

/**
 * @typedef {object} Place An object, as one answer of the server has it.
 * @property {api.Lineage} graph
 * @property {api.LineageNode} node
 * @typedef {Place & {columns: Map<string, string>, targets: {target: Reached, links: api.ColumnLink[]}[]}} Reached
 */

const MOST_REQUESTS = 50;

/** @param {Place} place */
function successors({ graph, node }) {
  return graph.edges.flatMap((edge) => {
    const target = edge.from === node.id && graph.nodes.find(({ id }) => id === edge.to);
    return target ? [{ node: target, links: edge.columns }] : [];
  });
}

/**
 * An answer has all the edges out of a node only if the server walked downstream from it.
 * @param {Place} place
 */
const isWhole = ({ graph, node }) => !graph.truncated && (node.level === 0 || (node.level > 0 && !node.more));

/** @param {api.LineageNode} node */
const canBeAsked = (node) => !isOpaque(node) && node.kind !== "path";

/**
 * Whether the answer ends at the node, or after it at one that only this node's own lineage can lead past.
 * @param {Place} place
 */
function endsEarly({ graph, node }) {
  const nodes = new Set([node]);
  for (const near of nodes) {
    if (!isWhole({ graph, node: near })) return true;
    for (const next of successors({ graph, node: near })) if (!canBeAsked(next.node)) nodes.add(next.node);
  }
  return false;
}

/**
 * Every object downstream of a node. One that is hidden or dropped is known only within its answer.
 * @param {Place} start
 */
async function downstream(start) {
  /** @type {Map<string | api.LineageNode | null, Reached>} */
  const reached = new Map();
  /** @param {Place} place */
  const add = (place) => {
    const key = isOpaque(place.node) ? place.node : place.node.name;
    const entry = reached.get(key) ?? { ...place, columns: new Map(), targets: [] };
    reached.set(key, entry);
    return entry;
  };
  add(start);
  let [requests, isComplete] = [0, true];
  for (const entry of reached.values()) {
    const { node } = entry;
    if (node.level !== 0 && canBeAsked(node) && endsEarly(entry) && requests++ < MOST_REQUESTS) {
      const graph = await api.lineage(node.name ?? "").catch(() => null);
      const centre = graph?.nodes.find(({ level }) => level === 0);
      if (graph && centre) Object.assign(entry, { graph, node: centre });
    }
    isComplete &&= isWhole(entry);
    entry.targets = successors(entry).map(({ node, links }) => ({ target: add({ graph: entry.graph, node }), links }));
    entry.targets.push({ target: entry, links: entry.node.updates });
  }
  return { reached: [...reached.values()], isComplete };
}

/** @param {Reached} entry */
function impactRow({ node: { kind, name }, columns }) {
  if (name === null || kind === "hidden" || kind === "dropped") return [];
  const fed = [...columns.values()].join(", ") || badge("caution", "None is recorded, but it may be affected");
  return row(kind === "path" ? name : objectLink({ kind, name }, name), fed);
}

/**
 * @param {Place} start
 * @param {string} column
 */
export async function impactOf(start, column) {
  const { reached, isComplete } = await downstream(start);
  const pending = reached.slice(0, 1).map((source) => ({ source, column: column.toLowerCase() }));
  for (const { source, column } of pending) {
    for (const { target, links } of source.targets) {
      for (const { from, to } of links) {
        if (from.toLowerCase() !== column || target.columns.has(to.toLowerCase())) continue;
        target.columns.set(to.toLowerCase(), to);
        pending.push({ source: target, column: to.toLowerCase() });
      }
    }
  }
  const affected = reached.filter(({ columns }, index) => index > 0 || columns.size > 0);
  const rows = affected.flatMap(impactRow);
  return html(
    "div",
    {},
    affected.length === 0 && note("Nothing is recorded as made from this column."),
    rows.length > 0 && grid("Affected", ["Object", "Columns that it feeds"], rows),
    affected.some(({ node }) => node.kind === "hidden") &&
      note("Objects that are hidden from you may be affected too."),
    !isComplete && note("The lineage could not be followed to its end, so there may be more."),
  );
}

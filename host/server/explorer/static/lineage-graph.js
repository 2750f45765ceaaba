// Draws lineage as SVG.

import { onKeys, svg } from "./dom.js";
import { icon } from "./icons.js";
import { layOut, NODE_WIDTH } from "./lineage-layout.js";
import { columnKey, isOpaque } from "./lineage-trace.js";
import { objectAddress } from "./routes.js";
import { nameParts } from "./sql.js";

/**
 * @typedef {import("./api.js").LineageNode} LineageNode
 * @typedef {import("./lineage-layout.js").Box} Box
 * @typedef {object} View
 * @property {Map<number, string[]>} columns Each node's columns that have lineage.
 * @property {Set<number>} open The nodes that show them.
 * @property {string | null} chosen The key of the column that is being followed.
 * @property {Set<string>} traced The keys of that column, of those it is made from, and of those made from it.
 * @property {Set<number>} exposed The nodes downstream of that column's, which it may affect in unrecorded ways.
 * @property {(id: number) => void} toggle
 * @property {(id: number, column: string) => void} choose
 */

const HEADER = 52;
const ROW = 24;
const ruler = new OffscreenCanvas(1, 1).getContext("2d");

/**
 * @param {import("./api.js").Lineage} lineage
 * @param {View} view
 */
export function drawGraph({ nodes, edges }, view) {
  /** @param {number} id */
  const shown = (id) => (view.open.has(id) && view.columns.get(id)) || [];
  const ordered = nodes.toSorted((one, other) => one.level - other.level);
  const heights = new Map(ordered.map(({ id }) => [id, HEADER + (shown(id).length && shown(id).length * ROW + 8)]));
  const { boxes, routes, width, height } = layOut(heights, edges);

  /** @type {(box: Box, id: number, column: string) => number} */
  const anchor = (box, id, column) => {
    const index = shown(id).findIndex((name) => name.toLowerCase() === column.toLowerCase());
    return box.y + (index < 0 ? HEADER / 2 : HEADER + 4 + ROW * (index + 0.5));
  };
  /** By shape, so that the columns of closed nodes share a path. @type {Map<string, {traced: boolean, role: string}>} */
  const paths = new Map();
  /** @type {(shape: string, role: string, ...ends: string[]) => void} */
  const addPath = (shape, role, ...ends) => {
    paths.set(shape, { role, traced: paths.get(shape)?.traced || ends.every((key) => view.traced.has(key)) });
  };
  for (const { edge, from, to, lanes } of routes) {
    for (const link of edge.columns.length ? edge.columns : [{ from: "", to: "" }]) {
      const shape = route(from, anchor(from, edge.from, link.from), lanes, to, anchor(to, edge.to, link.to));
      addPath(shape, edge.by_name ? "by-name" : "", columnKey(edge.from, link.from), columnKey(edge.to, link.to));
    }
  }
  for (const { id, updates } of nodes) {
    const box = boxes.get(id);
    if (!box || shown(id).length === 0) continue;
    for (const { from, to } of updates) {
      const [x, start, end] = [box.x + NODE_WIDTH, anchor(box, id, from), anchor(box, id, to)];
      const shape = `M${x} ${start}C${x + 22} ${start} ${x + 22} ${end} ${x} ${end}m5 -3.5-4 3.5 4 3.5`;
      addPath(shape, "update", columnKey(id, from), columnKey(id, to));
    }
  }
  const lines = [...paths]
    .sort(([, one], [, other]) => Number(one.traced) - Number(other.traced))
    .map(([d, { traced, role }]) => svg("path", { d, class: `edge ${role} ${traced ? "traced" : ""}` }));

  const cards = ordered
    .flatMap((node) => {
      const box = boxes.get(node.id);
      return box ? [{ node, box }] : [];
    })
    .sort((one, other) => one.box.x - other.box.x || one.box.y - other.box.y)
    .map(({ node, box }) => drawNode(node, box, view));
  const attributes = { class: "graph", role: "group", "aria-label": "Lineage", viewBox: `0 0 ${width} ${height}` };
  return { element: svg("svg", attributes, lines, cards), width, height };
}

/**
 * A line with an arrowhead. One that goes back passes over the nodes on its way.
 * @param {Box} from
 * @param {number} fromY
 * @param {Box[]} lanes
 * @param {Box} to
 * @param {number} toY
 */
function route(from, fromY, lanes, to, toY) {
  let [x, y] = [from.x + NODE_WIDTH, fromY];
  const steps = [`M${x} ${y}`];
  if (from.layer >= to.layer) {
    const above = from === to ? to.y - 10 : 10;
    steps.push(`C${x + 20} ${y} ${x + 20} ${above} ${x} ${above}H${to.x}`);
    steps.push(`C${to.x - 20} ${above} ${to.x - 20} ${toY} ${to.x} ${toY}`);
  } else {
    for (const stop of [...lanes, { x: to.x - 5, y: toY, isEnd: true }]) {
      const [middle, end] = [(x + stop.x) / 2, "isEnd" in stop ? to.x : stop.x + NODE_WIDTH];
      steps.push(`C${middle} ${y} ${middle} ${stop.y} ${stop.x} ${stop.y}H${end}`);
      [x, y] = [end, stop.y];
    }
  }
  return `${steps.join("")}m-5 -3.5 4 3.5-4 3.5`;
}

/**
 * Text that ends in an ellipsis where it would pass `room` pixels.
 * @param {string} text
 * @param {{x: number, y: number, room: number, size: number, weight?: number, class?: string}} place
 */
function label(text, { room, size, weight = 400, ...attributes }) {
  const letters = [...text].slice(0, 80);
  let fitted = letters.join("");
  if (ruler) {
    ruler.font = `${weight} ${size}px ${getComputedStyle(document.body).fontFamily}`;
    while (letters.length > 1 && ruler.measureText(fitted).width > room) {
      letters.pop();
      fitted = `${letters.join("")}…`;
    }
  }
  return svg("text", { ...attributes, "font-size": size, "font-weight": weight }, fitted);
}

/** @param {LineageNode} node */
function titlesOf({ kind, name }) {
  if (kind === "dropped") return ["Dropped", name ?? "It no longer exists"];
  if (name === null) return ["Hidden", "You may not see it"];
  if (kind !== "path") {
    const parts = nameParts(name);
    return [parts.at(-1) ?? name, parts.slice(0, -1).join(".")];
  }
  return [name.split("/").findLast(Boolean) ?? name, name];
}

/**
 * @param {import("./dom.js").Attributes} attributes
 * @param {() => void} action
 * @param {Element[]} children
 */
function control(attributes, action, ...children) {
  const element = svg("g", { role: "button", tabindex: 0, ...attributes }, children);
  element.addEventListener("click", action);
  onKeys(element, { Enter: action, " ": action });
  return element;
}

/**
 * @param {LineageNode} node
 * @param {Box} box
 * @param {View} view
 */
function drawNode(node, box, view) {
  const { id, kind, name, level } = node;
  const columns = view.columns.get(id) ?? [];
  const isOpen = view.open.has(id) && columns.length > 0;
  const [title = "", subtitle = ""] = titlesOf(node);
  const room = NODE_WIDTH - (columns.length ? 62 : 44);
  const caption = [
    svg("title", {}, isOpaque(node) ? `${title}: ${subtitle}` : name),
    svg("rect", { class: "caption", width: NODE_WIDTH, height: HEADER, rx: 8 }),
    svg("g", { transform: "translate(11 18)" }, icon(kind)),
    label(title, { x: 35, y: 23, room, size: 13, weight: 600 }),
    label(subtitle, { x: 35, y: 39, room, size: 11, class: "subtitle" }),
  ];
  const href =
    name !== null && !isOpaque(node) && kind !== "path" && level !== 0 && objectAddress({ kind, name }, "lineage");
  const opener = control(
    { class: "opener", "aria-label": `Columns of ${name}`, "aria-expanded": String(isOpen), "data-key": id },
    () => view.toggle(id),
    svg("rect", { x: NODE_WIDTH - 28, y: 14, width: 24, height: 24, rx: 5 }),
    svg("g", { transform: `translate(${NODE_WIDTH - 24} 18) rotate(${isOpen ? -90 : 90} 8 8)` }, icon("chevron")),
  );
  const rows = (isOpen ? columns : []).map((column, index) => {
    const [key, y] = [columnKey(id, column), HEADER + 4 + index * ROW];
    const state = {
      class: view.traced.has(key) ? "column traced" : "column",
      "aria-pressed": String(key === view.chosen),
    };
    return control(
      { ...state, "aria-label": `${column} of ${name}`, "data-key": key },
      () => view.choose(id, column),
      svg("title", {}, column),
      svg("rect", { x: 4, y, width: NODE_WIDTH - 8, height: ROW, rx: 4 }),
      label(column, { x: 12, y: y + 16, room: NODE_WIDTH - 24, size: 12 }),
    );
  });
  const role = isOpaque(node) ? "unnamed" : level === 0 ? "current" : "";
  return svg(
    "g",
    { class: `node ${role} ${view.exposed.has(id) ? "exposed" : ""}`, transform: `translate(${box.x} ${box.y})` },
    svg("rect", { class: "frame", width: NODE_WIDTH, height: box.height, rx: 8 }),
    href ? svg("a", { href }, caption) : svg("g", {}, caption),
    node.more && svg("path", { class: "onward", d: `M${level < 0 ? -20 : NODE_WIDTH + 6} 10h15` }),
    columns.length > 0 && opener,
    isOpen && svg("line", { x2: NODE_WIDTH, y1: HEADER, y2: HEADER }),
    rows,
  );
}

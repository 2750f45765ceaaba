// Follows a column through one lineage graph.

/**
 * @typedef {import("./api.js").Lineage} Lineage
 * @typedef {import("./api.js").LineageNode} LineageNode
 */

/**
 * Whether its columns have stand-in names, which can be followed but are never shown.
 * @param {LineageNode} node
 */
export const isOpaque = ({ kind }) => kind === "hidden" || kind === "dropped";

/**
 * @param {number} id
 * @param {string} column
 */
export const columnKey = (id, column) => `${id} ${column.toLowerCase()}`;

/**
 * Each step from one column to another, between two nodes or by an update within one.
 * @param {Lineage} lineage
 */
function steps({ nodes, edges }) {
  const updates = nodes.map(({ id, updates }) => ({ from: id, to: id, columns: updates }));
  return [...edges, ...updates].flatMap((edge) =>
    edge.columns.map(({ from, to }) => ({ from: { id: edge.from, column: from }, to: { id: edge.to, column: to } })),
  );
}

/**
 * The keys of a column, of all that it is made from, and of all that is made from it.
 * @param {string} start
 * @param {Lineage} lineage
 */
export function trace(start, lineage) {
  const links = steps(lineage).map(({ from, to }) => ({
    from: columnKey(from.id, from.column),
    to: columnKey(to.id, to.column),
  }));
  /** @type {(near: "from" | "to", far: "from" | "to") => Set<string>} */
  const follow = (near, far) => {
    const reached = new Set([start]);
    for (const key of reached) for (const link of links) if (link[near] === key) reached.add(link[far]);
    return reached;
  };
  return new Set([...follow("from", "to"), ...follow("to", "from")]);
}

/**
 * The nodes that are made from one, however indirectly.
 * @param {number} start
 * @param {Lineage} lineage
 */
export function madeFrom(start, { edges }) {
  const reached = new Set([start]);
  for (const id of reached) for (const { from, to } of edges) if (from === id) reached.add(to);
  reached.delete(start);
  return reached;
}

/**
 * The columns that each node can show.
 * @param {Lineage} lineage
 * @param {{name: string}[]} own The centre's. One that feeds nothing can still filter rows, so it can be picked too.
 */
export function columnsByNode(lineage, own) {
  const all = steps(lineage);
  const ends = [...all.map(({ to }) => to), ...all.map(({ from }) => from)];
  return new Map(
    lineage.nodes.map((node) => {
      const linked = isOpaque(node) ? [] : ends.filter(({ id }) => id === node.id).map(({ column }) => column);
      const names = [...linked, ...(node.level === 0 ? own.map(({ name }) => name) : [])];
      return [node.id, [...new Map(names.map((name) => [name.toLowerCase(), name])).values()]];
    }),
  );
}

/**
 * A graph without its stand-ins and its order of columns, which differ from one answer to the next.
 * @param {Lineage} lineage
 */
export function gistOf(lineage) {
  const opaque = new Set(lineage.nodes.filter(isOpaque).map(({ id }) => id));
  /** @param {{id: number, column: string}} end */
  const key = ({ id, column }) => columnKey(id, opaque.has(id) ? "" : column);
  return [
    lineage.nodes.map(({ kind, name, more }) => [kind, name, more]),
    lineage.edges.map(({ from, to, by_name }) => [from, to, by_name]),
    steps(lineage)
      .map(({ from, to }) => `${key(from)} ${key(to)}`)
      .sort(),
  ];
}

import { svg } from "./dom.js";

/** Outlines on a grid of 16 by 16. */
const OUTLINES = {
  catalog: "M2.5 4c0-2.7 11-2.7 11 0s-11 2.7-11 0v8c0 2.7 11 2.7 11 0V4M2.5 8c0 2.7 11 2.7 11 0",
  schema: "M2 3h4l1.5 2H14v8H2z",
  table: "M2 3h12v10H2zM2 6.5h12M6.5 6.5V13",
  view: "M1.5 8c3-6 10-6 13 0-3 6-10 6-13 0zM6.2 8a1.8 1.8 0 1 0 3.6 0 1.8 1.8 0 0 0-3.6 0",
  "materialized view": "M2 5.5 8 2.5l6 3-6 3zM2 8.2l6 3 6-3M2 11l6 3 6-3",
  function: "M12 2.5C7 1.5 9 14.5 4 13.5M5 6.5h6",
  path: "M3.5 2h6l3 3v9h-9zM9 2v3.5h3.5",
  hidden: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  search: "M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 0 0-9 0M10.5 10.5 14 14",
  chevron: "m6 4 4 4-4 4",
  code: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  audit: "M8 1.5 2.5 3.5V8c0 3 2.2 5.4 5.5 6.5 3.3-1.1 5.5-3.5 5.5-6.5V3.5zM5.7 8l1.7 1.7 3-3.2",
  share: "M8 10V2M4.8 5 8 1.8 11.2 5M2.5 8.5v5h11v-5",
  people:
    "M3.5 5a2.5 2.5 0 1 0 5 0 2.5 2.5 0 0 0-5 0M1.5 13.5c0-5 9-5 9 0M10.5 2.7a2.5 2.5 0 0 1 0 4.6M12 10c1.5.5 2.5 1.7 2.5 3.5",
  request: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.8h3l1-1.8H14",
  dropped: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.7 9h6.6l.7-9",
  run: "M4.5 3v10L13 8z",
  download: "M8 2v8M4.8 7 8 10.2 11.2 7M2.5 13.5h11",
  refresh: "M13.2 9.5a5.4 5.4 0 1 1-.5-4.2M13.2 2v3.5H9.7",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5.2 5.2 0 0 0 7 7z",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  allowed: "m3 8.5 3.3 3.3L13 4.5",
  warning: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.01",
  filter: "M2 3h12L9.5 8.5V13l-3-1.5v-3z",
  mask: "M1.5 8c3-6 10-6 13 0-3 6-10 6-13 0zM3 13.5l10-11",
};

/** @typedef {keyof typeof OUTLINES} Icon */

/** @param {Icon} name */
export function icon(name) {
  const attributes = { class: "icon", "data-icon": name, viewBox: "0 0 16 16", width: 16, height: 16 };
  return svg("svg", { ...attributes, "aria-hidden": "true" }, svg("path", { d: OUTLINES[name] }));
}

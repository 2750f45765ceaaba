import { button, html, moveFocus, onKeys } from "./dom.js";

/** @typedef {{id: string, title: string, draw: () => HTMLElement}} Tab */

/**
 * A panel is drawn anew each time it is chosen. The arrows only move the focus, since some panels read rows.
 * @param {Tab[]} all
 * @param {string | null} first
 * @param {(id: string) => void} chosen
 */
export function tabs(all, first, chosen) {
  const panel = html("div", { role: "tabpanel", id: "panel" });

  /** @param {Tab} tab */
  const show = (tab) => {
    for (const [index, control] of controls.entries()) {
      control.ariaSelected = String(all[index] === tab);
      control.tabIndex = all[index] === tab ? 0 : -1;
    }
    panel.setAttribute("aria-labelledby", `tab-${tab.id}`);
    panel.replaceChildren(tab.draw());
  };
  const controls = all.map((tab) => {
    const choose = () => {
      chosen(tab.id);
      show(tab);
    };
    return button({ role: "tab", id: `tab-${tab.id}`, "aria-controls": "panel" }, choose, tab.title);
  });

  const list = html("div", { role: "tablist" }, controls);
  onKeys(list, {
    ArrowRight: () => moveFocus(controls, 1) || controls[0]?.focus(),
    ArrowLeft: () => moveFocus(controls, -1) || controls.at(-1)?.focus(),
    Home: () => controls[0]?.focus(),
    End: () => controls.at(-1)?.focus(),
  });
  const start = all.find(({ id }) => id === first) ?? all[0];
  if (start) show(start);
  return html("div", {}, list, panel);
}

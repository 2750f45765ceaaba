// The access decision for one principal of the viewer's choice.

import { decision } from "./access.js";
import * as api from "./api.js";
import { form, html } from "./dom.js";
import { nameField, namesFrom, principalNames } from "./inputs.js";
import { asOfNow, note } from "./labels.js";
import { deferred, noPermission } from "./states.js";

/**
 * @param {api.Me} me
 * @param {api.Securable} object
 */
export function viewAsPanel(me, { kind, name, may_manage }) {
  if (!may_manage) return noPermission(`Only those who manage this ${kind} can view it as someone else.`);
  const principal = nameField("Principal", principalNames(["USER", "SERVICE PRINCIPAL"]));
  const workspace = nameField("Workspace", namesFrom("SHOW WORKSPACES"), {
    required: false,
    placeholder: me.workspace,
  });
  const answer = html("div", { "aria-live": "polite" });
  const ask = () => {
    const [who, where] = [principal.text(), workspace.text() || null];
    answer.replaceChildren(
      deferred(async () => decision(await api.viewAs(name, who, where))),
      asOfNow(),
    );
  };
  return html(
    "div",
    {},
    note("See someone's decision, filters and masks. No rows are read, and the audit records it."),
    form({ class: "filters" }, ask, principal.element, workspace.element, html("button", { class: "primary" }, "View")),
    answer,
  );
}

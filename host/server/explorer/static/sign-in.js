import { ApiError, provider } from "./api.js";
import { button, form, html } from "./dom.js";
import { field } from "./labels.js";
import { leaveForProvider } from "./oidc.js";
import { lastWorkspace } from "./session.js";
import { messageOf } from "./states.js";

/**
 * @param {object} options
 * @param {(sender: import("./session.js").Credentials) => Promise<void>} options.signIn
 * @param {unknown} options.refusal Why the last attempt failed, if there was one.
 * @param {boolean} options.expired
 */
export function signInScreen({ signIn, refusal, expired }) {
  const token = html("input", { type: "password", required: true, autocomplete: "off", placeholder: "lwt_…" });
  const workspace = html("input", { placeholder: "default", autocapitalize: "off", spellcheck: "false" });
  workspace.value = lastWorkspace();
  const submit = html("button", { class: "primary" }, "Sign in");
  const problem = html("p", { class: "callout bad", role: "alert", hidden: true });

  /** @param {unknown} error */
  const explain = (error) => {
    const reasons = new Map([
      [0, `The server cannot be reached. ${messageOf(error)}`],
      [401, "The server does not accept this token. It may be mistyped, expired or revoked."],
    ]);
    problem.textContent = (error instanceof ApiError && reasons.get(error.status)) || messageOf(error);
    problem.hidden = false;
  };
  const attempt = async () => {
    submit.disabled = true;
    problem.hidden = true;
    await signIn({ token: token.value.trim(), workspace: workspace.value.trim() }).catch(explain);
    submit.disabled = false;
    token.select();
  };
  if (refusal) explain(refusal);
  provider().then(
    (found) => {
      const leave = () => leaveForProvider(found, workspace.value.trim()).catch(explain);
      submit.after(button({}, leave, "Use single sign-on"));
    },
    // The status 404 says that the server has no provider.
    (error) =>
      error.status === 404 || refusal || explain(new Error(`Single sign-on is not available. ${messageOf(error)}`)),
  );

  const card = form(
    { class: "card sign-in" },
    attempt,
    html("img", { src: "/explorer/logo.svg", alt: "", width: 40, height: 40 }),
    html("h1", {}, expired ? "Your sign-in has expired" : "Sign in to Lakewarden"),
    expired && html("p", { class: "muted" }, "The token has run out or was revoked. Sign in again to go on from here."),
    field("Token", token),
    field("Workspace (optional)", workspace),
    problem,
    submit,
    html("p", { class: "muted" }, "An admin makes a token with ", html("code", {}, "CREATE TOKEN FOR name"), "."),
  );
  return html("main", { class: "entrance" }, card);
}

// Decides between the sign-in screen and the explorer.

import * as api from "./api.js";
import { html } from "./dom.js";
import { takeProviderAnswer } from "./oidc.js";
import { replaceAddress } from "./routes.js";
import { credentials, forgetEverything, forgetToken, keepCredentials } from "./session.js";
import { createShell } from "./shell.js";
import { signInScreen } from "./sign-in.js";
import { failure, loading, messageOf } from "./states.js";
import { applyTheme } from "./theme.js";

/** @type {ReturnType<typeof createShell> | null} */
let shell = null;

/** @param {HTMLElement} screen */
function show(screen) {
  shell?.close();
  shell = null;
  document.title = "Lakewarden";
  document.body.replaceChildren(screen);
}

/** @param {unknown} [refusal] */
function askForToken(refusal, expired = false) {
  forgetToken();
  show(signInScreen({ signIn, refusal, expired }));
  document.querySelector("input")?.focus();
}

/** @param {import("./session.js").Credentials} sender */
async function signIn(sender) {
  const screen = document.body.firstChild;
  const me = await api.me(sender);
  if (!screen?.isConnected) return; // A link to another sign-in was followed meanwhile.
  keepCredentials(sender);
  const opened = createShell(me, signOut);
  show(opened.element);
  shell = opened;
  shell.navigate();
}

function signOut() {
  forgetEverything();
  replaceAddress("#/");
  askForToken();
}

/**
 * Signs in without asking, with a token from a link or from before a reload.
 * @param {import("./session.js").Credentials} sender
 */
async function resume(sender) {
  const screen = html("main", { class: "entrance" }, loading());
  show(screen);
  try {
    await signIn(sender);
  } catch (error) {
    if (!screen.isConnected) return;
    if (error instanceof api.ApiError && [400, 401, 403, 404].includes(error.status)) askForToken(error);
    else screen.replaceChildren(failure(error, { retry: () => resume(sender) }));
  }
}

/** @param {() => Promise<import("./session.js").Credentials>} exchange */
async function returnFromProvider(exchange) {
  const screen = html("main", { class: "entrance" }, loading());
  show(screen);
  try {
    const sender = await exchange();
    if (screen.isConnected) await signIn(sender);
  } catch (error) {
    const isUnknown = error instanceof api.ApiError && error.status === 401;
    const advice = isUnknown ? " Your user may not exist in Lakewarden, or may be deactivated." : "";
    if (screen.isConnected) askForToken(new Error(`Single sign-on failed. ${messageOf(error)}${advice}`));
  }
}

/** Tells whether the address held a token. */
function followSignInLink() {
  const parameters = new URLSearchParams(location.hash.startsWith("#/") ? "" : location.hash.slice(1));
  const token = parameters.get("token");
  if (token === null) return false;
  replaceAddress("#/");
  forgetToken();
  resume({ token, workspace: parameters.get("workspace") ?? "" });
  return true;
}

applyTheme();
addEventListener(api.EXPIRED, () => askForToken(undefined, true));
addEventListener("hashchange", () => followSignInLink() || shell?.navigate());
const exchange = takeProviderAnswer();
if (!followSignInLink()) {
  const kept = credentials();
  if (kept) resume(kept);
  else if (exchange) returnFromProvider(exchange);
  else askForToken();
}

// Signing in at an OpenID Connect provider: the authorization code flow with PKCE. The server exchanges the code.

import * as api from "./api.js";
import { replaceAddress } from "./routes.js";
import { keepAttempt, takeAttempt } from "./session.js";

const REDIRECT_URI = `${location.origin}/`;

/** @param {Uint8Array} bytes */
function base64url(bytes) {
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}

const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/**
 * @param {api.Provider} provider
 * @param {string} workspace
 */
export async function leaveForProvider({ authorization_endpoint, client_id, scope }, workspace) {
  if (!isSecureContext) throw new Error("Single sign-on needs this page to be served over HTTPS.");
  const url = new URL(authorization_endpoint);
  if (!/^https?:$/.test(url.protocol)) throw new Error("The provider's sign-in address is no web address.");
  const [state, verifier] = [random(), random()];
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const parameters = {
    response_type: "code",
    client_id,
    scope,
    redirect_uri: REDIRECT_URI,
    state,
    code_challenge: base64url(new Uint8Array(digest)),
    code_challenge_method: "S256",
  };
  for (const [key, value] of Object.entries(parameters)) url.searchParams.set(key, value);
  keepAttempt({ state, verifier, workspace, address: location.hash });
  location.assign(url);
}

/**
 * Takes the provider's answer out of the address, if it has one.
 * @returns {(() => Promise<import("./session.js").Credentials>) | null} Gives the credentials, or says why not.
 */
export function takeProviderAnswer() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("code") && !answer.has("error")) return null;
  const kept = takeAttempt();
  const attempt = kept?.state === answer.get("state") ? kept : null;
  replaceAddress(`/${attempt?.address ?? ""}`);
  return async () => {
    // Anyone can write such an address, so nothing of it is used or shown before the state has matched.
    if (!attempt) throw new Error("This sign-in was not started in this tab. Start it again.");
    const code = answer.get("code");
    if (!code)
      throw new Error(`The provider did not sign you in: ${answer.get("error_description") ?? answer.get("error")}`);
    const { token } = await api.exchange({ code, code_verifier: attempt.verifier, redirect_uri: REDIRECT_URI });
    return { token, workspace: attempt.workspace };
  };
}

// What a browser tab remembers: who is signed in, and the text in their editor.

/**
 * @typedef {{token: string, workspace: string}} Credentials
 * @typedef {{state: string, verifier: string, workspace: string, address: string}} Attempt A sign-in at the provider.
 */

/** It outlasts the token, for the next sign-in. */
export function lastWorkspace() {
  return sessionStorage.getItem("workspace") ?? "";
}

/** @returns {Credentials | null} */
export function credentials() {
  const token = sessionStorage.getItem("token");
  return token === null ? null : { token, workspace: lastWorkspace() };
}

/** @param {Credentials} credentials */
export function keepCredentials({ token, workspace }) {
  sessionStorage.setItem("token", token);
  sessionStorage.setItem("workspace", workspace);
}

/** The draft stays, for the same principal to find after signing in again. */
export function forgetToken() {
  sessionStorage.removeItem("token");
}

export function forgetEverything() {
  sessionStorage.clear();
}

/** @param {Attempt} attempt */
export function keepAttempt(attempt) {
  sessionStorage.setItem("attempt", JSON.stringify(attempt));
}

/** @returns {Attempt | null} It is given only once. */
export function takeAttempt() {
  const attempt = sessionStorage.getItem("attempt");
  sessionStorage.removeItem("attempt");
  return attempt === null ? null : JSON.parse(attempt);
}

/** @param {string} principal */
export function draft(principal) {
  return sessionStorage.getItem(`draft of ${principal}`) ?? "";
}

/**
 * @param {string} principal
 * @param {string} text
 */
export function keepDraft(principal, text) {
  try {
    sessionStorage.setItem(`draft of ${principal}`, text);
  } catch {
    // It is over the browser's quota. An older draft would mislead.
    sessionStorage.removeItem(`draft of ${principal}`);
  }
}

import { open, type Policy } from "./policy.js";
import { fromBytes, fromUrl } from "./sources.js";

export type { Decision, DecisionRequest, Dialect } from "./decision.js";
export type { Policy };

/**
 * Loads a module that `lakewarden policy compile` wrote. In Node a string is a path, unless it starts with `http://`,
 * `https://` or `file://`. In a browser it is a URL, which may be relative to the page.
 */
export async function load(source: string | URL | ArrayBuffer | Uint8Array): Promise<Policy> {
  if (typeof source === "string" || source instanceof URL) {
    // Resolved now, because a page can change its address.
    return open(fromUrl(new Request(source).url));
  }
  return open(fromBytes(source));
}

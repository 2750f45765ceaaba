import { type Options, open, type Policy } from "./policy.js";
import { Runner } from "./runner.js";
import { fromServer, type ServerOptions } from "./server.js";
import { fromBytes, fromUrl } from "./sources.js";

export type {
  Decision,
  DecisionRequest,
  Dialect,
  Feature,
  ListedTable,
  SourceTable,
  WasmFunction,
} from "./decision.js";
export type { Options, Policy, ServerOptions };

const runner = new Runner((onMessage, onError) => {
  // Bundlers look for exactly this form.
  const worker = new Worker(new URL("./lakewarden-browser-worker.js", import.meta.url), { type: "module" });
  worker.onmessage = ({ data }) => onMessage(data);
  worker.onerror = (event) => {
    event.preventDefault();
    onError(event.message ?? "its script cannot be loaded");
  };
  return { post: (call) => worker.postMessage(call), hold() {}, stop: () => worker.terminate() };
});

/**
 * Loads a module that `lakewarden policy compile` wrote. In Node a string is a path, unless it starts with `http://`,
 * `https://` or `file://`. In a browser it is a URL, which may be relative to the page.
 */
export async function load(source: string | URL | ArrayBuffer | Uint8Array, options?: Options): Promise<Policy> {
  // Resolved now, because a page can change its address.
  const isUrl = typeof source === "string" || source instanceof URL;
  return open(runner, { read: isUrl ? fromUrl(new Request(source).url) : fromBytes(source) }, options);
}

/**
 * Loads the module that `lakewarden serve` gives at `url`, polls it, and reports each decision to the server's audit.
 * Once the server refuses the token, or has not confirmed the module within the limit, each decision is a denial.
 */
export async function loadFromServer(url: string | URL, options: ServerOptions): Promise<Policy> {
  return open(runner, fromServer(url, options), options);
}

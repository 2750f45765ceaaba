import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";
import type * as api from "./browser.js";
import { fromFile } from "./file.js";
import { open } from "./policy.js";
import { Runner } from "./runner.js";
import { fromServer } from "./server.js";
import { fromBytes, fromUrl, type Reader } from "./sources.js";

const runner = new Runner((onMessage, onError) => {
  // The program's own flags and preloads are not for this worker, and some would keep it from starting.
  const worker = new Worker(new URL("./lakewarden-node-worker.js", import.meta.url), { execArgv: [], env: {} });
  worker.on("message", onMessage);
  worker.on("error", (error) => onError(error.message));
  worker.on("exit", () => onError("it ended"));
  return {
    post: (call) => worker.postMessage(call),
    hold: (isBusy) => (isBusy ? worker.ref() : worker.unref()),
    stop: () => void worker.terminate(),
  };
});

export const load: typeof api.load = async (source, options) => open(runner, { read: reader(source) }, options);

export const loadFromServer: typeof api.loadFromServer = async (url, options) =>
  open(runner, fromServer(url, options), options);

function reader(source: Parameters<typeof api.load>[0]): Reader {
  const location = typeof source === "string" && /^(https?|file):\/\//i.test(source) ? new URL(source) : source;
  if (typeof location === "string") return fromFile(resolve(location));
  if (!(location instanceof URL)) return fromBytes(location);
  return location.protocol === "file:" ? fromFile(fileURLToPath(location)) : fromUrl(new Request(location).url);
}

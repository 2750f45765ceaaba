import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const ROUTE = "/api/lakewarden/v1/policy.wasm";
export const DECISIONS = "/api/lakewarden/v1/decisions";

/** Serves an empty home on loopback until the test ends. */
export async function lakewarden(t) {
  const binary = process.env.LAKEWARDEN;
  assert.ok(binary, "Set LAKEWARDEN to the path of the lakewarden binary.");
  const folder = await mkdtemp(join(tmpdir(), "lakewarden-"));
  const others = Object.entries(process.env).filter(([name]) => !name.startsWith("LAKEWARDEN_"));
  const env = { ...Object.fromEntries(others), LAKEWARDEN_HOME: join(folder, "home") };
  const server = spawn(binary, ["serve", "--http", "127.0.0.1:0", "--flight", "off", "--postgres", "off"], { env });
  const closed = once(server, "close");
  const stop = () => {
    server.kill("SIGKILL");
    return closed;
  };
  t.after(() => stop().then(() => rm(folder, { recursive: true })));
  const address = await new Promise((resolve, reject) => {
    const log = [];
    createInterface(server.stderr).on("line", (line) => {
      log.push(line);
      if (line.includes('"listening"')) resolve(JSON.parse(line).address);
    });
    closed.then(() => reject(new Error(log.join("\n"))), reject);
  });
  const run = (...words) => execFileSync(binary, words, { env, encoding: "utf8" });
  const sql = (script) => run("sql", "--format", "json", script);
  return { url: `http://${address}${ROUTE}`, folder, run, sql, stop };
}

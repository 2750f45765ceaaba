import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cp, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { Worker } from "node:worker_threads";
import { load } from "lakewarden";
import { serve } from "./server.js";
import { allow, LONG_REQUEST, looping, REQUEST, stub, withSection } from "./stubs.js";

const LIMIT = { decisionTimeoutSeconds: 2 };
const reason = async (policy, request = REQUEST) => (await policy.decide(request)).reasons[0];

/** A copy of the built package, whose worker is its own. */
async function copy(t) {
  const folder = await mkdtemp(join(tmpdir(), "lakewarden-"));
  t.after(() => rm(folder, { recursive: true }));
  await cp(new URL("../dist", import.meta.url), folder, { recursive: true });
  await writeFile(join(folder, "package.json"), '{"type": "module"}');
  const { load } = await import(pathToFileURL(join(folder, "node.js")));
  return { load, removeWorker: () => rm(join(folder, "lakewarden-node-worker.js")) };
}

test("a loop costs only its own decision", async () => {
  const [policy, other] = [await load(looping(), LIMIT), await load(stub(allow(["b"])))];
  assert.equal(await reason(other), "granted");
  const [stopped, ...rest] = await Promise.all([reason(policy, LONG_REQUEST), reason(policy), reason(other)]);
  assert.match(stopped, /stopped after 2 seconds/);
  assert.deepEqual(rest, ["granted", "granted"]);
});

test("stops a module that loops as it starts", async () => {
  const head = "(func $start (loop $again (br $again))) (start $start)";
  assert.match(await reason(await load(stub(allow(["a"]), { head }), LIMIT)), /stopped/);
});

test("a program with no options survives a loop, and ends by itself", () => {
  const program = `import { load } from "lakewarden";
    const policy = await load(Buffer.from("${Buffer.from(looping()).toString("hex")}", "hex"));
    for (const request of ${JSON.stringify([LONG_REQUEST, REQUEST])}) console.log((await policy.decide(request)).reasons[0]);`;
  const options = { cwd: new URL("..", import.meta.url), encoding: "utf8", timeout: 120_000 };
  assert.match(
    execFileSync(process.execPath, ["--input-type=module", "--eval", program], options),
    /stopped after 10 seconds\ngranted\n$/,
  );
});

test("time in which the caller's thread is busy stops nothing", async () => {
  const policy = await load(looping(), LIMIT);
  await reason(policy);
  await new Promise(setImmediate);
  const asked = reason(policy);
  for (let step = 0; step < 100; step++) await null;
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2500);
  assert.equal(await asked, "granted");
});

test("replaces a worker that holds large modules which are no longer used", async (t) => {
  const padded = (column) => withSection(stub(allow([column])), "padding", Buffer.alloc(40 * 2 ** 20));
  const files = new Map();
  const policy = await load(`${(await serve(t, files)).origin}/policy.wasm`);
  const terminate = t.mock.method(Worker.prototype, "terminate");
  for (const column of ["a", "b", "c"]) {
    files.set("/policy.wasm", padded(column));
    assert.deepEqual((await policy.decide(REQUEST)).columns, [column]);
  }
  assert.equal(terminate.mock.callCount(), 1);
});

test("replaces a worker that holds many instances", async (t) => {
  const terminate = t.mock.method(Worker.prototype, "terminate");
  const policies = await Promise.all(Array.from({ length: 110 }, () => load(looping())));
  for (const policy of [...policies, policies[0]]) assert.equal(await reason(policy), "granted");
  assert.equal(terminate.mock.callCount(), 1);
});

test("beside a bundle that lacks the worker, only a limit that was asked for denies", async (t) => {
  const { load, removeWorker } = await copy(t);
  await removeWorker();
  assert.equal(await reason(await load(looping())), "granted");
  assert.match(await reason(await load(looping(), LIMIT)), /no worker can be started/);
});

test("once a worker has run, no module moves to the caller's thread unless it is told to", async (t) => {
  const { load, removeWorker } = await copy(t);
  assert.match(await reason(await load(looping(), LIMIT), LONG_REQUEST), /stopped/);
  await removeWorker();
  assert.match(await reason(await load(looping())), /no worker can be started/);
  assert.equal(await reason(await load(looping(), { decisionTimeoutSeconds: Infinity })), "granted");
});

test("a limit that cannot be used is an error", async () => {
  for (const decisionTimeoutSeconds of [0, -1, Number.NaN, "5", null]) {
    await assert.rejects(load(looping(), { decisionTimeoutSeconds }), RangeError);
  }
});

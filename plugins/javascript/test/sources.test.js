import assert from "node:assert/strict";
import { mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { load } from "lakewarden";
import { serve } from "./server.js";
import { allow, echo, echoed, REQUEST, stub } from "./stubs.js";

const [A, B] = [stub(allow(["a"])), stub(allow(["b"]))];

/** The column that tells which stub answered, or the reason for a denial. */
async function outcome(policy) {
  const { columns, reasons } = await policy.decide(REQUEST);
  return columns[0] ?? reasons[0];
}

async function temporaryPath(t) {
  const folder = await mkdtemp(join(tmpdir(), "lakewarden-"));
  t.after(() => rm(folder, { recursive: true }));
  return join(folder, "policy #1.wasm");
}

/** Takes a source from missing through changed and broken. `publish(undefined)` removes the module. */
async function assertFollows(policy, publish) {
  for (const [bytes, expected] of [
    [undefined, /ENOENT|404/],
    [A, /^a$/],
    [B, /^b$/],
    [B.slice(0, 20), /compile/],
    [A, /^a$/],
    [undefined, /ENOENT|404/],
  ]) {
    await publish(bytes);
    assert.match(await outcome(policy), expected);
    assert.match(await outcome(policy), expected);
  }
}

const SPELLINGS = {
  path: (path) => relative(".", path),
  "file URL": pathToFileURL,
  "file URL in a string": (path) => pathToFileURL(path).href,
};
for (const [name, spell] of Object.entries(SPELLINGS)) {
  test(`follows a ${name}`, async (t) => {
    const path = await temporaryPath(t);
    await assertFollows(await load(spell(path)), (bytes) =>
      bytes ? writeFile(path, bytes) : rm(path, { force: true }),
    );
  });
}

test("follows a link between old files", async (t) => {
  t.mock.method(Date, "now", () => 2 ** 50);
  const path = await temporaryPath(t);
  const policy = await load(path);
  for (const [name, bytes] of Object.entries({ a: A, b: B })) {
    await writeFile(path + name, bytes);
    await rm(path, { force: true });
    await symlink(path + name, path);
    assert.deepEqual([await outcome(policy), await outcome(policy)], [name, name]);
  }
});

for (const tags of [true, false]) {
  test(`follows a URL ${tags ? "with" : "without"} ETags`, async (t) => {
    const files = new Map();
    const { origin } = await serve(t, files, { tags });
    await assertFollows(await load(`${origin}/policy.wasm`), (bytes) => files.set("/policy.wasm", bytes));
  });
}

test("denies once the server is gone", async (t) => {
  const { origin, stop } = await serve(t, new Map([["/policy.wasm", A]]));
  const policy = await load(new URL("/policy.wasm", origin));
  assert.equal(await outcome(policy), "a");
  stop();
  assert.match(await outcome(policy), /fetch failed/);
});

test("requests made together share one revalidation, and get their own replies", async (t) => {
  const { origin, statuses } = await serve(t, new Map([["/policy.wasm", echo()]]));
  const policy = await load(`${origin}/policy.wasm`);
  const names = Array.from({ length: 50 }, (_, index) => `user${index}`);
  const decisions = await Promise.all(names.map((principal) => policy.decide({ ...REQUEST, principal })));
  assert.deepEqual(
    decisions.map((decision) => echoed(decision).principal),
    names,
  );
  assert.deepEqual(statuses, [200, 304]);
});

test("compiles equal bytes once", async (t) => {
  const compile = t.mock.method(WebAssembly, "compile");
  const { origin } = await serve(t, new Map([["/policy.wasm", A]]), { tags: false });
  const policy = await load(`${origin}/policy.wasm`);
  assert.deepEqual([await outcome(policy), await outcome(policy), compile.mock.callCount()], ["a", "a", 1]);
});

test("copies the bytes that it is given", async () => {
  const bytes = A.slice();
  const policies = [await load(bytes), await load(bytes.buffer)];
  bytes.set(B);
  assert.deepEqual(await Promise.all(policies.map(outcome)), ["a", "a"]);
});

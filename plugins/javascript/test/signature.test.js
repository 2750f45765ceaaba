import assert from "node:assert/strict";
import { test } from "node:test";
import { load } from "lakewarden";
import { serve } from "./server.js";
import { allow, REQUEST, signer, stub, withSection } from "./stubs.js";

const [ours, theirs] = [signer(), signer()];
const MODULE = stub(allow(["a"]));
const SIGNED = ours.signed(MODULE);

async function outcome(source, options) {
  return (await (await load(source, options)).decide(REQUEST)).reasons[0];
}

test("any one of the keys is enough, and without a key nothing is checked", async () => {
  for (const key of [ours.key, `${ours.key.toUpperCase()}\n`, [theirs.key, ours.key]]) {
    assert.equal(await outcome(SIGNED, { key }), "granted");
  }
  assert.equal(await outcome(theirs.signed(MODULE)), "granted");
});

const REFUSED = {
  empty: [new Uint8Array(), /not signed/],
  unsigned: [MODULE, /not signed/],
  "signed by another": [theirs.signed(MODULE), /does not match/],
  "extended after it was signed": [withSection(SIGNED, "more", Buffer.of(1)), /not signed/],
  "with another module's signature": [Buffer.concat([stub(allow(["b"])), SIGNED.subarray(-87)]), /does not match/],
};
for (const [name, [bytes, reason]] of Object.entries(REFUSED)) {
  test(`never compiles a module that is ${name}`, async (t) => {
    const compile = t.mock.method(WebAssembly, "compile");
    assert.match(await outcome(bytes, { key: ours.key }), reason);
    assert.equal(compile.mock.callCount(), 0);
  });
}

test("a change to any byte is noticed", async () => {
  for (let index = 0; index < SIGNED.length; index++) {
    const changed = Buffer.from(SIGNED);
    changed[index] ^= 1;
    assert.match(await outcome(changed, { key: ours.key }), /not signed|does not match/);
  }
});

test("checks each new module, and does not keep the last good one", async (t) => {
  const files = new Map();
  const policy = await load(`${(await serve(t, files)).origin}/policy.wasm`, { key: ours.key });
  const allowed = [];
  for (const bytes of [SIGNED, MODULE, SIGNED]) {
    files.set("/policy.wasm", bytes);
    allowed.push((await policy.decide(REQUEST)).allow);
  }
  assert.deepEqual(allowed, [true, false, true]);
});

test("a key that cannot be used is an error", async () => {
  for (const key of [undefined, null, "", [], ours.key.slice(1), [ours.key, "z".repeat(64)]]) {
    await assert.rejects(load(SIGNED, { key }), TypeError);
  }
  await assert.rejects(load(SIGNED, ours.key), TypeError);
});

import assert from "node:assert/strict";
import { test } from "node:test";
import { load } from "lakewarden";
import { allow, echo, echoed, fragile, REQUEST, stub } from "./stubs.js";

const GOOD = allow(["id", "Émail"], '"id" > 1', { Émail: "'***'" });
const decide = async (bytes) => (await load(bytes)).decide(REQUEST);
const denial = (reasons) => ({ allow: false, reasons, rowFilter: null, masks: { __proto__: null }, columns: [] });

test("reads a reply and ignores new fields", async () => {
  assert.deepEqual(await decide(stub({ ...GOOD, later: 1 })), {
    allow: true,
    reasons: ["granted"],
    rowFilter: '"id" > 1',
    masks: { __proto__: null, Émail: "'***'" },
    columns: ["id", "Émail"],
  });
});

test("a denial holds no SQL", async () => {
  assert.deepEqual(await decide(stub({ ...GOOD, allow: false, reasons: ["no grant"] })), denial(["no grant"]));
});

test("any name can be a column's", async () => {
  const { masks } = await decide(stub(allow(["constructor", "__proto__"], null, { ["__proto__"]: "0" })));
  assert.deepEqual(Object.entries(masks), [["__proto__", "0"]]);
  assert.equal(masks.constructor, undefined);
});

test("sends the request with the present time, which the caller cannot set", async (t) => {
  const policy = await load(echo());
  t.mock.method(Date, "now", () => 100_900);
  assert.deepEqual(echoed(await policy.decide(REQUEST)), { ...REQUEST, now: 100 });
  t.mock.method(Date, "now", () => 200_000);
  const request = { ...REQUEST, principal: "zoë", dialect: "spark", workspace: "prod" };
  assert.deepEqual(echoed(await policy.decide({ ...request, now: 1 })), { ...request, now: 200 });
});

test("keeps its instance, frees both buffers and follows a growing memory", async () => {
  // Each call adds 1 to the reason, "0".
  const count = "(i32.store8 (i32.const 29) (i32.add (i32.load8_u (i32.const 29)) (i32.const 1)))";
  const before = `${count} (drop (memory.grow (i32.const 1)))`;
  const policy = await load(stub({ reasons: ["0"], allow: false }, { before }));
  for (const reason of ["1", "2", "3"]) assert.deepEqual((await policy.decide(REQUEST)).reasons, [reason]);
});

test("a trap leaves a fresh instance, even for requests that already wait", async () => {
  const policy = await load(fragile());
  const names = ["ann", "x".repeat(200), "ann"];
  const decisions = await Promise.all(names.map((principal) => policy.decide({ ...REQUEST, principal })));
  assert.deepEqual(
    decisions.map((decision) => decision.allow),
    [true, false, true],
  );
});

const BROKEN = {
  empty: [new Uint8Array(), /compile/],
  truncated: [stub(GOOD).slice(0, -9), /compile/],
  import: [stub(GOOD, { head: '(import "env" "f" (func))' }), /has imports/],
  version: [stub(GOOD, { version: 2 }), /interface version 2/],
  "trap at start": [stub(GOOD, { head: "(func $start unreachable) (start $start)" }), /trapped/],
  trap: [stub(GOOD, { before: "unreachable" }), /trapped/],
  "endless recursion": [stub(GOOD, { head: "(func $again (call $again))", before: "(call $again)" }), /stack/],
  "no room": [stub(GOOD, { alloc: "(i32.const 0)" }), /no room/],
  "request outside": [stub(GOOD, { alloc: "(i32.const -200)" }), /outside its memory/],
  "reply outside": [stub(GOOD, { result: "(i64.const -1)" }), /outside its memory/],
  "not JSON": [stub(Buffer.from("{")), /malformed/],
  "not UTF-8": [stub(Buffer.from(JSON.stringify(GOOD), "latin1")), /malformed/],
  "not an object": [stub(null), /malformed/],
  "allow is 1": [stub({ ...GOOD, allow: 1 }), /malformed/],
  "empty filter": [stub({ ...GOOD, row_filter: "" }), /malformed/],
  "masks in a list": [stub({ ...GOOD, masks: [] }), /malformed/],
  "null mask": [stub({ ...GOOD, masks: { id: null } }), /malformed/],
  "stray mask": [stub({ ...GOOD, masks: { ID: "0" } }), /malformed/],
  "repeated column": [stub(allow(["id", "ID"])), /malformed/],
};
for (const key of Object.keys(GOOD)) BROKEN[`no ${key}`] = [stub({ ...GOOD, [key]: undefined }), /malformed/];
for (const name of ["memory", "lw_abi_version", "lw_alloc", "lw_free", "lw_decide"]) {
  const edit = (text) => text.replace(`"${name}"`, '"other"');
  BROKEN[`no ${name}`] = [stub(GOOD, { edit }), new RegExp(`does not export ${name}`)];
}

for (const [name, [bytes, reason]] of Object.entries(BROKEN)) {
  test(`a broken module denies: ${name}`, async () => {
    const policy = await load(bytes);
    for (const decision of [await policy.decide(REQUEST), await policy.decide(REQUEST)]) {
      assert.deepEqual(decision, denial(decision.reasons));
      assert.match(decision.reasons[0], reason);
    }
  });
}

// Small modules that speak the Wasm interface, or break it.

import { createHash, generateKeyPairSync, sign } from "node:crypto";
import loadWabt from "wabt";

const wabt = await loadWabt();
const REPLY_AT = 16;
const REQUEST_AT = 32768;

export const REQUEST = { principal: "ann", action: "select", resource: "main.hr.staff" };

export function allow(columns, row_filter = null, masks = {}) {
  return { allow: true, reasons: ["granted"], row_filter, masks, columns };
}

/** Gives `reply`, as JSON unless it is bytes. It traps if the last request's two buffers were not both freed. */
export function stub(reply, { version = 1, alloc, before = "", result, head = "", edit = (text) => text } = {}) {
  const data = Buffer.isBuffer(reply) ? reply : Buffer.from(JSON.stringify(reply));
  const text = `(module ${head}
    (memory (export "memory") 1)
    (data (i32.const ${REPLY_AT}) "${data.toString("hex").replace(/../g, "\\$&")}")
    (global $held (mut i32) (i32.const 0))
    (func $hold (param i32 i32)
      (global.set $held (i32.xor (global.get $held) (i32.mul (local.get 0) (local.get 1)))))
    (func (export "lw_abi_version") (result i32) (i32.const ${version}))
    (func (export "lw_alloc") (param $len i32) (result i32)
      (if (global.get $held) (then unreachable))
      (call $hold (i32.const ${REQUEST_AT}) (local.get $len))
      ${alloc ?? `(i32.const ${REQUEST_AT})`})
    (export "lw_free" (func $hold))
    (func (export "lw_decide") (param $at i32) (param $len i32) (result i64) (local $i i32) (local $byte i32)
      ${before}
      (call $hold (i32.const ${REPLY_AT}) (i32.const ${data.length}))
      ${result ?? `(i64.const ${REPLY_AT * 2 ** 32 + data.length})`}))`;
  return wabt.parseWat("stub.wat", edit(text)).toBinary({}).buffer;
}

/** Denies, and its reason is the request with ' for each double quote. */
export function echo() {
  const start = '{"allow": false, "reasons": ["';
  const before = `(memory.fill (i32.const ${REPLY_AT + start.length}) (i32.const 32) (i32.const 500))
    (loop $next
      (local.set $byte (i32.load8_u (i32.add (local.get $at) (local.get $i))))
      (i32.store8 offset=${REPLY_AT + start.length} (local.get $i)
        (select (i32.const 39) (local.get $byte) (i32.eq (local.get $byte) (i32.const 34))))
      (br_if $next (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (local.get $len))))`;
  return stub(Buffer.from(`${start}${" ".repeat(500)}"]}`), { before });
}

export function echoed(decision) {
  return JSON.parse(decision.reasons[0].replaceAll("'", '"'));
}

/** Traps on a request of over 200 bytes. That leaves its buffer held, so the same instance would trap for ever. */
export function fragile() {
  return stub(allow(["a"]), { before: "(if (i32.gt_u (local.get $len) (i32.const 200)) (then unreachable))" });
}

export const LONG_REQUEST = { ...REQUEST, principal: "x".repeat(200) };

/** Never answers `LONG_REQUEST`. */
export function looping() {
  return stub(allow(["a"]), { before: "(loop $again (br_if $again (i32.gt_u (local.get $len) (i32.const 200))))" });
}

function leb128(number) {
  return number < 128 ? [number] : [(number & 127) | 128, ...leb128(number >> 7)];
}

/** Adds a custom section. */
export function withSection(module, name, content) {
  const header = Buffer.of(0, ...leb128(1 + name.length + content.length), name.length);
  return Buffer.concat([module, header, Buffer.from(name), content]);
}

/** A new key, and a function that signs a module with it. */
export function signer() {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const signed = (module) => {
    const digest = createHash("sha256").update(module).digest();
    const message = Buffer.concat([Buffer.from("lakewarden policy module 1:"), digest]);
    return withSection(module, "lakewarden.signature", sign(null, message, privateKey));
  };
  return { key: publicKey.export({ type: "spki", format: "der" }).subarray(-32).toString("hex"), signed };
}

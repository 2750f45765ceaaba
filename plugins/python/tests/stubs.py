"""Small modules that speak the Wasm interface, or break it."""

import json
from collections.abc import Mapping, Sequence

import wasmtime

REPLY_AT, REQUEST_AT = 16, 32768


def allow(
    columns: Sequence[str] = (), row_filter: str | None = None, masks: Mapping[str, str] = {}
) -> dict[str, object]:
    return {"allow": True, "reasons": ["granted"], "row_filter": row_filter, "masks": masks, "columns": columns}


def module(
    reply: object, *, version: int = 1, alloc: str = "", before: str = "", result: str = "", head: str = ""
) -> bytes:
    """Gives `reply`, as JSON unless it is bytes. It traps if the last request's two buffers were not both freed."""
    data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    text = f"""(module {head}
      (memory (export "memory") 1)
      (data (i32.const {REPLY_AT}) "{escaped}")
      (global $held (mut i32) (i32.const 0))
      (func $hold (param i32 i32)
        (global.set $held (i32.xor (global.get $held) (i32.mul (local.get 0) (local.get 1)))))
      (func (export "lw_abi_version") (result i32) (i32.const {version}))
      (func (export "lw_alloc") (param $len i32) (result i32)
        (if (global.get $held) (then unreachable))
        (call $hold (i32.const {REQUEST_AT}) (local.get $len))
        {alloc or f"(i32.const {REQUEST_AT})"})
      (export "lw_free" (func $hold))
      (func (export "lw_decide") (param $at i32) (param $len i32) (result i64) (local $i i32) (local $byte i32)
        {before}
        (call $hold (i32.const {REPLY_AT}) (i32.const {len(data)}))
        {result or f"(i64.const {REPLY_AT << 32 | len(data)})"}))"""
    return bytes(wasmtime.wat2wasm(text))


def echo() -> bytes:
    """Denies, and its reason is the request with ' for each double quote."""
    start = b'{"allow": false, "reasons": ["'
    copy = f"""(memory.fill (i32.const {REPLY_AT + len(start)}) (i32.const 32) (i32.const 500))
      (loop $next
        (local.set $byte (i32.load8_u (i32.add (local.get $at) (local.get $i))))
        (i32.store8 offset={REPLY_AT + len(start)} (local.get $i)
          (select (i32.const 39) (local.get $byte) (i32.eq (local.get $byte) (i32.const 34))))
        (br_if $next (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (local.get $len))))"""
    return module(start + b" " * 500 + b'"]}', before=copy)

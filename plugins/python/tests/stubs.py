"""Small modules that speak the Wasm interface, or break it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import wasmtime

REPLY_AT, REQUEST_AT = 16, 32768


def allow(
    columns: Sequence[str] = (), row_filter: str | None = None, masks: Mapping[str, str] = {}, **more: Any
) -> dict[str, object]:
    fields = {"allow": True, "reasons": ["granted"], "row_filter": row_filter, "masks": masks, "columns": columns}
    return fields | more


def source(name: str, /, **types: str) -> dict[str, object]:
    """An entry for a reply's `sources`."""
    entry = {"parts": name.split("."), "columns": [*types], "types": [*types.values()], "fetch": f"part of {name}"}
    return {name: entry}


def listing(*names: str) -> dict[str, object]:
    return allow(tables=[{"name": name, "parts": name.split(".")} for name in names])


def module(
    reply: object, *, version: int = 1, alloc: str = "", before: str = "", result: str = "", head: str = ""
) -> bytes:
    """Gives `reply`, as JSON unless it is bytes. It traps if the last request's two buffers were not both freed."""
    data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    text = f"""(module {head}
      (memory (export "memory") 1)
      (data (i32.const {REPLY_AT}) "{escape(data)}")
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


def router(replies: Mapping[str, object]) -> bytes:
    """Gives the first reply whose key is in the request's text, and otherwise denies."""
    data, tests = b"", ""
    for key, reply in [*replies.items(), ("{", {"allow": False, "reasons": ["no grant"]})]:
        needle, text = key.encode(), json.dumps(reply).encode()
        found = f"(call $has (local.get 0) (local.get 1) (i32.const {len(data)}) (i32.const {len(needle)}))"
        tests += f"(if {found} (then (return (i64.const {len(data + needle) << 32 | len(text)}))))"
        data += needle + text
    wat = f"""(module
      (memory (export "memory") {len(data) // 65536 + 2})
      (data (i32.const 0) "{escape(data)}")
      (func $has (param $at i32) (param $len i32) (param $key i32) (param $size i32) (result i32) (local $i i32)
        (loop $next
          (if (i32.eq (local.get $i) (local.get $size)) (then (return (i32.const 1))))
          (if (i32.eq (local.get $i) (local.get $len)) (then (return (i32.const 0))))
          (if (i32.eq (i32.load8_u (i32.add (local.get $at) (local.get $i)))
                      (i32.load8_u (i32.add (local.get $key) (local.get $i))))
            (then (local.set $i (i32.add (local.get $i) (i32.const 1))))
            (else (local.set $i (i32.const 0))
                  (local.set $at (i32.add (local.get $at) (i32.const 1)))
                  (local.set $len (i32.sub (local.get $len) (i32.const 1)))))
          (br $next))
        unreachable)
      (func (export "lw_abi_version") (result i32) (i32.const 1))
      (func (export "lw_alloc") (param i32) (result i32) (i32.const {len(data)}))
      (func (export "lw_free") (param i32 i32))
      (func (export "lw_decide") (param i32 i32) (result i64) {tests} unreachable))"""
    return bytes(wasmtime.wat2wasm(wat))


def function(body: str = "(i32.add (local.get $batch) (i32.const 8))", *, version: int = 1, head: str = "") -> bytes:
    """A Wasm function with the handler `run`, which by default gives its first argument."""
    wat = f"""(module {head}
      (memory (export "memory") 1)
      (func (export "lw_function_abi_version") (result i32) (i32.const {version}))
      (func (export "lw_buffer") (param i32) (result i32)
        (drop (memory.grow (i32.add (i32.shr_u (local.get 0) (i32.const 16)) (i32.const 1))))
        (i32.const 65536))
      (func (export "lw_call_run") (param $batch i32) (result i32) (local $i i32) (local $at i32) {body}))"""
    return bytes(wasmtime.wat2wasm(wat))


def with_function(reply: Mapping[str, object], code: bytes, parameters: Sequence[str], returns: str) -> bytes:
    """A module that gives `reply`, in which `lw_f` is that function."""
    digest = hashlib.sha256(code).hexdigest()
    entry = {"module": digest, "handler": "run", "parameters": parameters, "returns": returns}
    section = f'(@custom "lakewarden.function.{digest}" "{escape(code)}")'
    return module({**reply, "functions": {"lw_f": entry}}, head=section)


def escape(data: bytes) -> str:
    return "".join(f"\\{byte:02x}" for byte in data)

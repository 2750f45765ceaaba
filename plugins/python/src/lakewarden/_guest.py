"""Version 1 of the Wasm interface: bytes in, bytes out."""

import contextlib

import wasmtime

from lakewarden._decision import Denied

VERSION = 1
# Counted in Wasm instructions: far above any real decision, and a few seconds of an endless loop.
FUEL = 10_000_000_000

_SIGNATURES = {
    "lw_abi_version": "() -> (i32)",
    "lw_alloc": "(i32) -> (i32)",
    "lw_free": "(i32 i32) -> ()",
    "lw_decide": "(i32 i32) -> (i64)",
}
_U32 = 0xFFFF_FFFF


def new_engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    config.consume_fuel = True
    # The cache only saves compile time, and a service account may have no folder for it.
    with contextlib.suppress(wasmtime.WasmtimeError):
        config.cache = True
    return wasmtime.Engine(config)


def compile_module(engine: wasmtime.Engine, wasm: bytes) -> wasmtime.Module:
    # Without this test wasmtime would read the file as WebAssembly text.
    if not wasm.startswith(b"\0asm"):
        raise Denied("the policy module is not WebAssembly")
    try:
        module = wasmtime.Module(engine, wasm)
    except wasmtime.WasmtimeError as error:
        raise Denied(f"the policy module is not valid WebAssembly: {error}") from None
    if module.imports:
        raise Denied("the policy module has imports, and may have none")
    return module


class Guest:
    """One instance of a module, for one thread at a time. Drop it after any exception."""

    def __init__(self, engine: wasmtime.Engine, module: wasmtime.Module) -> None:
        self._store = wasmtime.Store(engine)
        self._store.set_fuel(FUEL)
        self._exports = wasmtime.Instance(self._store, module, []).exports(self._store)
        version = self._function("lw_abi_version")(self._store)
        if version != VERSION:
            raise Denied(f"the policy module has interface version {version}, and this adapter knows {VERSION}")
        memory = self._exports.get("memory")
        if not isinstance(memory, wasmtime.Memory):
            raise Denied("the policy module does not export memory")
        self._memory = memory
        self._alloc, self._free, self._decide = map(self._function, ("lw_alloc", "lw_free", "lw_decide"))

    def exchange(self, request: bytes) -> bytes:
        store = self._store
        store.set_fuel(FUEL)
        request_at = self._alloc(store, len(request)) & _U32
        if request_at == 0:
            raise Denied(f"the policy module has no room for a request of {len(request)} bytes")
        self._check_bounds(request_at, len(request))
        self._memory.write(store, request, request_at)
        packed = self._decide(store, request_at, len(request))
        reply_at, length = (packed >> 32) & _U32, packed & _U32
        self._check_bounds(reply_at, length)
        reply = bytes(self._memory.read(store, reply_at, reply_at + length))
        self._free(store, request_at, len(request))
        self._free(store, reply_at, length)
        return reply

    def _check_bounds(self, start: int, length: int) -> None:
        if start + length > self._memory.data_len(self._store):
            raise Denied("the policy module gave a buffer outside its memory")

    def _function(self, name: str) -> wasmtime.Func:
        export = self._exports.get(name)
        if isinstance(export, wasmtime.Func):
            kind = export.type(self._store)
            params, results = (" ".join(map(str, types)) for types in (kind.params, kind.results))
            if f"({params}) -> ({results})" == _SIGNATURES[name]:
                return export
        raise Denied(f"the policy module does not export {name}{_SIGNATURES[name]}")

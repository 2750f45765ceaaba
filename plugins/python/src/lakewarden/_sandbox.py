"""Version 1 of the function interface: runs a Wasm function on Arrow arrays, within Lakewarden's limits.

Errors are fixed text, since anything that a module chose could spell a raw value.
"""

import contextlib
import functools
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import wasmtime

from lakewarden._decision import Denied, Function

SECONDS = 5.0
MEMORY_BYTES = 256 << 20
_MAX_ROWS, _MAX_MODULE_BYTES, _MAX_TABLE_ELEMENTS = 8192, 16 << 20, 1 << 20
_TICK = 0.1
_U32 = 0xFFFF_FFFF
# In the order of their numbers, from 1.
_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
}
_NUMBERS = {kind: number for number, kind in enumerate(_TYPES.values(), 1)}


class FunctionFailed(Exception):
    pass


class _Clock:
    """An engine whose epoch advances while any call runs."""

    def __init__(self) -> None:
        config = wasmtime.Config()
        config.epoch_interruption, config.wasm_memory64, config.wasm_relaxed_simd = True, False, False
        with contextlib.suppress(wasmtime.WasmtimeError):
            config.cache = True
        self.engine = wasmtime.Engine(config)
        self._lock = threading.Lock()
        self._calls = 0
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._lock:
            # A thread does not survive a fork.
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._tick, name="lakewarden-clock", daemon=True)
                self._thread.start()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self.engine.increment_epoch()
            with self._lock:
                if not self._calls:
                    self._thread = None
                    return


_clock = _Clock()


def check(function: Function) -> None:
    """Calls it on no rows, which shows whether the code fits its declaration."""
    try:
        call(function, [pa.array([], _TYPES[kind]) for kind in function.parameters or ["int"]])
    except FunctionFailed as error:
        raise Denied(str(error)) from None


def call(function: Function, arguments: Sequence[Any]) -> Any:
    """A function with no parameters takes one array all the same, for its length."""
    arrays = [array.cast(_TYPES[kind]) for array, kind in zip(arguments, function.parameters, strict=False)]
    try:
        with _clock.running():
            return pa.concat_arrays(list(_batches(function, arrays, len(arguments[0]))))
    except wasmtime.Trap as trap:
        is_late = trap.trap_code == wasmtime.TrapCode.INTERRUPT
        fault = f"took more than {SECONDS:g} seconds for one batch" if is_late else "stopped on a panic or a fault"
    except wasmtime.WasmtimeError:
        fault = "is not valid WebAssembly, or cannot run within its limits"
    except pa.ArrowException:
        fault = "returned invalid Arrow data"
    except FunctionFailed as error:
        fault = str(error)
    raise FunctionFailed(f"the Wasm function {function.handler} {fault}")


def _batches(function: Function, arrays: Sequence[Any], rows: int) -> Iterator[Any]:
    if rows > _MAX_ROWS or (rows > 1 and sum(array.nbytes for array in arrays) > MEMORY_BYTES // 8):
        half = rows // 2
        yield from _batches(function, [array[:half] for array in arrays], half)
        yield from _batches(function, [array[half:] for array in arrays], rows - half)
        return
    # An engine shares its functions among statements and principals, so no instance outlives its batch.
    with wasmtime.Store(_clock.engine) as store:
        instance = _Instance(store, _compile(function.code))
        result = instance.run(function.handler, [_compact(array) for array in arrays], rows)
        yield instance.read_column(result, _TYPES[function.returns], rows)


def _compact(array: Any) -> Any:
    """A copy whose buffers begin at its first row."""
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return pa.concat_arrays([pa.array([], array.type), *chunks])


@functools.lru_cache(maxsize=32)
def _compile(code: bytes) -> wasmtime.Module:
    if not code.startswith(b"\0asm") or len(code) > _MAX_MODULE_BYTES:
        raise FunctionFailed("is not a WebAssembly module of at most 16 MiB")
    module = wasmtime.Module(_clock.engine, code)
    if module.imports:
        raise FunctionFailed("has imports, and may have none")
    return module


class _Instance:
    def __init__(self, store: wasmtime.Store, module: wasmtime.Module) -> None:
        store.set_limits(memory_size=MEMORY_BYTES, table_elements=_MAX_TABLE_ELEMENTS, memories=1, tables=4)
        store.set_epoch_deadline(1 + round(SECONDS / _TICK))
        self._store, self._exports = store, wasmtime.Instance(store, module, []).exports(store)
        memory = self._exports.get("memory")
        if not isinstance(memory, wasmtime.Memory):
            raise FunctionFailed("does not export memory")
        self._memory = memory
        if self._call("lw_function_abi_version") != 1:
            raise FunctionFailed("was built for another version of the function interface than 1")

    def run(self, handler: str, arrays: Sequence[Any], rows: int) -> int:
        # Validity, offsets and values. Only strings and binaries have offsets.
        columns = [(each[0], each[1] if len(each) == 3 else None, each[-1]) for each in (a.buffers() for a in arrays)]
        header_bytes = _aligned(8 + 20 * len(arrays))
        size = header_bytes + sum(_aligned(buffer.size) for column in columns for buffer in column if buffer)
        if size > MEMORY_BYTES:
            raise FunctionFailed("has too little memory for one row")
        start = self._call("lw_buffer", size)
        if start == 0 or start % 8:
            raise FunctionFailed("gave no aligned buffer")
        self._check_bounds(start, size)
        header, at = [rows, len(arrays)], start + header_bytes
        for array, column in zip(arrays, columns, strict=True):
            header += [_NUMBERS[array.type], rows]
            for buffer in column:
                header.append(at if buffer else 0)
                if buffer:
                    self._memory.write(self._store, bytearray(buffer), at)
                    at += _aligned(buffer.size)
        self._memory.write(self._store, struct.pack(f"<{len(header)}I", *header), start)
        result = self._call(f"lw_call_{handler}", start)
        if result == 0:
            raise FunctionFailed("takes other arguments than those declared")
        return result

    def read_column(self, address: int, kind: Any, rows: int) -> Any:
        number, length, validity, offsets, values = struct.unpack("<5I", self._read(address, 20))
        if number != _NUMBERS[kind] or length != rows:
            raise FunctionFailed("returned another type than declared, or another number of rows than it was given")
        buffers = [self._read(validity, (rows + 7) // 8) if validity else None]
        if kind in (pa.string(), pa.binary()):
            ranges = self._read(offsets, 4 * (rows + 1))
            if ranges[:4].to_pybytes() != bytes(4):
                raise FunctionFailed("returned invalid Arrow data")
            buffers += [ranges, self._read(values, int.from_bytes(ranges[-4:].to_pybytes(), "little"))]
        else:
            buffers.append(self._read(values, (rows * kind.bit_width + 7) // 8))
        array = pa.Array.from_buffers(kind, rows, buffers)
        array.validate(full=True)
        return array

    def _read(self, start: int, length: int) -> Any:
        self._check_bounds(start, length)
        return pa.py_buffer(self._memory.read(self._store, start, start + length) if length else b"")

    def _check_bounds(self, start: int, length: int) -> None:
        if start + length > self._memory.data_len(self._store):
            raise FunctionFailed("gave a buffer outside its memory")

    def _call(self, name: str, *arguments: int) -> int:
        export = self._exports.get(name)
        if isinstance(export, wasmtime.Func):
            kind = export.type(self._store)
            if [*map(str, kind.params)] == ["i32"] * len(arguments) and [*map(str, kind.results)] == ["i32"]:
                return int(export(self._store, *arguments)) & _U32
        raise FunctionFailed(f"does not export {name} with the type that the interface gives it")


def _aligned(size: int) -> int:
    return (size + 7) // 8 * 8

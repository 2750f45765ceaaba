"""Wasm functions in filters and masks."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest

from engines import STAFF, Engine
from lakewarden import Denied, Function, Policy, _sandbox
from stubs import allow, function, module, source, with_function

ENGINES = pytest.mark.parametrize("engine", ["duckdb", "spark"])
FIRST = "(i32.add (local.get $batch) (i32.const 8))"
# An int column whose values are each one more than the last that this instance gave.
COUNTER = """
  (i32.store (i32.const 8) (i32.const 2))
  (i32.store (i32.const 12) (i32.load (local.get $batch)))
  (i32.store (i32.const 24) (i32.const 32))
  (loop $next
    (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (i32.const 1)))
    (i32.store offset=32 (i32.mul (local.get $i) (i32.const 4)) (i32.load (i32.const 0)))
    (br_if $next (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.load (local.get $batch)))))
  (i32.const 8)"""


def on_rows(body: str) -> bytes:
    """Passes the check on no rows."""
    return function(f"(if (i32.load (local.get $batch)) (then {body})) {FIRST}")


def read(adapter: Engine, path: Path, reply: Any, code: bytes, kinds: Sequence[str], columns: Any) -> Any:
    path.write_bytes(with_function(adapter.spell(reply), code, kinds[:-1], kinds[-1]))
    return adapter.read(Policy(path), sources=adapter.frames({STAFF: columns}))


def call(code: bytes, array: Any) -> Any:
    return _sandbox.call(Function("", "run", ("string",), "string", code), [array])


@ENGINES
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("boolean", True),
        ("int", -7),
        ("bigint", 2**40),
        ("double", 1.5),
        ("string", "é😀"),
        ("binary", b"\xff\0"),
        ("date", date(1969, 1, 2)),
    ],
)
def test_each_type_goes_in_and_comes_out(adapter: Engine, path: Path, kind: str, value: object) -> None:
    reply = allow(["a", "b"], masks={"b": "lw_f(`a`, 'lw_f(')"}, types=[kind, kind])
    result = read(adapter, path, reply, function(), [kind, "string", kind], {"a": [value, None], "b": [None, value]})
    assert set(adapter.rows(result)) == {(value, value), (None, None)}


@ENGINES
def test_filters_and_queries_call_it_and_strings_keep_its_name(adapter: Engine, path: Path) -> None:
    query = "SELECT lw_f(`a`) AS `a` FROM `main.hr.staff`"
    reply = allow(["a"], "lw_f(`a`) = 'lw_f('", query=query, sources=source(STAFF, a="string"))
    result = read(adapter, path, reply, function(), ["string"] * 2, {"a": ["lw_f(", "x"] * 10_000})
    assert adapter.rows(result) == [("lw_f(",)] * 10_000


@ENGINES
@pytest.mark.parametrize(("sql", "kinds"), [("lw_f(`a`)", ["int", "int"]), ("lw_f()", ["int"])])
def test_it_sees_null_and_keeps_no_state(adapter: Engine, path: Path, sql: str, kinds: list[str]) -> None:
    columns = {"a": pa.array([None], pa.int32())}
    first, second = (
        read(adapter, path, allow(["a"], masks={"a": sql}), function(COUNTER), kinds, columns) for _ in "12"
    )
    assert [adapter.rows(result) for result in (first, second, first)] == [[(1,)]] * 3


@ENGINES
def test_govern_calls_it_too(adapter: Engine, path: Path) -> None:
    path.write_bytes(with_function(adapter.spell(allow(["a"], "lw_f(`a`)")), function(), ["boolean"], "boolean"))
    assert adapter.rows(adapter.govern({"a": [True, False]}, Policy(path))) == [(True,)]


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_macro_does_not_stand_in_for_it(adapter: Engine, path: Path) -> None:
    adapter.host.sql("CREATE MACRO lw_f(a) AS TRUE")
    result = read(adapter, path, allow(["a"], "lw_f(`a`)"), function(), ["boolean"] * 2, {"a": [True, False]})
    assert adapter.rows(result) == [(True,)]


@ENGINES
def test_a_trap_fails_the_query_and_quotes_no_value(adapter: Engine, path: Path) -> None:
    reply = allow(["a"], masks={"a": "lw_f(`a`)"})
    result = read(adapter, path, reply, on_rows("unreachable"), ["string"] * 2, {"a": ["hidden"]})
    with pytest.raises(Exception, match="the Wasm function run stopped on a panic") as failure:
        adapter.rows(result)
    assert "hidden" not in str(failure.value)


@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (b"(module)", "not a WebAssembly module"),
        (function()[:-3], "not valid WebAssembly"),
        (function(version=2), "another version"),
        (function(head='(import "env" "f" (func))'), "has imports"),
        (function().replace(b"lw_call_run", b"lw_call_ran"), "does not export lw_call_run"),
        (function("(i32.const 0)"), "other arguments"),
        (function(COUNTER), "another type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_code_that_does_not_fit_denies(adapter: Engine, path: Path, code: bytes, reason: str) -> None:
    with pytest.raises(Denied, match=reason):
        read(adapter, path, allow(["a"], masks={"a": "lw_f(`a`)"}), code, ["string"] * 2, {"a": ["x"]})


@pytest.mark.parametrize("engine", ["polars"])
def test_polars_denies(adapter: Engine, path: Path) -> None:
    with pytest.raises(Denied):
        read(adapter, path, allow(["a"], masks={"a": "lw_f(`a`)"}), function(), ["string"] * 2, {"a": ["x"]})


def test_a_module_without_the_code_denies(path: Path) -> None:
    entry = {"module": "0" * 64, "handler": "run", "parameters": [], "returns": "int"}
    path.write_bytes(module(allow(["a"], functions={"lw_f": entry})))
    assert "lacks the code" in Policy(path).decide("ann", "select", STAFF, features=["functions"]).reasons[0]


def field(number: int) -> str:
    return f"(i32.add (local.get $batch) (i32.const {8 + 4 * number}))"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("(loop $again (br $again))", "took more than"),
        ("(if (i32.lt_s (memory.grow (i32.const 4096)) (i32.const 0)) (then unreachable))", "panic"),
        (f"(i32.store {field(1)} (i32.const 2))", "another number of rows"),
        (f"(i32.store {field(4)} (i32.const -1))", "outside its memory"),
        (f"(i32.store (i32.load {field(3)}) (i32.const 1))", "invalid Arrow data"),
        (f"(i32.store8 (i32.load {field(4)}) (i32.const 255))", "invalid Arrow data"),
    ],
)
def test_a_call_keeps_to_the_limits(body: str, reason: str, monkeypatch: pytest.MonkeyPatch) -> None:
    if "loop" in body:
        monkeypatch.setattr(_sandbox, "SECONDS", 0.1)
    with pytest.raises(_sandbox.FunctionFailed, match=reason):
        call(on_rows(body), pa.array(["ab"]))


def test_large_input_is_split_and_slices_start_at_their_first_row(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_sandbox, "MEMORY_BYTES", 1 << 20)
    at_most = on_rows("(if (i32.gt_u (i32.load (local.get $batch)) (i32.const 8192)) (then unreachable))")
    for values in [None if n % 3 else str(n) for n in range(20_000)], [str(n) * 100_000 for n in range(30)]:
        assert call(at_most, pa.array(values, pa.large_string())[3:]).to_pylist() == values[3:]

"""A source's column types against the catalog's."""

from collections.abc import Callable
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pytest

from engines import Engine
from lakewarden import Denied, Policy
from stubs import allow

Replying = Callable[[object], Policy]
NOON = datetime(2024, 1, 2, 12, tzinfo=timezone.utc)
NAIVE = NOON.replace(tzinfo=None)


def govern(adapter: Engine, replying: Replying, column: Any, kind: str, *, is_read: bool) -> Any:
    # The string holds the column's name, and does not read it.
    reply = allow(["v"], "`v` IS NULL OR `v` IS NOT NULL" if is_read else "'`v`' <> ''", types=[kind])
    return adapter.govern({"v": column}, replying(adapter.spell(reply)))


@pytest.mark.parametrize(
    ("column", "kind", "expected"),
    [
        ([7], "int", pa.array([7], pa.int32())),
        (pa.array([7], pa.int8()), "bigint", pa.array([7])),
        ([7], "double", pa.array([7.0])),
        ([7], "decimal(10,2)", pa.array([Decimal(7)], pa.decimal128(10, 2))),
        ([Decimal("1.5")], "decimal(10,2)", pa.array([Decimal("1.5")], pa.decimal128(10, 2))),
        (pa.array([1.5], pa.float32()), "double", pa.array([1.5])),
        (pa.nulls(1), "date", pa.array([None], pa.date32())),
        (pa.array([NAIVE], pa.timestamp("ms")), "timestamp_ntz", pa.array([NAIVE])),
        ([True], "boolean", pa.array([True])),
        ([1], "", pa.array([1])),
    ],
)
def test_casts_what_loses_nothing(adapter: Engine, replying: Replying, column: Any, kind: str, expected: Any) -> None:
    assert adapter.arrow(govern(adapter, replying, column, kind, is_read=True))["v"].combine_chunks() == expected


@pytest.mark.parametrize(
    ("value", "kind"), [(NOON, "timestamp"), (b"a", "binary"), ([1], "array<int>"), ({"a": 1}, "struct<a:int>")]
)
def test_takes_the_catalogs_own_type(adapter: Engine, replying: Replying, value: object, kind: str) -> None:
    assert adapter.rows(govern(adapter, replying, [value], kind, is_read=True)) == [(value,)]


@pytest.mark.parametrize(("value", "kind"), [(2**32 + 1, "int"), (1000, "decimal(4,2)")])
def test_a_cast_that_overflows_fails(adapter: Engine, replying: Replying, value: int, kind: str) -> None:
    result = govern(adapter, replying, [value], kind, is_read=True)
    with pytest.raises(Exception, match=r"(?i)conversion|overflow|out_of_range|precision"):
        adapter.rows(result)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (7, "string"),
        ("7", "int"),
        (1, "boolean"),
        (1.5, "decimal(10,2)"),
        (1.5, "int"),
        (1.5, "float"),
        (Decimal("1.555"), "decimal(10,2)"),
        (NAIVE, "timestamp"),
        (NOON, "timestamp_ntz"),
        (NAIVE, "date"),
        ("2024-01-02", "date"),
    ],
)
def test_another_type_denies_only_where_it_is_read(
    adapter: Engine, replying: Replying, value: object, kind: str
) -> None:
    assert adapter.rows(govern(adapter, replying, [value], kind, is_read=False)) == [(value,)]
    with pytest.raises(Denied, match=r"the column 'v' of main\.hr\.staff is \S.* in the source") as denial:
        govern(adapter, replying, [value], kind, is_read=True)
    assert str(denial.value).endswith(f"and {kind} in the catalog")


@pytest.mark.parametrize(
    ("value", "kind"), [([1], "int"), ([1], "string"), (1, "array<int>"), (date(2024, 1, 2), "int"), (True, "date")]
)
def test_plainly_another_kind_always_denies(adapter: Engine, replying: Replying, value: object, kind: str) -> None:
    with pytest.raises(Denied, match="in the catalog"):
        govern(adapter, replying, [value], kind, is_read=False)


@pytest.mark.parametrize("engine", ["duckdb", "polars"])
def test_nanoseconds_deny_where_they_are_read(adapter: Engine, replying: Replying) -> None:
    with pytest.raises(Denied, match="timestamp_ntz in the catalog"):
        govern(adapter, replying, pa.array([1], pa.timestamp("ns")), "timestamp_ntz", is_read=True)


@pytest.mark.parametrize("engine", ["spark"])
def test_no_cast_wraps_outside_ansi_mode(adapter: Engine, replying: Replying) -> None:
    adapter.host.conf.set("spark.sql.ansi.enabled", "false")
    try:
        assert adapter.rows(adapter.govern({"v": [2**32]}, replying(allow(["v"], types=["int"])))) == [(2**32,)]
    finally:
        adapter.host.conf.unset("spark.sql.ansi.enabled")

from collections.abc import Callable

import duckdb
import pyarrow
import pytest

from lakewarden import Denied, Policy
from lakewarden.duckdb import govern
from stubs import allow

Connection = duckdb.DuckDBPyConnection
Replying = Callable[[object], Policy]
EU = allow(["r"], "\"r\" = 'EU'")


@pytest.fixture
def connection() -> Connection:
    return duckdb.connect()


def rows(source: duckdb.DuckDBPyRelation, policy: Policy) -> object:
    return govern(source, policy, principal="ann", table="t").fetchall()


def test_a_columns_collation_does_not_widen_a_filter(connection: Connection, replying: Replying) -> None:
    connection.sql("CREATE TABLE t (r VARCHAR COLLATE nocase); INSERT INTO t VALUES ('EU'), ('eu')")
    assert rows(connection.table("t"), replying(EU)) == [("EU",)]


def test_an_enum_compares_as_text(connection: Connection, replying: Replying) -> None:
    source = connection.sql("SELECT 'z'::ENUM('z', 'a') AS r, 'a'::ENUM('z', 'a') AS s")
    assert rows(source, replying(allow(["r", "s"], '"r" < "s"'))) == []


@pytest.mark.parametrize(("name", "value"), [("default_collation", "nocase"), ("integer_division", "true")])
def test_a_setting_denies_only_where_there_is_sql_to_change(
    connection: Connection, replying: Replying, name: str, value: str
) -> None:
    connection.sql(f"SET {name} = '{value}'")
    source = connection.sql("SELECT 'eu' AS r")
    assert rows(source, replying(allow(["r"]))) == [("eu",)]
    with pytest.raises(Denied, match=name):
        rows(source, replying(EU))


def test_a_repeated_name_does_not_stand_in_for_another(connection: Connection, replying: Replying) -> None:
    # DuckDB renames the second `a` to `a_1`.
    source = connection.sql("SELECT 1 AS a, 2 AS a, 3 AS a_1")
    assert rows(source, replying(allow(["a_1"]))) == [(3,)]


def test_the_source_may_be_a_join(connection: Connection, replying: Replying) -> None:
    source = connection.sql("SELECT 1 AS id").join(connection.sql("SELECT 1 AS id, 'EU' AS r"), "id")
    assert rows(source, replying(EU)) == [("EU",)]


def test_a_stream_is_left_unread(connection: Connection, replying: Replying) -> None:
    source = connection.from_arrow(pyarrow.table({"r": ["EU", "US"]}).to_reader())
    assert rows(source, replying(EU)) == [("EU",)]


def test_later_steps_see_only_the_result(connection: Connection, replying: Replying) -> None:
    source = connection.sql("SELECT 'raw' AS r, 1 AS unknown")
    governed = govern(source, replying(allow(["r"], masks={"r": "'*'"})), principal="ann", table="t")
    assert governed.filter("r = 'raw'").fetchall() == []
    with pytest.raises(duckdb.BinderException):
        governed.filter("unknown = 1")

from collections.abc import Callable

import duckdb
import pyarrow
import pytest

import stubs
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


def test_a_macro_does_not_stand_in_for_a_function(connection: Connection, replying: Replying) -> None:
    connection.sql("CREATE MACRO md5(text) AS text")
    source = connection.sql("SELECT 'EU' AS r")
    assert rows(source, replying(allow(["r"], masks={"r": "lower('md5(')"}))) == [("md5(",)]
    with pytest.raises(Denied, match="macro 'md5'"):
        rows(source, replying(allow(["r"], masks={"r": 'md5("r")'})))


LOOKUP = allow(["r"], '"r" NOT IN (SELECT "x" FROM "a.b.c")', sources=stubs.source("a.b.c", x="string"))


def test_lookups_need_scalar_subqueries_to_fail(connection: Connection, replying: Replying) -> None:
    connection.sql("SET scalar_subquery_error_on_multiple_rows = false")
    source = connection.sql("SELECT 'EU' AS r, 'US' AS x")
    assert rows(source, replying(EU)) == [("EU",)]
    with pytest.raises(Denied, match="scalar_subquery"):
        govern(source, replying(LOOKUP), principal="ann", table="t", lookups={"a.b.c": source})


def test_a_mapping_table_may_be_arrow_data_but_not_from_another_connection(
    connection: Connection, replying: Replying
) -> None:
    source, policy = connection.sql("SELECT unnest(?) AS r", params=[["EU", "US"]]), replying(LOOKUP)
    stream = pyarrow.table({"x": ["US"]}).to_reader()
    result = govern(source, policy, principal="ann", table="t", lookups={"a.b.c": stream})
    assert result.fetchall() == [("EU",)]
    # A stream that is used up must not pass for an empty mapping table.
    with pytest.raises(duckdb.Error, match="consumed"):
        result.fetchall()
    foreign = duckdb.connect().sql("SELECT 'US' AS x")
    with pytest.raises(Denied, match="another connection"):
        govern(source, policy, principal="ann", table="t", lookups={"a.b.c": foreign})


def test_each_source_is_scanned_only_where_it_is_named(connection: Connection, replying: Replying) -> None:
    connection.sql("CREATE TABLE facts AS SELECT 'EU' AS r; CREATE TABLE mapping AS SELECT 'US' AS x")
    lookups = {"a.b.c": connection.table("mapping")}
    result = govern(connection.table("facts"), replying(LOOKUP), principal="ann", table="t", lookups=lookups)
    [(_, plan)] = connection.sql(f"EXPLAIN (FORMAT json) {result.sql_query()}").fetchall()
    assert (plan.count("facts"), plan.count("mapping")) == (1, 1)

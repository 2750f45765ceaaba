"""Three-level names among DuckDB's own databases, schemas and cursors."""

from pathlib import Path
from typing import Any

import duckdb
import pytest

from lakewarden import Denied, Policy
from lakewarden.duckdb import attach
from stubs import allow, listing, router, source

Connection = duckdb.DuckDBPyConnection
RAW = "CREATE SCHEMA hr; CREATE TABLE hr.staff AS FROM (VALUES ('Ada'), ('Chen')) v(name)"


@pytest.fixture
def policy(path: Path) -> Policy:
    replies = {
        "list_tables": listing("main.hr.staff", "shop.hr.staff", "main.default.plain", "system.a.b"),
        "bob": allow(["name"], "\"name\" = 'Chen'"),
        "ann": allow(["name"], "\"name\" = 'Ada'"),
    }
    path.write_bytes(router(replies))
    return Policy(path)


def everything(connection: Connection, policy: Policy, principal: str = "ann") -> Any:
    return attach(connection, policy, principal=principal, sources=lambda _: connection.table("hr.staff"))


def names(connection: Connection, table: str = "main.hr.staff") -> list[str]:
    return [name for (name,) in connection.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()]


def contents(connection: Connection) -> object:
    views = "SELECT database_name, view_name FROM duckdb_views() WHERE NOT internal"
    return (
        connection.sql(f"{views} UNION ALL SELECT database_name, schema_name FROM duckdb_schemas()")
        .sort("*")
        .fetchall()
    )


def test_rows_are_not_copied_and_detach_leaves_nothing(policy: Policy) -> None:
    connection = duckdb.connect().execute(RAW)
    before = contents(connection)
    with everything(connection, policy) as attached:
        connection.execute("INSERT INTO hr.staff VALUES ('Ada')")
        assert names(connection) == names(connection, "shop.hr.staff") == ["Ada", "Ada"]
        assert "cannot give it that name" in attached.left_out["system.a.b"]
    assert contents(connection) == before


def test_the_schema_default_is_also_duckdbs_main(policy: Policy) -> None:
    connection = duckdb.connect().execute(f"{RAW}; CREATE TABLE plain AS FROM hr.staff")
    assert attach(connection, policy, principal="ann").tables == ("main.hr.staff", "main.default.plain")
    assert names(connection, "main.default.plain") == ["Ada"]


def test_each_cursor_has_its_own_principal(policy: Policy) -> None:
    database = duckdb.connect().execute(RAW)
    ann, bob = database.cursor(), database.cursor()
    anns, _ = everything(ann, policy), everything(bob, policy, "bob")
    assert (names(ann), names(bob)) == (["Ada"], ["Chen"])
    anns.detach()
    assert names(bob) == names(bob, "shop.hr.staff") == ["Chen"]
    for other in database, ann:
        with pytest.raises(duckdb.CatalogException):
            names(other)


@pytest.mark.parametrize("catalog", ["main", "shop"])
@pytest.mark.parametrize("prefix", ["", "hr."])
def test_a_governed_table_does_not_stand_in_for_its_raw_namesake(path: Path, catalog: str, prefix: str) -> None:
    staff, banned = f"{catalog}.hr.staff", f"{catalog}.hr.banned"
    row_filter = f'"name" NOT IN (SELECT "who" FROM "{banned}")'
    replies = {
        "list_tables": listing(banned, staff),
        staff: allow(["name"], row_filter, sources=source(banned, who="string")),
        banned: allow(["who"], "FALSE"),
    }
    path.write_bytes(router(replies))
    connection = duckdb.connect().execute(f"{RAW}; CREATE TABLE {prefix}banned AS SELECT 'Chen' AS who")
    sources = {staff: connection.table("hr.staff"), banned: connection.table(f"{prefix}banned")}
    attach(connection, Policy(path), principal="ann", sources=sources)
    assert (names(connection, staff), names(connection, banned)) == (["Ada"], [])


@pytest.mark.parametrize("catalog", ["main", "shop"])
def test_a_raw_table_under_a_governed_name_denies(policy: Policy, catalog: str) -> None:
    connection = duckdb.connect().execute(f"{RAW}; ATTACH ':memory:' AS shop; CREATE SCHEMA {catalog}.hr")
    connection.execute(f"CREATE TABLE {catalog}.hr.STAFF AS FROM memory.hr.staff")
    before = contents(connection)
    with pytest.raises(Denied, match=f"has its own {catalog}.hr.staff"):
        everything(connection, policy)
    assert contents(connection) == before


@pytest.mark.parametrize("read_only", [False, True])
def test_a_database_file_keeps_no_way_to_the_rows(policy: Policy, tmp_path: Path, read_only: bool) -> None:
    file = tmp_path / "raw.db"
    duckdb.connect(file).execute(RAW).close()
    for principal, expected in ("ann", ["Ada"]), ("bob", ["Chen"]):
        with duckdb.connect(file, read_only=read_only) as connection:
            with pytest.raises(duckdb.CatalogException):
                names(connection)
            for _ in range(2):
                attached = everything(connection, policy, principal)
                assert names(connection) == names(connection, "shop.hr.staff") == expected
                assert names(connection, "hr.staff") == ["Ada", "Chen"]
            if principal == "bob":
                attached.detach()
                assert connection.sql("SELECT current_database()").fetchall() == [("raw",)]
                assert connection.sql("FROM duckdb_views() WHERE NOT internal").fetchall() == []


def test_a_rollback_cannot_be_part_of_it(policy: Policy) -> None:
    connection = duckdb.connect().execute(RAW)
    everything(connection, policy)
    connection.begin()
    with pytest.raises(Denied, match="transaction"):
        everything(connection, policy, "bob")
    connection.rollback()
    everything(connection, policy, "bob")
    assert names(connection) == ["Chen"]


def test_works_where_external_access_is_off(policy: Policy) -> None:
    connection = duckdb.connect(config={"enable_external_access": False, "lock_configuration": True}).execute(RAW)
    everything(connection, policy)
    assert names(connection) == names(connection, "shop.hr.staff") == ["Ada"]

"""What `attach` does in DuckDB and in Spark."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest

from engines import STAFF, Engine
from lakewarden import Denied, Policy
from servers import Mock
from stubs import allow, listing, router

pytestmark = pytest.mark.parametrize("engine", ["duckdb", "spark"])
SALES, SECRET, MISSING = "shop.eu.staff", "main.hr.secret", "main.hr.missing"
RAW = {STAFF: {"name": ["Ada", "Chen"]}, SALES: {"name": ["Ola"]}, SECRET: {"name": ["x"]}}


def module(adapter: Engine) -> bytes:
    replies = {
        '"ann", "action": "list_tables"': listing(MISSING, SECRET, STAFF, SALES),
        '"bob", "action": "list_tables"': listing(STAFF),
        '"bob"': allow(["name"], "`name` = 'Chen'"),
        STAFF: allow(["name"], "`name` = 'Ada'"),
        SALES: allow(["name"], masks={"name": "upper(`name`)"}),
        MISSING: allow(["name"]),
    }
    return router(adapter.spell(replies))


@pytest.fixture
def policy(adapter: Engine, path: Path) -> Policy:
    path.write_bytes(module(adapter))
    return Policy(path)


def plain(adapter: Engine, name: str) -> Any:
    """The rows that the connection or session itself has under that name."""
    return adapter.rows(adapter.host.sql(f"SELECT * FROM {name if adapter.name == 'duckdb' else f'`{name}`'}"))


def test_tells_what_it_attached_and_why_not_the_rest(adapter: Engine, policy: Policy) -> None:
    attached = adapter.attach(policy, sources=adapter.frames(RAW))
    assert attached.tables == (STAFF, SALES)
    assert attached.left_out == {
        MISSING: "the raw rows of main.hr.missing are needed: pass them in `sources`",
        SECRET: "no grant",
    }
    assert (plain(adapter, STAFF), plain(adapter, SALES)) == ([("Ada",)], [("OLA",)])
    with pytest.raises(Exception, match="secret"):
        attached.sql(f"SELECT * FROM {SECRET}")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT staff.name FROM Main.`HR` . /* a.b.c */ staff", [("Ada",)]),
        ("SELECT a.name, b.name FROM main.hr.staff a CROSS JOIN shop.eu.staff AS b", [("Ada", "OLA")]),
        ("SELECT '😀 main.hr.staff', (SELECT max(name) FROM main.hr.staff)", [("😀 main.hr.staff", "Ada")]),
        ("WITH staff AS (SELECT * FROM shop.eu.staff) SELECT * FROM staff, main.hr.staff s", [("OLA", "Ada")]),
        ("SELECT 1 WHERE EXISTS (SELECT 1 FROM main.hr.staff WHERE name = 'Chen')", []),
        ("TABLE main.hr.staff", [("Ada",)]),
    ],
)
def test_queries_use_three_level_names(adapter: Engine, policy: Policy, query: str, expected: object) -> None:
    assert adapter.rows(adapter.attach(policy, sources=adapter.frames(RAW)).sql(adapter.spell(query))) == expected


def test_queries_take_parameters_and_can_describe(adapter: Engine, policy: Policy) -> None:
    attached = adapter.attach(policy, sources=adapter.frames(RAW))
    assert adapter.rows(attached.sql(f"SELECT * FROM {STAFF} WHERE name = ?", ["Ada"])) == [("Ada",)]
    assert [row[0] for row in adapter.rows(attached.sql(f"DESCRIBE {STAFF}"))] == ["name"]
    assert "name" in str(adapter.rows(attached.sql(f"EXPLAIN SELECT * FROM {STAFF}")))


def test_a_later_call_replaces_the_set(adapter: Engine, policy: Policy) -> None:
    anns = adapter.attach(policy, sources=adapter.frames(RAW))
    bobs = adapter.attach(policy, "bob", sources=adapter.frames(RAW))
    with pytest.raises(Denied, match="replaced"):
        anns.sql(f"SELECT * FROM {STAFF}")
    anns.detach()
    assert adapter.rows(bobs.sql(f"SELECT * FROM {STAFF}")) == plain(adapter, STAFF) == [("Chen",)]
    with pytest.raises(Exception, match=r"shop"):
        plain(adapter, SALES)


def test_each_cursor_or_session_keeps_its_principal(adapter: Engine, policy: Policy) -> None:
    other = Engine(adapter.name, None)
    other.host = adapter.host.cursor() if adapter.name == "duckdb" else adapter.host.newSession()
    adapter.attach(policy, sources=adapter.frames(RAW))
    with other.attach(policy, "bob", sources=other.frames(RAW)):
        assert (plain(adapter, STAFF), plain(other, STAFF)) == ([("Ada",)], [("Chen",)])
    assert plain(adapter, STAFF) == [("Ada",)]


@pytest.mark.parametrize("ending", ["denial", "error", "block"])
def test_nothing_stays_after(adapter: Engine, policy: Policy, ending: str) -> None:
    attached = adapter.attach(policy, sources=adapter.frames(RAW))
    if ending == "denial":
        with pytest.raises(Denied, match="no grant"):
            adapter.attach(policy, "eve", sources={})
    elif ending == "error":
        with pytest.raises(KeyError):
            adapter.attach(policy, sources={}.__getitem__)
    else:
        with attached:
            assert plain(adapter, STAFF)
    with pytest.raises(Exception, match=r"does not exist|cannot be found"):
        plain(adapter, STAFF)


def test_without_sources_it_takes_the_engines_own_tables(adapter: Engine, policy: Policy) -> None:
    adapter.host.sql("CREATE SCHEMA hr")
    try:
        adapter.host.sql("CREATE VIEW hr.Staff AS SELECT 'Ada' AS name UNION ALL SELECT 'Chen'")
        for _ in range(2):
            attached = adapter.attach(policy)
            assert (attached.tables, plain(adapter, STAFF)) == ((STAFF,), [("Ada",)])
            assert "has no table for them" in attached.left_out[SALES]
        assert adapter.attach(policy, sources={}).tables == ()
    finally:
        adapter.host.sql("DROP SCHEMA hr CASCADE")


def test_reports_once_and_fetches_a_table_at_its_first_use(adapter: Engine, mock: Mock) -> None:
    mock.module, query = module(adapter), "SELECT `name` FROM `main`.`hr`.`staff`"
    mock.offer(query, pa.table(RAW[STAFF]))
    attached = adapter.attach(mock.policy(interval=0), sources=adapter.frames({SALES: RAW[SALES]}))
    assert attached.tables == (STAFF, SALES)
    assert "status 403" in attached.left_out[MISSING]
    [batch] = mock.reports
    expected = [("", True), (MISSING, True), (SECRET, False), (STAFF, True), (SALES, True)]
    assert [(report["resource"], report["allow"]) for report in batch] == expected
    assert (mock.requests.count("policy.wasm"), mock.fetches.count((query, None))) == (1, 0)
    for _ in range(2):
        assert adapter.rows(attached.sql(f"SELECT * FROM {STAFF} a, {STAFF} b")) == [("Ada", "Ada")]
    assert mock.fetches.count((query, None)) == 1


def test_a_fetch_that_fails_later_fails_the_query(adapter: Engine, mock: Mock) -> None:
    mock.module = module(adapter)
    mock.offer("SELECT `name` FROM `main`.`hr`.`staff`", pa.table(RAW[STAFF]))
    attached = adapter.attach(mock.policy())
    mock.statuses["rows"] = 403
    with pytest.raises(Exception, match="cannot be fetched"):
        adapter.rows(attached.sql(f"SELECT * FROM {STAFF}"))


def test_a_refused_report_attaches_nothing(adapter: Engine, mock: Mock) -> None:
    mock.module, mock.statuses = module(adapter), {"decisions": 403}
    with pytest.raises(Denied, match="refused the decision's report"):
        adapter.attach(mock.policy(), sources=adapter.frames(RAW))

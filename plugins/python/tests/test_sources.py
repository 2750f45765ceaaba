"""Mapping tables and views, in every engine."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pytest

from engines import STAFF, Engine
from lakewarden import Denied, Policy
from servers import Mock
from stubs import allow, echo, module, source

Replying = Callable[[object], Policy]
REGIONS = "main.hr.regions"
PEOPLE = {"name": ["Ada", "Ada", "Chen", "Ola"], "region": ["EU", "EU", "US", None]}
MAPPING = {"who": ["ann", "ann", "bob", "ann"], "area": ["EU", "EU", "US", None]}
EU = [("Ada", "EU")] * 2
VIEW = allow(
    ["name"],
    masks={"name": "upper(`name`)"},
    query="SELECT `name`, `region` FROM `main.hr.staff` WHERE `region` <> '{US}'",
    row_filter="`region` = 'US'",
    sources=source(STAFF, name="string", region="string"),
)


def lookup(adapter: Engine) -> Any:
    """What the module says for a filter that looks up ann's regions."""
    hers = "SELECT DISTINCT `area` FROM `main.hr.regions` WHERE `who` = 'ann'"
    reply = allow([*PEOPLE], f"EXISTS ({hers} AND `area` = `region`)", types=["string"] * 2, lookups=[REGIONS])
    sources = source(REGIONS, who="string", area="string")
    if adapter.name == "polars":
        join = f"LEFT JOIN ({hers}) AS m ON s.`region` = m.`area`"
        query = f"SELECT s.`name`, s.`region`, m.`area` FROM `main.hr.staff` AS s {join}"
        reply |= {"row_filter": "`area` IS NOT NULL", "query": query}
        sources |= source(STAFF, name="string", region="string")
    return adapter.spell(reply | {"sources": sources})


def test_each_call_asks_for_what_its_engine_can_enforce(adapter: Engine, path: Any) -> None:
    path.write_bytes(echo())
    functions = "" if adapter.name == "polars" else ", 'functions'"
    for call, features in {"govern": f"'lookups'{functions}", "read": f"'lookups', 'views'{functions}"}.items():
        with pytest.raises(Denied) as denial:
            adapter.govern(PEOPLE, Policy(path)) if call == "govern" else adapter.read(Policy(path))
        assert f"'features': [{features}]" in str(denial.value)


def test_a_mapping_table_is_matched_in_any_case_and_order(adapter: Engine, replying: Replying) -> None:
    mapping = {"AREA": MAPPING["area"], "region": ["US"] * 4, "Who": MAPPING["who"]}
    lookups = adapter.frames({"Main.`HR`.Regions": mapping, "main.hr.unused": MAPPING})
    assert adapter.rows(adapter.govern(PEOPLE, replying(lookup(adapter)), lookups=lookups)) == EU


@pytest.mark.parametrize(
    ("mapping", "reason"),
    [
        (None, "raw rows of main.hr.regions are needed: pass them in `lookups`"),
        ({"who": ["ann"]}, "lacks the column 'area', which the catalog declares for main.hr.regions"),
        ({"who": ["ann"], "area": [1]}, "'area' of main.hr.regions is .* in the source, and string in the catalog"),
    ],
)
def test_a_mapping_table_that_does_not_fit_denies(
    adapter: Engine, replying: Replying, mapping: object, reason: str
) -> None:
    with pytest.raises(Denied, match=reason):
        adapter.govern(PEOPLE, replying(lookup(adapter)), lookups=adapter.frames({REGIONS: mapping} if mapping else {}))


@pytest.mark.parametrize("names", [["regions"], [REGIONS, REGIONS.upper()]])
def test_a_name_must_be_whole_and_given_once(adapter: Engine, replying: Replying, names: list[str]) -> None:
    with pytest.raises(ValueError, match=names[-1]):
        adapter.govern(PEOPLE, replying(lookup(adapter)), lookups=adapter.frames(dict.fromkeys(names, MAPPING)))


@pytest.mark.parametrize("engine", ["duckdb", "spark"])
def test_a_collation_does_not_widen_a_lookup(adapter: Engine, replying: Replying) -> None:
    collation = "nocase" if adapter.name == "duckdb" else "UTF8_LCASE"
    mapping = adapter.host.sql(f"SELECT 'ann' AS who, 'eu' COLLATE {collation} AS area")
    assert adapter.rows(adapter.govern(PEOPLE, replying(lookup(adapter)), lookups={REGIONS: mapping})) == []


@pytest.mark.parametrize("engine", ["duckdb", "spark"])
def test_nothing_in_the_session_stands_in_for_a_source(adapter: Engine, replying: Replying) -> None:
    name, policy = adapter.spell("`main.hr.regions`"), replying(lookup(adapter))
    adapter.host.sql(f"CREATE TEMPORARY VIEW {name} AS SELECT 'ann' AS who, 'US' AS area")
    try:
        assert adapter.rows(adapter.govern(PEOPLE, policy, lookups=adapter.frames({REGIONS: MAPPING}))) == EU
        with pytest.raises(Denied, match=REGIONS):
            adapter.govern(PEOPLE, policy)
        # It is still there, and may be given as the source.
        lookups = {REGIONS: adapter.host.sql(f"SELECT * FROM {name}")}
        assert adapter.rows(adapter.govern(PEOPLE, policy, lookups=lookups)) == [("Chen", "US")]
    finally:
        adapter.host.sql(f"DROP VIEW {name}")


def test_two_results_keep_their_own_mapping_tables(adapter: Engine, replying: Replying) -> None:
    policy = replying(lookup(adapter))
    first, second = (
        adapter.govern(PEOPLE, policy, lookups=adapter.frames({REGIONS: {"who": ["ann"], "area": [area]}}))
        for area in ("EU", "US")
    )
    assert (adapter.rows(first), adapter.rows(second)) == (EU, [("Chen", "US")])
    if adapter.name != "polars":
        assert adapter.rows(first.union(second)) == [*EU, ("Chen", "US")]
        views = "SHOW VIEWS" if adapter.name == "spark" else "FROM duckdb_views() WHERE NOT internal"
        assert adapter.host.sql(views).shape[0] == 0 if adapter.name == "duckdb" else adapter.host.sql(views).isEmpty()


@pytest.mark.parametrize("engine", ["duckdb", "spark"])
def test_a_scalar_subquery_with_two_rows_fails(adapter: Engine, replying: Replying) -> None:
    mask = "(SELECT `who` FROM `main.hr.regions` WHERE `area` = `region`)"
    reply = allow([*PEOPLE], masks={"name": mask}, sources=source(REGIONS, who="string", area="string"))
    policy, once = replying(adapter.spell(reply)), {"who": ["ann"], "area": ["US"]}
    found = adapter.rows(adapter.govern(PEOPLE, policy, lookups=adapter.frames({REGIONS: once})))
    assert found == [("ann", "US"), (None, "EU"), (None, "EU"), (None, None)]
    result = adapter.govern(PEOPLE, policy, lookups=adapter.frames({REGIONS: MAPPING}))
    with pytest.raises(Exception, match=r"(?i)more than one row"):
        adapter.rows(result)


@pytest.mark.parametrize("engine", ["duckdb", "spark"])
def test_a_table_can_be_its_own_mapping_table(adapter: Engine, replying: Replying) -> None:
    row_filter = "`region` IN (SELECT s.`region` FROM `main.hr.staff` AS s WHERE s.`name` = 'Ada')"
    reply = allow([*PEOPLE], row_filter, lookups=[STAFF], sources=source(STAFF, name="string", region="string"))
    assert adapter.rows(adapter.govern(PEOPLE, replying(adapter.spell(reply)))) == EU


def test_read_takes_a_function_and_asks_once_for_each_table(adapter: Engine, replying: Replying) -> None:
    asked: list[str] = []

    def find(name: str) -> Any:
        asked.append(name)
        return adapter.frame({STAFF: PEOPLE, REGIONS: MAPPING}[name])

    assert adapter.rows(adapter.read(replying(lookup(adapter)), "MAIN.hr.`Staff`", sources=find)) == EU
    assert sorted(asked) == [REGIONS, STAFF]


def test_read_runs_a_views_query_and_shows_only_its_columns(adapter: Engine, replying: Replying) -> None:
    policy = replying(adapter.spell(VIEW))
    result = adapter.read(policy, "main.hr.names", sources=adapter.frames({STAFF: PEOPLE}))
    assert adapter.arrow(result).to_pydict() == {"name": ["CHEN"]}
    # The view's own rows would not have the base table's filters in them.
    with pytest.raises(Denied, match=r"raw rows of main\.hr\.staff are needed: pass them in `sources`"):
        adapter.read(policy, "main.hr.names", sources=adapter.frames({"main.hr.names": PEOPLE}))


def test_a_view_may_read_no_table(adapter: Engine, replying: Replying) -> None:
    assert adapter.rows(adapter.read(replying(adapter.spell(allow(["n"], query="SELECT 1 AS `n`"))))) == [(1,)]


def test_a_server_gives_only_what_the_caller_does_not(adapter: Engine, mock: Mock) -> None:
    mock.module = module(lookup(adapter))
    own = f"part of {STAFF}" if adapter.name == "polars" else "SELECT `name`, `region` FROM `main`.`hr`.`staff`"
    views = {name: pa.array(values, pa.string_view()) for name, values in MAPPING.items()}
    mock.offer(f"part of {REGIONS}", pa.table(views))
    mock.offer(own, pa.table(PEOPLE))
    assert adapter.rows(adapter.govern(PEOPLE, mock.policy(), workspace="prod")) == EU
    assert adapter.rows(adapter.read(mock.policy(), sources=adapter.frames({REGIONS: MAPPING}).get)) == EU
    assert mock.fetches == [(f"part of {REGIONS}", "prod"), (own, None)]


@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("fault", [403, 307, 503, "no marker", "cut", "empty", "ends like a marker"])
def test_rows_that_are_refused_or_incomplete_deny(adapter: Engine, mock: Mock, fault: int | str) -> None:
    mock.module, query = module(allow(["n"])), "SELECT `n` FROM `main`.`hr`.`staff`"
    mock.offer(query, pa.table({"n": pa.array([-1, 0] if fault == "ends like a marker" else [1, 2], pa.int32())}))
    if isinstance(fault, int):
        mock.statuses["rows"] = fault
    else:
        whole = mock.streams[query]
        mock.streams[query] = {"cut": whole[:-20] + whole[-8:], "empty": b""}.get(fault, whole[:-8])
    with pytest.raises(Denied, match=r"rows of main\.hr\.staff were not given, and cannot be fetched") as denial:
        adapter.read(mock.policy())
    assert "secret" not in str(denial.value)

"""What `govern` does in every engine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pytest

import lakewarden.duckdb
import lakewarden.polars
import lakewarden.spark
from lakewarden import Denied, Policy
from stubs import allow, echo, module

ROWS = [("EU", "a", "x"), ("US", "b", "y"), (None, "c", "z"), ("EU", None, "w")]
Table = tuple[list[str], list[tuple[object, ...]]]
Read = Callable[..., Table]


@pytest.fixture
def read(engine: str, path: Path, request: pytest.FixtureRequest) -> Read:
    """Governs `ROWS` under three given names. A reply's SQL has backticks, which become the engine's quotes."""

    def run(reply: dict[str, Any] | bytes, names: Sequence[str] = ("region", "a", "b")) -> Table:
        if isinstance(reply, dict):
            mark = "`" if engine == "spark" else '"'
            row_filter = reply["row_filter"] and reply["row_filter"].replace("`", mark)
            masks = {name: sql.replace("`", mark) for name, sql in reply["masks"].items()}
            reply = module(reply | {"row_filter": row_filter, "masks": masks})
        path.write_bytes(reply)
        policy = Policy(path)
        who: dict[str, Any] = {"principal": "ann", "table": "main.hr.staff", "workspace": "prod"}
        values = "VALUES " + ", ".join(map(str, ROWS)).replace("None", "NULL")
        if engine == "polars":
            frame = lakewarden.polars.govern(pl.DataFrame(ROWS, names, orient="row"), policy, **who)
            return frame.columns, frame.rows()
        if engine == "duckdb":
            aliased = (duckdb.ColumnExpression(f"col{n}").alias(name) for n, name in enumerate(names))
            relation = lakewarden.duckdb.govern(duckdb.default_connection().sql(values).select(*aliased), policy, **who)
            return relation.columns, relation.fetchall()
        result = lakewarden.spark.govern(request.getfixturevalue("spark").sql(values).toDF(*names), policy, **who)
        return result.columns, [tuple(row) for row in result.collect()]

    return run


def test_asks_in_the_engines_dialect_and_raises_the_denial(read: Read, engine: str) -> None:
    with pytest.raises(Denied) as denial:
        read(echo())
    [reason] = denial.value.reasons
    for part in "'ann'", "'select'", "'main.hr.staff'", f"'dialect': '{engine}'", "'workspace': 'prod'":
        assert part in reason


def test_filters_on_raw_values_and_null_hides(read: Read) -> None:
    reply = allow(["region", "a"], "`region` = 'EU'", {"region": "'US'"})
    assert read(reply) == (["region", "a"], [("US", "a"), ("US", None)])


def test_no_mask_sees_another(read: Read) -> None:
    assert read(allow(["a", "b"], masks={"a": "`b`", "b": "`a`"}))[1] == [(b, a) for _, a, b in ROWS]


@pytest.mark.parametrize(
    ("row_filter", "count"), [(None, 4), ("`a` > 'a'", 2), ("FALSE", 0), ("CAST(NULL AS BOOLEAN)", 0)]
)
def test_constant_masks_keep_the_row_count(read: Read, row_filter: str | None, count: int) -> None:
    assert read(allow(["a", "b"], row_filter, {"a": "'*'", "b": "NULL"}))[1] == [("*", None)] * count


def test_gives_the_catalogs_columns_in_its_order_and_case(read: Read) -> None:
    reply = allow(["B", "Région"], "`Région` = 'US'", {"B": "upper(`B`)"})
    assert read(reply, ["RÉGION", "unknown", "b"]) == (["B", "Région"], [("Y", "US")])


@pytest.mark.parametrize("name", ["*", "^a$", "x.y", 'q" OR "', "t`ick", "${x}", "a, b", "_2", "#1", "back\\"])
def test_a_name_is_only_a_name(read: Read, name: str) -> None:
    names = ["region", name, "a"]
    assert read(allow(names), names) == (names, ROWS)
    assert read(allow([name, "region"], "`region` = 'US'", {name: "'*'"}), names) == ([name, "region"], [("*", "US")])


@pytest.mark.parametrize(
    ("reply", "names", "reason"),
    [
        (allow(["a", "ssn"]), ["a", "b", "c"], "lacks the column 'ssn'"),
        (allow(["a"]), ["a", "A", "c"], "more than one column"),
        (allow([]), ["a", "b", "c"], "has no columns"),
        (allow(["a"], masks={"a": "no_such_function(`a`)"}), ["a", "b", "c"], "cannot apply"),
        (allow(["a"], masks={"a": "`a` = = 1"}), ["a", "b", "c"], "cannot apply"),
    ],
)
def test_denies_what_does_not_fit(read: Read, reply: object, names: list[str], reason: str) -> None:
    with pytest.raises(Denied, match=reason):
        read(reply, names)

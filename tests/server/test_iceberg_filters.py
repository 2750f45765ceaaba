"""A scan that the server plans gives the same rows as one in which the client filters everything itself."""

import math
import random
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import polars as pl
import pytest
from pyiceberg import expressions as e

from http_sql import sql
from iceberg_clients import ROOT, ids, load
from served import Served

SEEDS, FILTERS, ROWS = range(3), 40, 120
TEXTS = ["", "a", "a ", "a  ", "A", "ab", "a%", "a_", "b\\", "it's", "é", "😀", "a\t"]
DOUBLES = [0.0, -0.0, 0.1, 0.3, 0.1 + 0.2, 1.5, -2.0, 1e-9, 1e300, math.nextafter(1.5, 2), math.nextafter(0.1, 0)]
TIMES = [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 3, 5), datetime(2024, 3, 5, 0, 0, 0, 1000)]
EAST = timezone(timedelta(hours=2))
# Each column's type, the values that it holds, and more values with which filters compare it.
COLUMNS = {
    "flag": ("BOOLEAN", [True, False], []),
    "tiny": ("TINYINT", [-128, 0, 1, 127], [300, "1"]),
    "whole": ("INT", [-(2**31), -1, 0, 7, 2**31 - 1], [2**40, -(2**40)]),
    "big": ("BIGINT", [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1], [1]),
    "single": ("FLOAT", [0.0, -0.0, 0.1, 1.5, 16777216.0, math.nan, math.inf], [1, 16777217]),
    "wide": ("DOUBLE", [*DOUBLES, math.nan, -math.inf], [0, -2]),
    "pay": ("DECIMAL(5, 2)", [Decimal(text) for text in ["-999.99", "0.00", "1.50", "2.00"]], [2, "1.50"]),
    "text": ("STRING", TEXTS, ["b", "x' OR true --"]),
    "code": ("CHAR(3)", [text for text in TEXTS if len(text) <= 3], ["ab ", "   ", "a    "]),
    "bytes": ("BINARY", [b"", b"a", b"\xff\x00"], []),
    "day": ("DATE", [date(1, 1, 1), date(1970, 1, 1), date(2024, 2, 29)], ["2024-02-29", 0]),
    "wall": ("TIMESTAMP_NTZ", TIMES, ["2024-03-05T00:00:00"]),
    "instant": (
        "TIMESTAMP",
        [time.replace(tzinfo=UTC) for time in TIMES],
        [datetime(2024, 3, 5, 2, tzinfo=EAST), "2024-03-05T02:00:00+02:00"],
    ),
}
COMPARISONS = [e.EqualTo, e.NotEqualTo, e.LessThan, e.LessThanOrEqual, e.GreaterThan, e.GreaterThanOrEqual]


def constant(value):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    dice = random.Random(0)
    rows = [
        f"({number}, {', '.join(constant(dice.choice([*held, None])) for _, held, _ in COLUMNS.values())})"
        for number in range(ROWS)
    ]
    columns = ", ".join(f"{name} {kind}" for name, (kind, *_) in COLUMNS.items())
    casts = ", ".join(f"CAST({name} AS {kind})" for name, (kind, *_) in COLUMNS.items())
    with Served(tmp_path_factory.mktemp("filters")) as served:
        served.admin(f"""
            CREATE USER ann; CREATE USER bob; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;
            CREATE TABLE t (id INT, {columns}, s STRUCT<n: INT>);
            INSERT INTO t SELECT id, {casts}, IF(id % 5 = 0, NULL, named_struct('n', nullif(id % 3, 0)))
              FROM VALUES {", ".join(rows)} AS v (id, {", ".join(COLUMNS)});
            CREATE TABLE masked AS SELECT id, CAST(id AS STRING) AS pin FROM range(10);
            CREATE FUNCTION hide(pin STRING) RETURN '***'; ALTER TABLE masked ALTER COLUMN pin SET MASK hide""")
        yield served


def forget_copies(server):
    """Once the server has a whole copy, it answers every filter with that, until the metastore changes."""
    sql(server, "admin", f"COMMENT ON SCHEMA default IS '{uuid.uuid4()}'")


@pytest.fixture
def planned(server):
    forget_copies(server)
    return load(server, "ann", "t")


@pytest.fixture(scope="module")
def whole(server):
    return load(server, "bob", "t", "client")


def random_test(dice):
    name = dice.choice([*COLUMNS, "s.n"])
    kind, held, more = COLUMNS.get(name, ("INT", [1, 2], []))
    values = [value for value in held if not isinstance(value, float) or math.isfinite(value)]
    tests = [lambda: dice.choice([e.IsNull, e.NotNull])(name)]
    tests += [lambda: dice.choice(COMPARISONS)(name, dice.choice(values + more))] * 4
    tests += [lambda: dice.choice([e.In, e.NotIn])(name, dice.sample(values, 2))] * 2
    if kind in ("FLOAT", "DOUBLE"):
        tests += [lambda: dice.choice([e.IsNaN, e.NotNaN])(name)] * 2
    if name in ("text", "code"):
        tests += [lambda: dice.choice([e.StartsWith, e.NotStartsWith])(name, dice.choice(values + more))] * 3
    return dice.choice(tests)()


def random_filter(dice, depth):
    match dice.choice(["test", "not", "and", "or"] if depth else ["test"]):
        case "not":
            return e.Not(random_filter(dice, depth - 1))
        case "and" | "or" as word:
            return (e.And if word == "and" else e.Or)(random_filter(dice, depth - 1), random_filter(dice, depth - 1))
    return random_test(dice)


def written(table, row_filter):
    return sum(task.file.record_count for task in table.scan(row_filter).plan_files())


def assert_same_rows(planned, whole, row_filter):
    expected = ids(whole, row_filter=row_filter)
    assert (ids(planned, row_filter=row_filter), planned.scan(row_filter).count()) == (expected, len(expected)), (
        row_filter
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_filters(server, planned, whole, seed):
    dice, narrowed = random.Random(seed), 0
    for _ in range(FILTERS):
        row_filter = random_filter(dice, dice.randrange(4))
        assert_same_rows(planned, whole, row_filter)
        if written(planned, row_filter) < ROWS:
            narrowed += 1
        else:
            forget_copies(server)
    assert narrowed > FILTERS / 3


@pytest.mark.parametrize(
    "row_filter",
    [
        *(e.EqualTo("wide", value) for value in [0.0, -0.0, 0.1 + 0.2, math.nextafter(1.5, 2), math.nextafter(0.1, 0)]),
        e.In("wide", [0.0, 1.5]),
        e.In("single", [-0.0, 1.5]),
        e.LessThan("wide", math.inf),
        e.In("single", [math.inf, 1.5]),
        e.Not(e.LessThan("single", 1.5)),
        e.EqualTo("single", 0.1),
        e.EqualTo("single", 16777217),
        e.EqualTo("big", -(2**63)),
        e.LessThan("whole", 2**40),
        e.EqualTo("code", "a  "),
        e.In("code", ["a  ", "ab ", "a    "]),
        e.NotEqualTo("code", "a"),
        e.GreaterThan("code", "a"),
        e.StartsWith("code", "a "),
        e.StartsWith("text", "a%"),
        e.StartsWith("text", "b\\"),
        e.NotIn("text", ["a", "it's"]),
        e.IsNull("s.n"),
        e.AlwaysFalse(),
    ],
    ids=str,
)
def test_a_filter_on_which_sql_and_clients_could_differ(planned, whole, row_filter):
    assert_same_rows(planned, whole, row_filter)


@pytest.mark.parametrize("name", [name for name in COLUMNS if name != "bytes"])
def test_a_selective_filter_writes_only_its_rows(planned, whole, name):
    value = {"code": "a  "}.get(name, COLUMNS[name][1][1])
    assert 0 < len(ids(whole, row_filter=e.EqualTo(name, value))) <= written(planned, e.EqualTo(name, value)) < ROWS / 2


@pytest.mark.parametrize("reader", ["native", "pyiceberg"])
def test_filters_of_polars(server, planned, reader):
    conditions = {
        "whole > 0 AND text = 'a'": (pl.col("whole") > 0) & (pl.col("text") == "a"),
        "tiny <> 1 OR day IS NULL": (pl.col("tiny") != 1) | pl.col("day").is_null(),
        "day = DATE '2024-02-29'": pl.col("day") == date(2024, 2, 29),
        "whole IN (0, 7)": pl.col("whole").is_in([0, 7]),
    }
    for text, condition in conditions.items():
        rows = pl.scan_iceberg(planned, reader_override=reader).filter(condition).select("id").collect().rows()
        assert sorted(rows) == sql(server, "ann", f"SELECT id FROM t WHERE {text} ORDER BY id") != []


def test_a_filter_sees_masked_values_only(server):
    table = load(server, "ann", "masked")
    assert [written(table, f"pin = '{pin}'") for pin in ["3", "77", "***"]] == [0, 0, 10]


@pytest.mark.parametrize(
    "odd",
    [
        7,
        {"type": "eq"},
        {"type": "new-kind", "term": "id", "value": 1},
        {"type": "eq", "term": "missing", "value": 1},
        {"type": "eq", "term": "id` = 1 OR `id", "value": 1},
        {"type": "eq", "term": "id", "value": "1 AND false"},
        {"type": "eq", "term": {"type": "transform", "transform": "bucket[4]", "term": "id"}, "value": 1},
        {"type": "not", "child": {"type": "in", "term": "id", "values": [1, None]}},
    ],
    ids=str,
)
def test_a_filter_that_the_server_does_not_understand_keeps_every_row(server, odd):
    path = f"{ROOT}/v1/catalogs/main/namespaces/default/tables/masked/plan"
    tasks = server.http("bob", "POST", path, json={"filter": odd}).json()["file-scan-tasks"]
    assert sum(task["data-file"]["record-count"] for task in tasks) == 10

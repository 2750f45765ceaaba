"""pyiceberg and Polars get the rows that SQL gives to the same principal."""

import os

import polars as pl
import pytest
from pyiceberg.exceptions import BadRequestError
from s3 import BUCKET, KEYS, REGION, Minio

from http_sql import sql
from iceberg_clients import PLANNERS, READERS, bag, catalog, load
from served import Served

PEOPLE = "CREATE USER ann; CREATE USER bob; CREATE USER cy; CREATE GROUP hr; ALTER GROUP hr ADD USER bob"
# Each column with its type, a usual value and an extreme one. A third value is NULL unless it is given.
TYPES = {
    "flag": ("BOOLEAN", "true", "false"),
    "tiny": ("TINYINT", "1", "-128"),
    "small": ("SMALLINT", "2", "32767"),
    "whole": ("INT", "3", "-2147483648"),
    "big": ("BIGINT", "4", "9223372036854775807"),
    "single": ("FLOAT", "0.1", "float('NaN')"),
    "wide": ("DOUBLE", "double('-0.0')", "double('-Infinity')"),
    "cents": ("DECIMAL(5, 2)", "1.5", "-999.99"),
    "price": ("DECIMAL(18, 0)", "7", "999999999999999999"),
    "vast": ("DECIMAL(38, 10)", "0.0000000001", "-9999999999999999999999999999.9999999999"),
    "text": ("STRING", "'año 😀'", "''"),
    "short": ("VARCHAR(3)", "'ab '", "'abc'"),
    "code": ("CHAR(3)", "'a'", "''"),
    "bytes": ("BINARY", "X'00FF'", "X''"),
    "day": ("DATE", "DATE '2024-02-29'", "DATE '0001-01-01'"),
    "instant": ("TIMESTAMP", "TIMESTAMP '2024-03-05 01:02:03.456789+02:00'", "TIMESTAMP '9999-12-31 23:59:59'"),
    "wall": ("TIMESTAMP_NTZ", "TIMESTAMP_NTZ '1969-12-31 23:59:59.999999'", "TIMESTAMP_NTZ '0001-01-01 00:00:00'"),
    "list": ("ARRAY<TINYINT>", "array(1, NULL)", "array()"),
    "pairs": ("MAP<STRING, DOUBLE>", "map('a', double('NaN'), 'b', NULL)", "map()"),
    "record": (
        "STRUCT<n: SMALLINT, at: TIMESTAMP>",
        "named_struct('n', 1, 'at', TIMESTAMP '2020-01-01')",
        "named_struct('n', NULL, 'at', NULL)",
    ),
    "deep": (
        "ARRAY<STRUCT<tags: ARRAY<STRING>, by_id: MAP<INT, ARRAY<DECIMAL(3, 1)>>>>",
        "array(named_struct('tags', array('x', NULL), 'by_id', map(1, array(1.5), 2, NULL)))",
        "array(NULL)",
        "array()",
    ),
}
TYPED_ROWS = [
    ", ".join(f"CAST({(*values, 'NULL')[row]} AS {kind})" for kind, *values in TYPES.values()) for row in range(3)
]
TABLES = f"""
CREATE TABLE staff (id INT NOT NULL, region STRING, email STRING, pay DECIMAL(9, 2)) PARTITIONED BY (region);
INSERT INTO staff VALUES (1, 'EU', 'a@x', 10), (2, 'US', 'b@x', 20.5), (3, 'EU', NULL, NULL), (4, NULL, 'd@x', 40);
CREATE TABLE regions AS
  SELECT * FROM VALUES ('ann', 'EU'), ('ann', 'EU'), ('ann', NULL), ('bob', 'US') AS v (who, area);
CREATE FUNCTION mapped(r STRING) RETURN EXISTS (SELECT 1 FROM regions WHERE who = current_user() AND area = r);
CREATE FUNCTION hide(e STRING) RETURN IF(is_account_group_member('hr'), e, '***');
CREATE FUNCTION blank(n INT) RETURN IF(is_account_group_member('hr'), n, NULL);
ALTER TABLE staff SET ROW FILTER mapped ON (region);
ALTER TABLE staff ALTER COLUMN email SET MASK hide;
ALTER TABLE staff ALTER COLUMN id SET MASK blank;
CREATE TABLE typed (id INT, {", ".join(f"`{name}` {kind}" for name, (kind, *_) in TYPES.items())});
INSERT INTO typed VALUES {", ".join(f"({number}, {row})" for number, row in enumerate(TYPED_ROWS))};
CREATE TABLE thinned TBLPROPERTIES (delta.enableDeletionVectors = true) AS SELECT id, id * 2 AS n FROM range(100);
DELETE FROM thinned WHERE id % 3 = 0;
CREATE TABLE renamed TBLPROPERTIES (delta.columnMapping.mode = 'name')
  AS SELECT 1 AS a, 2 AS b, 3 AS gone, named_struct('x', 4) AS s;
ALTER TABLE renamed RENAME COLUMN a TO was_a;
ALTER TABLE renamed RENAME COLUMN b TO a;
ALTER TABLE renamed DROP COLUMN gone;
ALTER TABLE renamed ADD COLUMN gone INT
"""
MORE = """
CREATE TABLE empty (id INT, tags ARRAY<STRING>);
CREATE TABLE many AS SELECT id, CAST(id AS STRING) AS text FROM range(20000);
CREATE TABLE odd_columns TBLPROPERTIES (delta.columnMapping.mode = 'name')
  AS SELECT 1 AS `Mixed Case`, 2 AS `a.b`, 3 AS `año`, 4 AS `1st`, 5 AS `select`, 6 AS `back``tick`, 7 AS `it's`;
CREATE MATERIALIZED VIEW stored AS SELECT id, n FROM thinned WHERE id < 9
"""
ODD_NAMES = ["año", "a-b", "select", "50%", "a+b", "q?x#y", "back`tick"]
VIEWS = {
    "plain": "SELECT email, pay FROM staff",
    "mine": "SELECT current_user() AS me, is_account_group_member('hr') AS in_hr",
    "unions": "SELECT tiny AS n, cents AS d, day AS t FROM typed UNION ALL SELECT big, vast, instant FROM typed",
    "cases": """SELECT CASE WHEN flag THEN tiny ELSE wide END AS n, coalesce(cents, whole) AS d,
        IF(flag, code, text) AS s FROM typed""",
    "sums": """SELECT region, count(*) AS n, sum(pay) AS total, avg(pay) AS mean,
        max(email) AS last FROM staff GROUP BY 1""",
    "lists": """SELECT sort_array(collect_list(tiny)) AS a, array(1, 2.5) AS b, map(1, 'x') AS m,
        struct(1 AS x) AS s FROM typed""",
    "ranks": """SELECT row_number() OVER (ORDER BY id) AS n, rank() OVER (ORDER BY id) AS r,
        length(text) AS l, size(list) AS s FROM typed""",
    "arithmetic": """SELECT tiny + 1.5 AS a, whole / 2 AS b, cents * cents AS c, date_trunc('DAY', instant) AS d,
        1 AS e FROM typed""",
    "joined": "SELECT s.email, t.record, t.code FROM staff s FULL JOIN typed t ON s.id = t.id",
    "recent": "SELECT id FROM typed WHERE instant < now()",
    "nothing": "SELECT * FROM typed WHERE false",
}


def run(server, script, *before):
    sql(server, "admin", *before, *script.split(";"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("iceberg")) as served:
        run(served, f"{PEOPLE}; {TABLES}; {MORE}")
        sql(served, "admin", *(f"CREATE VIEW {name} AS {query}" for name, query in VIEWS.items()))
        run(served, "GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`")
        yield served


@pytest.fixture(scope="module")
def cloud(server, tmp_path_factory):
    minio = Minio(os.environ["MINIO"], tmp_path_factory.mktemp("minio"))
    lake = f"""
        CREATE STORAGE CREDENTIAL key WITH (type = 'aws', region = '{REGION}', endpoint = '{minio.endpoint}',
            access_key_id = '{KEYS.id}', secret_access_key = '{KEYS.secret}');
        CREATE EXTERNAL LOCATION lake URL 's3://{BUCKET}/zone' WITH (STORAGE CREDENTIAL key);
        CREATE CATALOG cloud MANAGED LOCATION 's3://{BUCKET}/zone/managed'; CREATE SCHEMA cloud.s; USE cloud.s;
        GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG cloud TO `account users`"""
    try:
        run(server, f"{lake}; {TABLES}")
        yield
    finally:
        minio.stop()


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


def rows_of_all_readers(server, principal, table, schema="default", warehouse="main"):
    """How many rows SQL gives, once every reader has given the same ones."""
    expected = bag(sql(server, principal, f"SELECT * FROM {warehouse}.{quoted(schema)}.{quoted(table)}"))
    for planner in PLANNERS:
        loaded = catalog(server, principal, planner, warehouse=warehouse).load_table((schema, table))
        for name, read in READERS.items():
            assert bag(read(loaded)) == expected, (planner, name)
        assert loaded.scan().count() == pl.scan_iceberg(loaded).select(pl.len()).collect().item() == expected.total()
    return expected.total()


@pytest.mark.parametrize(("principal", "count"), [("ann", 2), ("bob", 1), ("cy", 0)])
def test_each_principal_gets_their_own_rows(server, principal, count):
    assert rows_of_all_readers(server, principal, "staff") == count


def test_filters_and_masks_are_in_the_files(server):
    read = READERS["pyiceberg"]
    assert read(load(server, "ann", "staff")).select(["id", "email"]).to_pylist() == [{"id": None, "email": "***"}] * 2
    assert read(load(server, "bob", "staff")).select(["id", "email"]).to_pylist() == [{"id": 2, "email": "b@x"}]


SIZES = {"typed": 3, "thinned": 66, "renamed": 1}


@pytest.mark.parametrize(("table", "count"), (SIZES | {"empty": 0, "odd_columns": 1, "stored": 6}).items())
def test_a_table_in_a_folder(server, table, count):
    assert rows_of_all_readers(server, "ann", table) == count


@pytest.mark.parametrize(("table", "count"), (SIZES | {"staff": 2}).items())
def test_a_table_on_s3(server, cloud, table, count):
    assert rows_of_all_readers(server, "ann", table, "s", "cloud") == count


def test_a_null_array_or_map_of_structs_is_null_in_the_file(server):
    """pyiceberg 0.12 reads both as empty from any Parquet file, so only Polars' own reader can tell."""
    nulls = "CAST(NULL AS ARRAY<STRUCT<n: INT>>) AS a, CAST(NULL AS MAP<INT, STRUCT<n: INT>>) AS m"
    run(server, f"CREATE TABLE nulls AS SELECT {nulls}")
    assert READERS["Polars"](load(server, "ann", "nulls")).to_pylist() == [{"a": None, "m": None}]


def test_a_table_of_several_batches(server):
    assert sorted(load(server, "ann", "many").scan().to_arrow()["id"].to_pylist()) == list(range(20000))


@pytest.mark.parametrize("view", VIEWS)
def test_a_view(server, view):
    assert bool(rows_of_all_readers(server, "ann", view)) == (view != "nothing")


@pytest.mark.parametrize("view", ["plain", "mine"])
def test_a_view_is_not_copied_from_one_principal_to_another(server, view):
    assert rows_of_all_readers(server, "ann", view) and rows_of_all_readers(server, "bob", view)


def test_a_view_of_the_clock_is_read_anew(server):
    run(server, "CREATE VIEW clock AS SELECT now() AS at, current_date() AS day, localtimestamp() AS wall")
    times = [load(server, "ann", "clock", planner).scan().to_arrow()["at"][0].as_py() for planner in PLANNERS * 2]
    assert times == sorted(set(times))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_name(server, name):
    run(server, f"CREATE SCHEMA {quoted(name)}; CREATE TABLE {quoted(name)}.{quoted(name)} AS SELECT 1 AS id")
    assert catalog(server, "ann").list_tables((name,)) == [(name, name)]
    assert rows_of_all_readers(server, "ann", name, name) == 1


def test_an_odd_name_of_a_catalog(server):
    run(server, "CREATE CATALOG `añ-o_1`; CREATE SCHEMA `añ-o_1`.s; CREATE TABLE `añ-o_1`.s.t AS SELECT 1 AS id")
    assert catalog(server, "admin", warehouse="añ-o_1").load_table("s.t").scan().count() == 1


def test_columns_keep_their_names_and_get_the_nearest_type(server):
    names = [field.name for field in load(server, "ann", "odd_columns").schema().fields]
    assert names == ["Mixed Case", "a.b", "año", "1st", "select", "back`tick", "it's"]
    types = [str(field.field_type) for field in load(server, "ann", "typed").schema().fields]
    assert "; ".join(types[1:18]) == (
        "boolean; int; int; int; long; float; double; decimal(5, 2); decimal(18, 0); decimal(38, 10); "
        "string; string; string; binary; date; timestamptz; timestamp"
    )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("variant", "parse_json('1')", "VARIANT of the column odd"),
        ("inner_variant", "named_struct('x', array(parse_json('1')))", r"VARIANT of the column odd\.x"),
        ("days", "INTERVAL 1 DAY", "INTERVAL.* of the column odd"),
        ("months", "INTERVAL 1 MONTH", "INTERVAL.* of the column odd"),
        ("time_of_day", "TIME '12:00:00'", "TIME.* of the column odd"),
        ("untyped", "NULL", "VOID of the column odd"),
    ],
)
def test_a_type_that_iceberg_lacks_is_refused_by_name(server, name, value, message):
    run(server, f"CREATE VIEW {name} AS SELECT 1 AS id, {value} AS odd")
    with pytest.raises(BadRequestError, match=message):
        load(server, "ann", name)


def test_a_stored_variant_is_read_through_a_view_that_casts_it(server):
    run(
        server,
        "CREATE TABLE events AS SELECT parse_json('[1]') AS v; CREATE VIEW texts AS SELECT to_json(v) v FROM events",
    )
    with pytest.raises(BadRequestError, match="VARIANT of the column v"):
        load(server, "ann", "events")
    assert rows_of_all_readers(server, "ann", "texts") == 1

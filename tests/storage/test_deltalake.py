"""Python's deltalake reads what we write, and we read what it then appends."""

from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from lake import Lake, Row, in_order

# Each of these characters is escaped in a folder's name, and once more in the log.
ODD = "a@b% ü/"
A, B, C, D = (1, 10, ODD), (2, 20, None), (3, 30, "plain"), (4, 40, ODD)
COLUMNS = "(id BIGINT, n BIGINT, part STRING)"
SOURCE = (
    "SELECT CAST(id AS BIGINT) AS id, CAST(n AS BIGINT) AS n, part "
    f"FROM (VALUES (1, 10, '{ODD}'), (2, 20, NULL), (3, 30, 'plain')) AS v(id, n, part)"
)
CREATE = f"CREATE TABLE t PARTITIONED BY (part) AS {SOURCE}"
ADD_D = f"INSERT INTO t VALUES (4, 40, '{ODD}')"
MERGE = (
    f"MERGE INTO t USING (VALUES (1, 11, 'moved'), (2, 0, NULL), (4, 40, '{ODD}')) AS s(id, n, part) ON t.id = s.id "
    "WHEN MATCHED AND s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
)
CSV = f"id,n,part\n1,10,{ODD}\n2,20,\n3,30,plain\n"

WRITES: dict[str, tuple[str, list[Row]]] = {
    "create_as": ("SELECT 1", [A, B, C]),
    "replace": (f"CREATE OR REPLACE TABLE t PARTITIONED BY (part) AS {SOURCE} WHERE id < 3", [A, B]),
    "insert": (ADD_D, [A, B, C, D]),
    "overwrite": (f"INSERT OVERWRITE t VALUES (4, 40, '{ODD}')", [D]),
    "overwrite_partition": (f"INSERT OVERWRITE t PARTITION (part = '{ODD}') VALUES (4, 40)", [B, C, D]),
    "update": ("UPDATE t SET n = n + 1 WHERE id < 3", [(1, 11, ODD), (2, 21, None), C]),
    "delete": (f"DELETE FROM t WHERE part = '{ODD}' OR part IS NULL", [C]),
    "merge": (MERGE, [(1, 11, "moved"), C, D]),
    "truncate": ("TRUNCATE TABLE t", []),
    "restore": (f"DELETE FROM t WHERE id < 3; {ADD_D}; RESTORE TABLE t TO VERSION AS OF 0", [A, B, C]),
}


def their_rows(table: DeltaTable) -> list[Row]:
    return in_order(tuple(row.values()) for row in table.to_pyarrow_table(engine="datafusion").to_pylist())


def append(table: DeltaTable, rows: list[Row]) -> None:
    schema = pa.schema(table.schema().to_arrow())
    data = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
    write_deltalake(table, data, mode="append")


def exchange(lake: Lake, location: str, expected: list[Row], more: Row = ()) -> None:
    """`more` holds values for the columns after the usual three."""
    table, appended = lake.delta(location), [(101, 1, ODD, *more), (102, 2, None, *more)]
    assert their_rows(table) == expected
    append(table, appended)
    everything, odd = lake.sql(f"SELECT * FROM t; SELECT * FROM t WHERE part = '{ODD}'")
    assert in_order(row.values() for row in everything) == expected + appended
    assert in_order(row.values() for row in odd) == [row for row in expected + appended if row[2] == ODD]


@pytest.mark.parametrize("kind", WRITES)
def test_write(lake: Lake, kind: str) -> None:
    script, expected = WRITES[kind]
    exchange(lake, lake.location("t", f"{CREATE}; {script}"), expected)


def test_add_column(lake: Lake) -> None:
    script = f"{CREATE}; ALTER TABLE t ADD COLUMN note STRING; INSERT INTO t VALUES (4, 40, '{ODD}', 'ours')"
    exchange(lake, lake.location("t", script), [(*A, None), (*B, None), (*C, None), (*D, "ours")], ("theirs",))


def test_add_constraint(lake: Lake) -> None:
    location = lake.location("t", f"{CREATE}; ALTER TABLE t ADD CONSTRAINT positive CHECK (n > 0)")
    with pytest.raises(DeltaError, match="(?i)invalid data|check"):
        append(lake.delta(location), [(9, -1, "plain")])
    exchange(lake, location, [A, B, C])


def test_properties(lake: Lake) -> None:
    script = "ALTER TABLE t SET TBLPROPERTIES ('team' = 'hr', 'old' = '1'); ALTER TABLE t UNSET TBLPROPERTIES ('old')"
    location = lake.location("t", f"{CREATE}; {script}")
    properties = lake.delta(location).metadata().configuration
    assert properties["team"] == "hr" and "old" not in properties
    exchange(lake, location, [A, B, C])


@pytest.mark.parametrize("clause", ["", "ZORDER BY (id, n)"], ids=["plain", "zorder"])
def test_optimize(lake: Lake, clause: str) -> None:
    location = lake.location("t", f"{CREATE}; {ADD_D}; INSERT INTO t VALUES (5, 50, NULL); OPTIMIZE t {clause}")
    assert len(lake.delta(location).file_uris()) == 3
    exchange(lake, location, [A, B, C, D, (5, 50, None)])


def test_vacuum(lake: Lake) -> None:
    vacuum = "SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM t RETAIN 0 HOURS"
    location = lake.location("t", f"{CREATE}; UPDATE t SET n = n + 1 WHERE id < 3; {vacuum}")
    assert len([file for file in lake.files(location) if file.startswith("part=")]) == 3
    exchange(lake, location, [(1, 11, ODD), (2, 21, None), C])


def test_copy_into(lake: Lake) -> None:
    lake.put("in/rows.csv", CSV)
    copy = "COPY INTO t FROM '$LAKE/in' FILEFORMAT = CSV"
    location = lake.location("t", f"CREATE TABLE t {COLUMNS} PARTITIONED BY (part) LOCATION '$LAKE/t'; {copy}")
    exchange(lake, location, [A, B, C])
    # What was loaded is still known after their checkpoint.
    lake.delta(location).create_checkpoint()
    assert lake.rows(f"{copy}; SELECT count(*) FROM t") == [(5,)]


def test_import(lake: Lake, tmp_path: Path) -> None:
    file = tmp_path / "rows.csv"
    file.write_text(CSV, encoding="utf-8")
    done = lake.run(lake.command("import", str(file), "t"))
    assert done.returncode == 0, done.stderr
    exchange(lake, lake.location("t"), [A, B, C])


def test_materialized_view(lake: Lake) -> None:
    view = "CREATE MATERIALIZED VIEW t PARTITIONED BY (part) AS SELECT * FROM base WHERE id <> 3"
    location = lake.location("t", f"CREATE TABLE base AS {SOURCE}; {view}")
    assert their_rows(lake.delta(location)) == [A, B]
    lake.sql(f"INSERT INTO base VALUES (4, 40, '{ODD}'); REFRESH MATERIALIZED VIEW t")
    exchange(lake, location, [A, B, D])


def test_checkpoint(lake: Lake) -> None:
    inserts = "; ".join(f"INSERT INTO t VALUES ({id}, 0, '{ODD}')" for id in range(10, 20))
    location = lake.location("t", f"{CREATE}; DELETE FROM t WHERE id = 1; {inserts}")
    assert f"_delta_log/{10:020}.checkpoint.parquet" in lake.files(location)
    exchange(lake, location, [B, C, *((id, 0, ODD) for id in range(10, 20))])


def test_change_feed(lake: Lake) -> None:
    create = f"CREATE TABLE t PARTITIONED BY (part) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true') AS {SOURCE}"
    script = f"{create}; UPDATE t SET n = 31 WHERE id = 3; {MERGE}; DELETE FROM t WHERE id = 4"
    table = lake.delta(lake.location("t", script))
    expected: list[Row] = [
        *((0, "insert", *row) for row in (A, B, C)),
        (1, "update_preimage", *C),
        (1, "update_postimage", 3, 31, "plain"),
        (2, "update_preimage", *A),
        (2, "update_postimage", 1, 11, "moved"),
        (2, "delete", *B),
        (2, "insert", *D),
        (3, "delete", *D),
    ]
    columns = ["_commit_version", "_change_type", "id", "n", "part"]
    feed = pa.table(table.load_cdf(starting_version=0).read_all()).select(columns)
    assert in_order(tuple(row.values()) for row in feed.to_pylist()) == in_order(expected)
    append(table, [(5, 50, ODD)])
    ours = lake.rows(f"SELECT {', '.join(columns)} FROM table_changes('t', 0)")
    assert ours == in_order([*expected, (4, "insert", 5, 50, ODD)])

"""What becomes of a dropped table's files."""

import sqlite3
from contextlib import closing

from lake import Lake


def let_pass(lake: Lake, days: int) -> None:
    with closing(sqlite3.connect(lake.home / "metastore.db")) as metastore, metastore:
        sql = "UPDATE dropped SET dropped_at = dropped_at - :seconds, purge_at = purge_at - :seconds"
        assert metastore.execute(sql, {"seconds": days * 86_400}).rowcount == 2


def test_only_a_managed_table_loses_its_files_and_only_after_seven_days(lake: Lake) -> None:
    rows = "PARTITIONED BY (part) AS SELECT 1 AS id, 'a@b% ü/' AS part"
    managed = lake.location("managed", f"CREATE TABLE managed {rows}")
    external = lake.location("outside", f"CREATE TABLE outside LOCATION '$LAKE/outside' {rows}")
    before = lake.files(managed), lake.files(external)
    assert all(before)
    lake.sql("CREATE TABLE kept (id INT); DROP TABLE managed; DROP TABLE outside")

    let_pass(lake, 6)
    assert len(lake.rows("INSERT INTO kept VALUES (1); SHOW TABLES DROPPED")) == 2
    assert (lake.files(managed), lake.files(external)) == before

    let_pass(lake, 2)
    assert lake.rows("INSERT INTO kept VALUES (2); SHOW TABLES DROPPED") == []
    assert (lake.files(managed), lake.files(external)) == ([], before[1])
    assert "NOT_FOUND" in lake.error("UNDROP TABLE managed")
    assert lake.rows("SELECT * FROM kept") == [(1,), (2,)]

"""Loads files that other programs have written, into tables that grow with them."""

import os
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pytest

from lake import Lake

FIELDS = {
    "id": "long",
    "name": ["null", "string"],
    "day": {"type": "int", "logicalType": "date"},
    "seen": {"type": "long", "logicalType": "timestamp-micros"},
    "pay": {"type": "bytes", "logicalType": "decimal", "precision": 7, "scale": 2},
    "tier": {"type": "enum", "name": "Tier", "symbols": ["gold", "tin"]},
    "tags": {"type": "array", "items": "string"},
    "home": {"type": "record", "name": "Home", "fields": [{"name": "city", "type": "string"}]},
}


@pytest.fixture
def local(tmp_path: Path) -> Lake:
    return Lake(os.environ["LAKEWARDEN"], tmp_path, None)


def load(lake: Lake, file: Path, *options: str) -> str:
    """What `import` says."""
    return lake.run(lake.command("import", str(file), "t", *options)).stderr


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_an_avro_file_keeps_its_types(local: Lake, tmp_path: Path, codec: str) -> None:
    values = [1, None, date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC), Decimal("12.50"), "tin", ["a"]]
    row = dict(zip(FIELDS, [*values, {"city": "Oslo"}], strict=True))
    schema = {"type": "record", "name": "Row", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
    with (tmp_path / "rows.avro").open("wb") as file:
        fastavro.writer(file, schema, [row], codec=codec)
    said = load(local, tmp_path / "rows.avro")
    assert "day date, seen timestamp, pay decimal(7,2), tier string" in said, said
    query = "SELECT id, name, string(day), string(seen), string(pay), tier, tags[0], home.city FROM t"
    assert local.rows(query) == [(1, None, "2026-01-02", "2026-01-02 03:00:00", "12.50", "tin", "a", "Oslo")]


def test_an_import_adds_columns_only_if_asked_and_counts_what_it_drops(local: Lake, tmp_path: Path) -> None:
    (tmp_path / "rows.csv").write_text("id,tier\n1,gold\ntwo,tin\n", encoding="utf-8")
    (tmp_path / "clean.csv").write_text("id,tier\n1,gold\n", encoding="utf-8")
    local.sql("CREATE TABLE t (id INT)")
    assert "its column tier" in load(local, tmp_path / "clean.csv", "--append")
    assert "line 3" in load(local, tmp_path / "rows.csv", "--merge-schema")
    assert len(local.rows("DESCRIBE t")) == 1
    said = load(local, tmp_path / "rows.csv", "--merge-schema", "-o", "mode=DROPMALFORMED")
    assert "1 row(s) were dropped" in said, said
    assert local.rows("SELECT * FROM t") == [(1, "gold")]

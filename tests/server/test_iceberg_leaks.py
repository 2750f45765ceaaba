"""Every byte that Iceberg's clients are sent, searched for what their principal may not know."""

import io
import json
import re
import struct

import fastavro
import pyarrow.parquet
import pytest
from pyiceberg.exceptions import NoSuchTableError

from iceberg_clients import PLANNERS, READERS, connect, fetch, ids, load
from recording_proxy import RecordingProxy
from served import Served

RAW_ROWS, SHOWN_ROWS, HIDDEN_PAY = 7_919, 80, 8_642_097_531_864
# Everything that ann may not know has "hidden" in it.
WORLD = f"""
CREATE USER ann; GRANT USE CATALOG ON CATALOG main TO ann; GRANT USE SCHEMA ON SCHEMA default TO ann;
CREATE EXTERNAL LOCATION lake URL '$DATA'; CREATE SCHEMA hidden_schema;
CREATE TABLE staff PARTITIONED BY (region) LOCATION '$DATA/hidden_folder'
  TBLPROPERTIES (delta.enableDeletionVectors = true) AS
  SELECT id, IF(id % 100 = 0, 'EU', 'hidden_region') AS region, IF(id % 100 = 0, 'shown_note', 'hidden_note') AS note,
    concat('hidden_email_', id) AS email, {HIDDEN_PAY} AS pay FROM range({RAW_ROWS});
INSERT INTO staff VALUES (-1, 'EU', 'hidden_deleted', '', 0), (-2, 'hidden_region', '', '', 0);
DELETE FROM staff WHERE id < 0;
CREATE TABLE hidden_map AS SELECT * FROM VALUES ('ann', 'EU'), ('hidden_user', 'hidden_region') AS v (who, area);
CREATE FUNCTION hidden_filter(r STRING) RETURN r IN (SELECT area FROM hidden_map WHERE who = current_user());
CREATE FUNCTION hidden_mask(e STRING) RETURN IF(current_user() = 'hidden_user', e, '***');
CREATE FUNCTION hidden_zero(n BIGINT) RETURN 0L;
ALTER TABLE staff SET ROW FILTER hidden_filter ON (region);
ALTER TABLE staff ALTER COLUMN email SET MASK hidden_mask; ALTER TABLE staff ALTER COLUMN pay SET MASK hidden_zero;
CREATE TABLE hidden_source AS SELECT 1 AS id, 'shown_note' AS note, 'hidden_value' AS hidden_column;
CREATE VIEW notes AS SELECT id, note FROM hidden_source WHERE hidden_column <> 'hidden_constant';
GRANT SELECT ON TABLE staff TO ann; GRANT SELECT ON VIEW notes TO ann
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("leaks")) as served:
        served.admin(WORLD)
        yield served


@pytest.fixture(scope="module")
def exchanges(server):
    with RecordingProxy(server) as proxy:
        for planner in PLANNERS:
            catalog = connect(proxy.url, server.token("ann"), planner)
            for schema in catalog.list_namespaces():
                catalog.load_namespace_properties(schema)
                catalog.list_tables(schema)
            staff, notes = catalog.load_table("default.staff"), catalog.load_table("default.notes")
            for guess in ["email LIKE 'hid%'", "region > 'EU'", "pay > 0", "id = 1"]:
                assert ids(staff, row_filter=guess) == []
            assert ids(staff, row_filter="id < 150") == [0, 100]
            for table, count in (staff, SHOWN_ROWS), (notes, 1):
                assert [len(read(table)) for read in READERS.values()] == [count] * len(READERS)
                with table.io.new_input(table.metadata_location).open() as file:
                    file.read()
            with pytest.raises(NoSuchTableError):
                catalog.load_table("default.missing")
        return proxy.exchanges


def decoded(body):
    """Compression would hide a value from a search of the bytes."""
    if body.startswith(b"PAR1"):
        file = pyarrow.parquet.ParquetFile(io.BytesIO(body))
        return repr((file.read().to_pylist(), file.metadata.to_dict(), file.metadata.metadata)).encode()
    if body.startswith(b"Obj\x01"):
        reader = fastavro.reader(io.BytesIO(body))
        return repr((reader.metadata, list(reader))).encode()
    return b""


@pytest.fixture(scope="module")
def served_bytes(server, exchanges):
    """With each file whole, since a client asks for ranges."""
    keys = [load(server, "ann", name).config for name in ["staff", "notes"]]
    paths = {each.path for each in exchanges if each.path.startswith("/lakewarden-iceberg/")}
    assert {path.rsplit(".")[-1] for path in paths} == {"json", "avro", "parquet"}
    files = [reply.body for path in paths for each in keys if (reply := fetch(server, each, path)).status == 200]
    assert len(files) == len(paths)
    sent = [json.dumps(each.headers).encode() + each.body for each in exchanges]
    return b"\n".join([*sent, *files, *map(decoded, files)])


def test_the_search_finds_what_the_principal_may_see(served_bytes):
    assert b"'note': 'shown_note', 'email': '***', 'pay': 0" in served_bytes
    assert f"'record_count': {SHOWN_ROWS}".encode() in served_bytes


def test_no_hidden_value_or_name_is_served(served_bytes):
    assert re.findall(rb".{0,40}hidden.{0,40}", served_bytes) == []
    assert str(HIDDEN_PAY).encode() not in served_bytes and struct.pack("<q", HIDDEN_PAY) not in served_bytes


def test_no_raw_file_is_named(server, served_bytes):
    names = [file.name for file in server.folder.rglob("*.parquet") if "copies" not in file.parts]
    assert len(names) >= 4
    assert [name for name in [*names, str(server.folder), "_delta_log"] if name.encode() in served_bytes] == []


def test_no_raw_count_is_served(served_bytes):
    numbers = {int(digits) for digits in re.findall(rb"""[:=] ?["']?(\d{1,9})["']?[,}\]]""", served_bytes)}
    assert SHOWN_ROWS in numbers
    assert not numbers & {RAW_ROWS - 1, RAW_ROWS, RAW_ROWS + 2, RAW_ROWS - SHOWN_ROWS}

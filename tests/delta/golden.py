"""Reads the golden tables of delta-io/delta and delta-io/delta-kernel-rs, and checks their rows.

Usage: golden.py BINARY FOLDER...

A table is compared with the Parquet files in `expected` beside it, or else with what deltalake reads.
It needs deltalake, duckdb and pyarrow.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

# Why a refusal is right, a pattern for its error, and a pattern for the tables' names.
REFUSALS = [
    ("the set has no data files for it", "is gone", "app-txn-with-last-updated|log-replay-special-characters-b"),
    ("the set has no data files for it", "is gone", "with_checkpoint_no_last_checkpoint|300k-add-files-.*"),
    ("its data files are made up", "at least 8 bytes", "checkpoint|delete-re-add-same-file-different-transactions"),
    ("it has no schema, or names a file outside its folder", "schema|outside the table", "canonicalized-paths-.*"),
    ("it has no schema", "schema", "corrupted-last-checkpoint|deltalog-commit-info|update-deleted-directory"),
    ("it has no metadata", "No table metadata", "data-reader-absolute-paths-escaped-chars"),
    ("it lacks a protocol or metadata", "No table metadata|No protocol|schema", "deltalog-state-reconstruction-.*"),
    ("its protocol is invalid", "protocol", "deltalog-invalid-protocol-version"),
    ("it has no commits", "Not a Delta table", "crc-malformed"),
    ("a commit is missing", "gap|missing", "versions-not-contiguous"),
    ("geospatial types are not supported", "geometry|geospatial", "table-with-geo"),
]
# Its expected rows have a partition's timestamp in the writer's time zone, which the table does not record.
WRONGLY_EXPECTED = {"data-reader-partition-values"}
# deltalake cannot scan these. They have no partitions, mapping or deletion vectors, so their files hold their rows.
READ_AS_FILES = {"spark-variant-checkpoint", "type-widening", "type-widening-nested", "unshredded-variant"}


class Refused(Exception):
    """Lakewarden's error."""


def tables(folder: Path, copy: Path) -> Iterator[Path]:
    """Copies or unpacks each table, so that nothing can change the checkout."""
    for log in folder.rglob("_delta_log"):
        shutil.copytree(log.parent, copy / log.parent.relative_to(folder), dirs_exist_ok=True)
    for archive in folder.rglob("*.tar.zst"):
        with tarfile.open(fileobj=pa.input_stream(str(archive), compression="zstd"), mode="r|") as tar:
            tar.extractall(copy / archive.relative_to(folder), filter="data")
    return (log.parent for log in sorted(copy.rglob("_delta_log")))


def read(binary: str, table: Path) -> pa.Table:
    with tempfile.TemporaryDirectory() as scratch:
        output = f"{scratch}/rows.parquet"
        script = f"CREATE EXTERNAL LOCATION l URL '{table}'; CREATE TABLE t LOCATION '{table}'; SELECT * FROM t"
        command = [binary, "--home", f"{scratch}/home", "sql", "--output", output, script]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)
        if done.returncode:
            raise Refused(" ".join(line for line in done.stderr.splitlines() if scratch not in line))
        return pq.read_table(output)


def reference(table: Path, name: str) -> pa.Table:
    if (expected := table.with_name("expected")).is_dir() and name not in WRONGLY_EXPECTED:
        return pq.read_table(expected, coerce_int96_timestamp_unit="us")
    delta = DeltaTable(table)
    if name in READ_AS_FILES:
        files = [pq.read_table(file) for file in delta.file_uris()]
        if name.startswith("type-widening"):
            files = [widened(file, pa.schema(delta.schema().to_arrow())) for file in files]
        return pa.concat_tables(files)
    return delta.to_pyarrow_table(engine="datafusion")


def widened(file: pa.Table, schema: pa.Schema) -> pa.Table:
    """Arrow casts a small integer only to a decimal that has room for any."""
    roomy = [field.with_type(pa.decimal128(38, 10)) if pa.types.is_decimal(field.type) else field for field in schema]
    return file.cast(pa.schema(roomy)).cast(schema)


def plain(value: object) -> object:
    """Drops what differs between right readers: a time's zone, a variant's encoding, and the order of fields."""
    match value:
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)
        case {"metadata": bytes(metadata), "value": bytes(data)}:
            return duckdb.execute("SELECT variant_bytes_to_variant(?)::JSON", [metadata + data]).fetchall()[0][0]
        case dict():
            return {name: plain(value[name]) for name in sorted(value)}
        case list() | tuple():
            return [plain(item) for item in value]
    return value


def rows(data: pa.Table) -> Counter[str]:
    return Counter(repr(plain(row)) for row in data.to_pylist())


def judge(binary: str, table: Path) -> tuple[str, str]:
    """The verdict, which is in capitals if it is a failure, and its grounds."""
    name = table.parent.name if table.name == "delta" else table.name
    reason, message = next(((why, says) for why, says, names in REFUSALS if re.fullmatch(names, name)), ("", ""))
    try:
        ours = rows(read(binary, table))
    except Refused as error:
        return ("refused", reason) if reason and re.search(message, str(error)) else ("REFUSED", f"{error!s:.600}")
    if reason:
        return "WRONG", f"it was read, though {reason}"
    try:
        theirs = rows(reference(table, name))
    except Exception as error:  # noqa: BLE001 - deltalake's errors have no common class.
        return "UNCHECKED", f"{ours.total()} rows, but no reference: {error!s:.300}"
    if ours != theirs:
        return "WRONG", f"extra {list(ours - theirs)[:1]!s:.900}, missing {list(theirs - ours)[:1]!s:.900}"
    return "right", f"{ours.total()} rows"


def main(binary: str, folders: list[str]) -> int:
    verdicts: Counter[str] = Counter()
    for folder in map(Path, folders):
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch).resolve()
            for table in tables(folder, copy):
                verdict, grounds = judge(binary, table)
                verdicts[verdict] += 1
                print(f"{verdict} {folder / table.relative_to(copy)}: {grounds}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()) or "No table was found.")
    return int(not verdicts or any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]) if len(sys.argv) > 2 else __doc__)

"""A reader of small Delta tables in a folder, written from PROTOCOL.md. It asserts the protocol's rules as it goes."""

import base64
import json
import struct
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow.parquet as pq

Json = dict[str, Any]

FEATURES = {
    "delta.columnMapping.mode": "columnMapping",
    "delta.enableChangeDataFeed": "changeDataFeed",
    "delta.enableDeletionVectors": "deletionVectors",
    "delta.enableInCommitTimestamps": "inCommitTimestamp",
    "delta.enableRowTracking": "rowTracking",
    "delta.enableTypeWidening": "typeWidening",
}
LEGACY_WRITERS = {"changeDataFeed": 4, "columnMapping": 5, "identityColumns": 6}
FOR_READERS = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening"}
Z85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


class Stored(NamedTuple):
    """A row, with its stable id and commit version if rows are tracked."""

    values: Json
    id: int | None
    version: int | None


def physical(field: Json) -> str:
    return field["metadata"].get("delta.columnMapping.physicalName", field["name"])


def children(field: Json) -> list[Json]:
    return field["type"].get("fields", []) if isinstance(field["type"], dict) else []


def walk(fields: list[Json], parent: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Each field, with its physical path."""
    for field in fields:
        path = (*parent, physical(field))
        yield path, field
        yield from walk(children(field), path)


def logical(stored: Json, fields: list[Json]) -> Json:
    values = [(field, stored.get(physical(field))) for field in fields]
    return {f["name"]: logical(value, children(f)) if isinstance(value, dict) else value for f, value in values}


def positions(bitmap: bytes) -> set[int]:
    """Decodes a deletion vector that has one container of few rows."""
    magic, bitmaps, key, cookie = struct.unpack_from("<IQII", bitmap)
    assert (magic, bitmaps, key) == (1681511377, 1, 0)
    if cookie == 12346:
        return {position for (position,) in struct.iter_unpack("<H", bitmap[32:])}
    assert cookie == 12347 and bitmap[20] == 1
    return {start + n for start, more in struct.iter_unpack("<HH", bitmap[27:]) for n in range(more + 1)}


class Log:
    def __init__(self, folder: Path) -> None:
        self.folder, self.version = folder, -1
        self.protocol: Json = {}
        self.properties: Json = {}
        self.fields: list[Json] = []
        self.partitions: list[str] = []
        self.domains: dict[str, Json] = {}
        self.files: dict[str, Json] = {}
        self._column_paths: dict[int, tuple[str, ...]] = {}
        self._row_ids: dict[str, tuple[int, int]] = {}
        self._highest_row_id = -1
        self._timestamp = 0

    def is_on(self, name: str) -> bool:
        return self.properties.get(name, "false") not in ("false", "none")

    def supports(self, feature: str) -> bool:
        if self.protocol["minWriterVersion"] == 7:
            return feature in self.protocol["writerFeatures"]
        return self.protocol["minWriterVersion"] >= LEGACY_WRITERS.get(feature, 7)

    def catch_up(self) -> None:
        while (commit := self.folder / "_delta_log" / f"{self.version + 1:020}.json").exists():
            self.version += 1
            self._apply([json.loads(line) for line in commit.read_text(encoding="utf-8").splitlines()])

    def rows(self) -> Iterator[Stored]:
        id_column = self.properties.get("delta.rowTracking.materializedRowIdColumnName")
        version_column = self.properties.get("delta.rowTracking.materializedRowCommitVersionColumnName")
        for add in self.files.values():
            rows, deleted = pq.ParquetFile(self.path(add)).read().to_pylist(), self._deleted(add)
            assert json.loads(add["stats"])["numRecords"] == len(rows)
            assert deleted <= set(range(len(rows)))
            for position, row in enumerate(rows):
                if position in deleted:
                    continue
                values = logical(row | add["partitionValues"], self.fields)
                if not self.is_on("delta.enableRowTracking"):
                    yield Stored(values, None, None)
                    continue
                kept_id, kept_version = row.get(id_column), row.get(version_column)
                yield Stored(
                    values,
                    add["baseRowId"] + position if kept_id is None else kept_id,
                    add["defaultRowCommitVersion"] if kept_version is None else kept_version,
                )

    def path(self, add: Json) -> Path:
        return self.folder / unquote(add["path"])

    def _deleted(self, add: Json) -> set[int]:
        if not (vector := add.get("deletionVector")):
            return set()
        assert vector["storageType"] == "u" and self.supports("deletionVectors")
        prefix, encoded = vector["pathOrInlineDv"][:-20], vector["pathOrInlineDv"][-20:]
        name = uuid.UUID(bytes=base64.b85decode(encoded.translate(Z85)))
        file = (self.folder / prefix / f"deletion_vector_{name}.bin").read_bytes()
        size, bitmap, checksum = struct.unpack_from(f">I{vector['sizeInBytes']}sI", file, vector["offset"])
        assert (file[0], size, checksum) == (1, len(bitmap), zlib.crc32(bitmap))
        deleted = positions(bitmap)
        assert len(deleted) == vector["cardinality"]
        assert json.loads(add["stats"]).get("tightBounds") is False
        return deleted

    def _apply(self, actions: list[Json]) -> None:
        def all_of(kind: str) -> list[Json]:
            return [action[kind] for action in actions if kind in action]

        assert len(all_of("protocol")) <= 1 and len(all_of("metaData")) <= 1
        for protocol in all_of("protocol"):
            before = [name for name in FEATURES.values() if self.protocol and self.supports(name)]
            self.protocol = protocol
            assert all(map(self.supports, before))
        for metadata in all_of("metaData"):
            self.properties, self.partitions = metadata["configuration"], metadata["partitionColumns"]
            self.fields = json.loads(metadata["schemaString"])["fields"]
        for domain in all_of("domainMetadata"):
            self.domains[domain["domain"]] = json.loads(domain["configuration"])
        for remove in all_of("remove"):
            add = self.files.pop(remove["path"])
            for key in ("deletionVector", "baseRowId", "defaultRowCommitVersion"):
                assert remove.get(key) == add.get(key), key
        for add in all_of("add"):
            # Only a remove ends a file's earlier deletion vector.
            assert add.get("deletionVector") == self.files.get(add["path"], add).get("deletionVector")
            assert set(add["partitionValues"]) == {physical(f) for f in self.fields if f["name"] in self.partitions}
            self.files[add["path"]] = add
        self._check_features()
        if self.is_on("delta.columnMapping.mode"):
            self._check_column_ids()
        if self.supports("rowTracking"):
            self._check_row_ids(all_of("add"))
        if self.is_on("delta.enableInCommitTimestamps"):
            self._check_timestamp(actions[0]["commitInfo"]["inCommitTimestamp"])

    def _check_features(self) -> None:
        needed = {feature for name, feature in FEATURES.items() if self.is_on(name)}
        for _, field in walk(self.fields):
            needed |= {"timestampNtz"} if field["type"] == "timestamp_ntz" else set()
            needed |= {"identityColumns"} if "delta.identity.start" in field["metadata"] else set()
            needed |= {"typeWidening"} if "delta.typeChanges" in field["metadata"] else set()
        needed |= {"domainMetadata"} if self.domains or "rowTracking" in needed else set()
        needed |= {"clustering"} if "delta.clustering" in self.domains else set()
        assert all(map(self.supports, needed)), (needed, self.protocol)
        assert (self.protocol["minWriterVersion"] == 7) == (self.protocol.get("writerFeatures") is not None)
        assert (self.protocol["minReaderVersion"] == 3) == (self.protocol.get("readerFeatures") is not None)
        readers = {1: [], 2: ["columnMapping"], 3: self.protocol.get("readerFeatures")}
        assert needed & FOR_READERS <= set(readers[self.protocol["minReaderVersion"]]), self.protocol

    def _check_column_ids(self) -> None:
        """No id or physical name is used twice, even after its column is dropped."""
        fields = [(field["metadata"]["delta.columnMapping.id"], path) for path, field in walk(self.fields)]
        assert len(dict(fields)) == len(fields)
        assert all(self._column_paths.setdefault(number, path) == path for number, path in fields)
        assert len(set(self._column_paths.values())) == len(self._column_paths)
        assert max(self._column_paths) <= int(self.properties["delta.columnMapping.maxColumnId"])

    def _check_row_ids(self, adds: list[Json]) -> None:
        for add in sorted(adds, key=lambda add: add["baseRowId"]):
            if add["path"] not in self._row_ids:
                assert add["baseRowId"] > self._highest_row_id
                self._highest_row_id = add["baseRowId"] + json.loads(add["stats"])["numRecords"] - 1
                self._row_ids[add["path"]] = (add["baseRowId"], self.version)
            assert (add["baseRowId"], add["defaultRowCommitVersion"]) == self._row_ids[add["path"]]
        mark = self.domains.get("delta.rowTracking", {}).get("rowIdHighWaterMark", -1)
        assert mark >= self._highest_row_id
        self._highest_row_id = mark
        if self.is_on("delta.enableRowTracking"):
            assert self.files.keys() <= self._row_ids.keys()

    def _check_timestamp(self, timestamp: int) -> None:
        if self.version and not self._timestamp:
            assert self.properties["delta.inCommitTimestampEnablementVersion"] == str(self.version)
            assert self.properties["delta.inCommitTimestampEnablementTimestamp"] == str(timestamp)
        assert timestamp > self._timestamp
        self._timestamp = timestamp

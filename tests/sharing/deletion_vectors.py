"""A Delta table with deletion vectors, as another writer would leave it."""

import base64
import io
import json
import string
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet

LETTERS = string.digits + string.ascii_uppercase + string.ascii_lowercase
Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
TO_Z85 = str.maketrans(LETTERS + "!#$%&()*+-;<=>?@^_`{|}~", Z85)
COLUMNS = {"id": "long", "note": "string", "region": "string"}
# Each region has one file, of five ids from its first. The vectors delete the rows at these positions.
FIRST_IDS, DELETED = {"EU": 0, "US": 10, "JP": 20}, {"EU": [1, 3], "US": [0, 4], "JP": []}
LIVE_IDS = [0, 2, 4, 11, 12, 13, 20, 21, 22, 23, 24]


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)
    return file.getvalue()


def schema_string(columns):
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in columns.items()]
    return json.dumps({"type": "struct", "fields": fields})


def lines(actions):
    return "".join(json.dumps(action) + "\n" for action in actions).encode()


def z85(data):
    return base64.b85encode(data, pad=True).decode().translate(TO_Z85)


def bitmap(positions):
    """Delta's array of Roaring bitmaps, with one bitmap of one container."""
    count = len(positions)
    return struct.pack("<IQI", 1681511377, 1, 0) + struct.pack(
        f"<IIHHI{count}H", 12346, 1, 0, count - 1, 16, *positions
    )


def table_files():
    """By their paths. Version 1 deletes rows: the EU's by a vector in a file, and the US's by one in the log."""
    files, adds = {}, {}
    for region, first in FIRST_IDS.items():
        path = f"region={region}/part.parquet"
        notes = ["erased" if position in DELETED[region] else "kept" for position in range(5)]
        files[path] = parquet(id=range(first, first + 5), note=notes)
        adds[region] = {
            "path": path,
            "partitionValues": {"region": region},
            "size": len(files[path]),
            "modificationTime": 0,
            "dataChange": True,
            "stats": json.dumps({"numRecords": 5}),
        }
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors", "changeDataFeed"]}
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema_string(COLUMNS),
        "partitionColumns": ["region"],
        "configuration": {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"},
        "createdTime": 0,
    }
    created = [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}, {"metaData": metadata}]
    created += [{"add": add} for add in adds.values()]

    name, stored, inline = uuid.uuid4(), bitmap(DELETED["EU"]), bitmap(DELETED["US"])
    framed = struct.pack(">BI", 1, len(stored)) + stored + struct.pack(">I", zlib.crc32(stored))
    files[f"deletion_vector_{name}.bin"] = framed
    vectors = {
        "EU": {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1, "sizeInBytes": len(stored)},
        "US": {"storageType": "i", "pathOrInlineDv": z85(inline), "sizeInBytes": len(inline)},
    }
    deleted = []
    for region, vector in vectors.items():
        removed = {key: adds[region][key] for key in ("path", "partitionValues", "size", "dataChange")}
        deleted.append({"remove": removed | {"deletionTimestamp": 1, "extendedFileMetadata": True}})
        deleted.append({"add": adds[region] | {"deletionVector": vector | {"cardinality": len(DELETED[region])}}})
    commits = enumerate([created, deleted])
    return files | {f"_delta_log/{version:020}.json": lines(actions) for version, actions in commits}

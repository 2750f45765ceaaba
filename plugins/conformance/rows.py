"""One form for every engine's rows."""

from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

import pyarrow as pa

# By id, then by column. A value is paired with its type, or 1, 1.0 and True would be equal.
Rows = dict[int, dict[str, tuple[type, object] | None]]


def from_python(rows: Iterable[Mapping[str, Any]]) -> Rows:
    by_id: Rows = {}
    for row in rows:
        assert row["id"] not in by_id, "a row is repeated"
        by_id[row["id"]] = {name: _comparable(value) for name, value in row.items()}
    return by_id


def from_json(rows: Iterable[Mapping[str, Any]], schema: pa.Schema) -> Rows:
    """Takes rows that were parsed with `parse_float=Decimal`."""
    types = dict(zip(schema.names, schema.types, strict=True))
    return from_python({name: _restore(value, types[name]) for name, value in row.items()} for row in rows)


def _comparable(value: object) -> tuple[type, object] | None:
    if value is None:
        return None
    # NaN is not equal to itself, but its text is.
    return type(value), repr(value) if isinstance(value, float) else value


def _restore(value: Any, type: pa.DataType) -> object:
    if value is None:
        return None
    if pa.types.is_floating(type):
        return float(value)
    if pa.types.is_decimal(type):
        return Decimal(value)
    if pa.types.is_date(type):
        return date.fromisoformat(value)
    return value

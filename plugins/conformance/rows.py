"""One form for every engine's rows."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

# A value is paired with its type, or 1, 1.0 and True would be equal.
Row = dict[str, tuple[type, object] | None]
# Sorted, since no engine promises an order. A row can repeat.
Rows = list[Row]


def from_python(rows: Iterable[Mapping[str, Any]]) -> Rows:
    return sorted(({name: _comparable(value) for name, value in row.items()} for row in rows), key=repr)


def from_arrow(table: pa.Table) -> Rows:
    # In the session's zone, the first instants of the year 1 are too early for Python.
    def in_utc(field: pa.Field) -> pa.Field:
        is_instant = pa.types.is_timestamp(field.type) and field.type.tz
        return field.with_type(pa.timestamp(field.type.unit, "UTC")) if is_instant else field

    return from_python(table.cast(pa.schema(map(in_utc, table.schema))).to_pylist())


def from_json(rows: Iterable[Mapping[str, Any]], types: Mapping[str, str]) -> Rows:
    """Takes rows that were parsed with `parse_float=Decimal`, and the catalog's type of each column."""
    return from_python({name: _restore(value, types[name]) for name, value in row.items()} for row in rows)


def by_id(rows: Rows) -> dict[object, Row]:
    found = {row["id"] and row["id"][1]: row for row in rows}
    assert len(found) == len(rows), "a row is repeated"
    return found


def _comparable(value: object) -> tuple[type, object] | None:
    if value is None:
        return None
    # NaN is not equal to itself, but its text is. A decimal's text shows its scale.
    if isinstance(value, float | Decimal):
        return type(value), str(value)
    if isinstance(value, datetime) and value.tzinfo:
        return datetime, value.astimezone(UTC).isoformat()
    return type(value), value


def _restore(value: Any, type: str) -> object:
    if value is None:
        return None
    if type in ("float", "double"):
        return float(value)
    if type.startswith("decimal"):
        return Decimal(value)
    if type == "date":
        return date.fromisoformat(value)
    if type == "timestamp":
        return datetime.fromisoformat(value)
    return value

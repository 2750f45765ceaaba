"""Write an Arrow result as text that is the same for two equal answers.

Spark's type guides the reading of both answers, because Arrow alone does not tell
a VARIANT from a string, or one kind of interval from another.
"""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyspark.sql.types import VariantVal

# A type in Spark's JSON form, or None where Spark's answer has no such part.
SparkType = str | dict[str, Any] | None

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY = 86_400 * 10**9
SAME_TYPE = {
    "large_string": "string",
    "string_view": "string",
    "large_binary": "binary",
    "binary_view": "binary",
}


@dataclass(frozen=True)
class Answer:
    types: list[str]
    rows: list[str]

    def __str__(self) -> str:
        return f"{' | '.join(self.rows) or 'no rows'} :: {', '.join(self.types)}"


def part(spark: SparkType, key: str) -> SparkType:
    return spark.get(key) if isinstance(spark, dict) else None


def field(spark: SparkType, index: int) -> SparkType:
    fields = spark.get("fields", []) if isinstance(spark, dict) else []
    return fields[index]["type"] if index < len(fields) else None


def is_list(arrow: Any) -> bool:
    return isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_variant(arrow: Any, spark: SparkType) -> bool:
    if spark != "variant":
        return False
    if pa.types.is_struct(arrow):
        return {f.name for f in arrow} == {"metadata", "value"}
    return SAME_TYPE.get(str(arrow), str(arrow)) == "string"


def type_text(arrow: Any, spark: SparkType) -> str:
    if isinstance(arrow, pa.BaseExtensionType):
        return type_text(arrow.storage_type, spark)
    if pa.types.is_dictionary(arrow):
        return type_text(arrow.value_type, spark)
    if is_variant(arrow, spark):
        return "variant"
    if pa.types.is_map(arrow):
        key = type_text(arrow.key_type, part(spark, "keyType"))
        return f"map<{key}, {type_text(arrow.item_type, part(spark, 'valueType'))}>"
    if is_list(arrow):
        return f"array<{type_text(arrow.value_type, part(spark, 'elementType'))}>"
    if pa.types.is_struct(arrow):
        fields = (
            f"{f.name}: {type_text(f.type, field(spark, index))}"
            for index, f in enumerate(arrow)
        )
        return f"struct<{', '.join(fields)}>"
    if pa.types.is_decimal(arrow):
        return f"decimal({arrow.precision}, {arrow.scale})"
    if pa.types.is_timestamp(arrow):
        return "timestamp" if arrow.tz else "timestamp_ntz"
    if pa.types.is_time(arrow):
        return "time"
    if pa.types.is_duration(arrow) or pa.types.is_interval(arrow):
        return "interval"
    return SAME_TYPE.get(str(arrow), str(arrow))


def variant_text(value: Any) -> str:
    if isinstance(value, dict):
        value = VariantVal(value["value"], value["metadata"]).toJson()
    try:
        # Python and Java spell the same number differently.
        parsed = json.loads(value, parse_float=Decimal, parse_int=Decimal)
    except ValueError:
        return f"not JSON: {value!r}"
    return json_text(parsed)


def json_text(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{json_text(key)}:{json_text(value[key])}" for key in sorted(value))
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(json_text, value))}]"
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return json.dumps(value, ensure_ascii=False)


def interval_text(months: int, days: int, nanoseconds: int, spark: SparkType) -> str:
    # Only a calendar interval tells a day from 24 hours.
    if spark != "interval":
        nanoseconds += days * DAY
        days = abs(nanoseconds) // DAY * (-1 if nanoseconds < 0 else 1)
        nanoseconds -= days * DAY
    return f"{months} months {days} days {Decimal(nanoseconds) / 10**9:f} seconds"


def value_text(scalar: Any, spark: SparkType, is_set: bool = False) -> str:
    arrow = scalar.type
    if not scalar.is_valid:
        return "NULL"
    if isinstance(arrow, pa.BaseExtensionType) or pa.types.is_dictionary(arrow):
        return value_text(scalar.value, spark, is_set)
    if is_variant(arrow, spark):
        return variant_text(scalar.as_py())
    if pa.types.is_map(arrow):
        entries = (
            f"{value_text(entry[0], part(spark, 'keyType'))} -> "
            f"{value_text(entry[1], part(spark, 'valueType'))}"
            for entry in scalar.values
        )
        return f"{{{', '.join(sorted(entries))}}}"
    if is_list(arrow):
        items = [value_text(item, part(spark, "elementType")) for item in scalar.values]
        return f"[{', '.join(sorted(items) if is_set else items)}]"
    if pa.types.is_struct(arrow):
        fields = (value_text(scalar[i], field(spark, i)) for i in range(len(arrow)))
        return f"({', '.join(fields)})"
    if pa.types.is_floating(arrow):
        return f"{scalar.as_py():.12g}"
    if pa.types.is_decimal(arrow):
        return f"{scalar.as_py():f}"
    if pa.types.is_duration(arrow):
        return interval_text(0, 0, scalar.value * NANOSECONDS[arrow.unit], spark)
    if pa.types.is_interval(arrow):
        months, days, nanoseconds = scalar.as_py()
        return interval_text(months, days, nanoseconds, spark)
    if pa.types.is_timestamp(arrow) or pa.types.is_time(arrow):
        # Python's own times stop at microseconds.
        seconds, fraction = divmod(scalar.value * NANOSECONDS[arrow.unit], 10**9)
        unit = pa.time32("s") if pa.types.is_time(arrow) else pa.timestamp("s")
        whole = pa.scalar(seconds, unit).cast(pa.string())
        return f"{whole}.{fraction:09}".rstrip("0").rstrip(".")
    if pa.types.is_date(arrow):
        return str(scalar.cast(pa.string()))
    return repr(scalar.as_py())


def canonical(
    table: Any, types: list[SparkType], *, ordered: bool, is_set: bool
) -> Answer:
    """With `is_set`, the order of an array's items is ignored."""
    hints = (types + [None] * table.num_columns)[: table.num_columns]
    columns = list(zip(table.columns, hints, strict=True))
    rows = [
        ", ".join(value_text(column[row], hint, is_set) for column, hint in columns)
        for row in range(table.num_rows)
    ]
    return Answer(
        [type_text(column.type, hint) for column, hint in columns],
        rows if ordered else sorted(rows),
    )

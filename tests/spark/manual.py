"""Record the examples in Spark's manual of functions, each with Spark's answer.

The text is Spark's, so it goes to a cache and never into the repository.
examples.py runs this script when the cache is missing.
"""

import argparse
import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.types import YearMonthIntervalType
from record import start


def statements(description: str) -> Iterator[str]:
    examples = description.partition("Examples:")[2]
    for example in re.split(r"^\s*> ", examples, flags=re.MULTILINE)[1:]:
        # The printed answer follows the semicolon, which a few examples lack.
        end = re.search(r";[ \t]*(--.*)?$", example, flags=re.MULTILINE)
        yield example[: end.start()] if end else example.partition("\n")[0]


def answer(spark: SparkSession, sql: str) -> dict[str, Any]:
    frame: Any = spark.sql(sql)
    types = [field.dataType for field in frame.schema]
    names = [f"c{index}" for index in range(len(types))]
    # pyarrow cannot read Arrow's interval of months, so it travels as a number.
    columns = [
        f"CAST(CAST({name} AS INTERVAL MONTH) AS INT) AS {name}"
        if isinstance(kind, YearMonthIntervalType)
        else name
        for name, kind in zip(names, types, strict=True)
    ]
    frame = frame.toDF(*names)
    if columns != names:
        frame = frame.selectExpr(*columns)
    # `toArrow` refuses some types that the JVM can send.
    batches = frame._collect_as_arrow()
    sink = pa.BufferOutputStream()
    if batches:
        with pa.ipc.new_stream(sink, batches[0].schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    return {
        "types": [kind.jsonValue() for kind in types],
        "arrow": base64.b64encode(sink.getvalue()).decode(),
    }


def examples(spark: SparkSession, description: str) -> Iterator[dict[str, Any]]:
    defaults: dict[str, str | None] = {}
    for sql in statements(description):
        try:
            if setting := re.match(r"SET\s+([\w.]+)", sql, flags=re.IGNORECASE):
                key = setting[1]
                if key.upper() == "TIME":
                    key = "spark.sql.session.timeZone"
                defaults.setdefault(key, spark.conf.get(key))
                spark.sql(sql)
            elif any(spark.conf.get(key) != old for key, old in defaults.items()):
                yield {"sql": sql, "skipped": "needs a setting"}
            else:
                yield {"sql": sql} | answer(spark, sql)
        except (PySparkException, Py4JJavaError) as error:
            yield {"sql": sql, "skipped": "fails in Spark", "error": str(error)[:500]}
    for key, old in defaults.items():
        if old is not None:
            spark.conf.set(key, old)


def functions(spark: SparkSession) -> Iterator[dict[str, Any]]:
    # DESCRIBE does not give a function's group.
    jvm: Any = spark._jvm
    utilities = jvm.org.apache.spark.sql.api.python.PythonSQLUtils
    groups = {f.getName(): f.getGroup() for f in utilities.listBuiltinFunctionInfos()}
    for name in sorted(row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect()):
        rows = spark.sql(f"DESCRIBE FUNCTION EXTENDED `{name}`").collect()
        description = "\n".join(row[0] for row in rows)
        yield {
            "name": name,
            "group": groups.get(name, ""),
            "description": description,
            "examples": list(examples(spark, description)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="the JSON file to write")
    cache: Path = parser.parse_args().cache
    with TemporaryDirectory() as warehouse, start(warehouse) as spark:
        recorded = list(functions(spark))
    cache.parent.mkdir(parents=True, exist_ok=True)
    # An interrupted run must not leave half a cache.
    partial = cache.with_suffix(".partial")
    partial.write_text(json.dumps(recorded), "utf-8")
    partial.replace(cache)


if __name__ == "__main__":
    main()

"""Record Spark's answers in answers.tsv and its function names in functions.txt.

A case is `EXPRESSION<TAB>ANSWER`, run as `SELECT CAST((EXPRESSION) AS STRING)`.
The answer is a JSON string, `null` or `error`. To add a case, add its expression
alone on a line and run this script, which needs pyspark and Java 17 or later.

The time zone is UTC until a line such as `# SET TIME ZONE 'Europe/Paris'`, which
holds for all later cases.
"""

import argparse
import json
import re
import sys
from difflib import unified_diff
from pathlib import Path
from tempfile import TemporaryDirectory

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

ANSWERS = Path(__file__).with_name("answers.tsv")
FUNCTIONS = Path(__file__).with_name("functions.txt")
SET_TIME_ZONE = re.compile(r"# (SET TIME ZONE '[^']+')")


def start(warehouse: str) -> SparkSession:
    spark: SparkSession = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.log.level", "OFF")
        .config("spark.sql.ansi.enabled", "true")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.shuffle.partitions", "1")
        .config("spark.sql.timeType.enabled", "true")
        .config("spark.sql.warehouse.dir", warehouse)
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    # These log a stack trace for each case that is meant to fail.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True
    return spark


def record(spark: SparkSession, line: str) -> str:
    if setting := SET_TIME_ZONE.fullmatch(line):
        spark.sql(setting[1])
    if not line or line.startswith("#"):
        return line
    expression = line.partition("\t")[0]
    try:
        [[value]] = spark.sql(f"SELECT CAST(({expression}) AS STRING)").collect()
    except (PySparkException, Py4JJavaError) as error:
        # A subquery's error arrives as a Java exception. One without a SQLSTATE
        # is a fault of the JVM, not an answer.
        if isinstance(error, Py4JJavaError) and "SQLSTATE" not in str(error):
            raise
        return f"{expression}\terror"
    return f"{expression}\t{json.dumps(value, ensure_ascii=False)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing; exit 1 on a difference"
    )
    check = parser.parse_args().check

    _version, *cases = ANSWERS.read_text("utf-8").splitlines()
    with TemporaryDirectory() as warehouse, start(warehouse) as spark:
        answers = [f"# Spark {spark.version}, ANSI mode, time zone UTC"]
        answers += [record(spark, line) for line in cases]
        names = sorted(row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect())

    differences: list[str] = []
    for path, lines in ((ANSWERS, answers), (FUNCTIONS, names)):
        if check:
            old = path.read_text("utf-8").splitlines()
            differences += unified_diff(old, lines, path.name, "Spark", lineterm="")
        else:
            path.write_text("\n".join(lines) + "\n", "utf-8")
    for line in differences:
        print(line)
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())

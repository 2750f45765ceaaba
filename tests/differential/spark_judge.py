"""Runs SQL on a local Spark. Each line of input is a statement as a JSON string, and gets one line of JSON back."""

import json
import os
import re
import sys
from tempfile import TemporaryDirectory

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.log.level": "OFF",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # The tables are tiny, so compiling and distributing a query would be all of its time.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.shuffle.compress": "false",
    "spark.broadcast.compress": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def answer(spark: SparkSession, sql: str) -> dict[str, object]:
    try:
        return {"rows": [list(row) for row in spark.sql(sql).collect()]}
    except (PySparkException, Py4JJavaError) as error:
        message = str(error.java_exception.toString() if isinstance(error, Py4JJavaError) else error)
        # The standard's class 0A is a missing feature, and XX a fault of Spark's own.
        if re.search(r"SQLSTATE: (0A|XX)", message):
            kind = "refused"
        else:
            kind = "invalid" if isinstance(error, AnalysisException) else "failed"
        return {"error": kind, "message": message[:300]}


def main() -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with TemporaryDirectory() as warehouse:
        builder = SparkSession.builder.master("local[1]").config("spark.sql.warehouse.dir", warehouse)
        with builder.config(map=dict(SETTINGS)).getOrCreate() as spark:
            # These log a stack trace for each case that fails.
            for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
                PySparkLogger.getLogger(name).disabled = True
            for line in sys.stdin:
                print(json.dumps(answer(spark, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()

"""Governs PySpark data frames."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.types import StringType

from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._table import authorize, expressions, locate, quote, require_setting

__all__ = ["govern"]

# Each wanted value is Spark's default.
_SETTINGS = {
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.legacy.consecutiveStringLiterals.enabled": "false",
    "spark.sql.legacy.exponentLiteralAsDecimal.enabled": "false",
    "spark.sql.icu.caseMappings.enabled": "true",
}


def govern(source: DataFrame, policy: Policy, *, principal: str, table: str, workspace: str | None = None) -> DataFrame:
    """Returns what `principal` may see of `source`, which holds the raw rows of `table`, or raises `Denied`."""
    decision = authorize(policy, principal, table, "spark", workspace)
    fields, columns, outputs = source.schema.fields, [], []
    for name, position in locate(decision, source.columns).items():
        value = functions.col(f"_{position}")
        if isinstance(fields[position].dataType, StringType) and fields[position].dataType != StringType():
            value = value.cast(StringType())  # Drops a collation.
        columns.append(value.alias(name))
        mask = decision.masks.get(name)
        outputs.append((functions.col(quote(name, "`")) if mask is None else functions.expr(mask)).alias(name))
    if sql := expressions(decision):
        _check_settings(source.sparkSession, sql)
    try:
        rows = source.toDF(*(f"_{position}" for position in range(len(fields)))).select(columns)
        if decision.row_filter is not None:
            rows = rows.where(functions.expr(decision.row_filter))
        # Without an alias, a later `where` or `orderBy` would find raw columns below the projection.
        return rows.select(outputs).alias("governed")
    except AnalysisException as error:
        raise Denied(f"Spark cannot apply the policies of {table} to this source: {error}") from error


def _check_settings(session: SparkSession, sql: list[str]) -> None:
    # Read with no fallback, because its default depends on the version and the environment.
    require_setting("spark.sql.ansi.enabled", session.conf.get("spark.sql.ansi.enabled"), "true")
    for name, wanted in _SETTINGS.items():
        require_setting(name, session.conf.get(name, wanted), wanted)
    if any("${" in text for text in sql):
        require_setting("spark.sql.variable.substitute", session.conf.get("spark.sql.variable.substitute"), "false")

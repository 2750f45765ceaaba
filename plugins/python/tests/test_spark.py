import contextlib
from collections.abc import Callable, Iterator

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from lakewarden import Denied, Policy
from lakewarden.spark import govern
from stubs import allow

Replying = Callable[[object], Policy]
EU = allow(["r"], "`r` = 'EU'")


def values(source: DataFrame, policy: Policy) -> list[object]:
    return [row.r for row in govern(source, policy, principal="ann", table="t").collect()]


@contextlib.contextmanager
def setting(spark: SparkSession, name: str, value: str) -> Iterator[None]:
    spark.conf.set(name, value)
    try:
        yield
    finally:
        spark.conf.unset(name)


def test_a_columns_collation_does_not_widen_a_filter(spark: SparkSession, replying: Replying) -> None:
    source = spark.sql("SELECT col1 COLLATE UTF8_LCASE AS r FROM VALUES ('EU'), ('eu')")
    assert values(source, replying(EU)) == ["EU"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("spark.sql.ansi.enabled", "false"),
        ("spark.sql.parser.escapedStringLiterals", "TRUE"),
        ("spark.sql.parser.quotedRegexColumnNames", "true"),
    ],
)
def test_a_setting_denies_only_where_there_is_sql_to_change(
    spark: SparkSession, replying: Replying, name: str, value: str
) -> None:
    source = spark.sql("SELECT 'US' AS r")
    with setting(spark, name, value):
        assert values(source, replying(allow(["r"]))) == ["US"]
        with pytest.raises(Denied, match=name):
            values(source, replying(EU))


def test_variables_are_never_substituted(spark: SparkSession, replying: Replying) -> None:
    source, policy = spark.sql("SELECT 'raw' AS r"), replying(allow(["r"], masks={"r": "'${env:HOME}'"}))
    with pytest.raises(Denied, match=r"variable\.substitute"):
        values(source, policy)
    with setting(spark, "spark.sql.variable.substitute", "false"):
        assert values(source, policy) == ["${env:HOME}"]


def test_later_steps_see_only_the_result(spark: SparkSession, replying: Replying) -> None:
    source = spark.sql("SELECT 'raw' AS r, 1 AS unknown")
    governed = govern(source, replying(allow(["r"], masks={"r": "'*'"})), principal="ann", table="t")
    assert governed.where("r = 'raw'").collect() == []
    for name in "unknown", "_0":
        with pytest.raises(AnalysisException):
            governed.where(f"{name} IS NULL")
        with pytest.raises(AnalysisException):
            governed.orderBy(name)

"""From a plan and raw rows to one data frame."""

import functools
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.types import CharType, DataType, StringType, VarcharType

from lakewarden._decision import Decision, Denied
from lakewarden._remote import Remote
from lakewarden._sql import quote
from lakewarden._table import Input, Plan, calling, expressions, require_setting
from lakewarden.spark._functions import register

_ANSI = "spark.sql.ansi.enabled"
# Each wanted value is Spark's default.
_SETTINGS = {
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.legacy.consecutiveStringLiterals.enabled": "false",
    "spark.sql.legacy.exponentLiteralAsDecimal.enabled": "false",
    "spark.sql.icu.caseMappings.enabled": "true",
}
_TEXT = (StringType, CharType, VarcharType)


class Builder:
    def __init__(self, session: SparkSession, find: Callable[[Input], DataFrame | Remote]) -> None:
        self._session, self._find = session, find

    def build(self, plan: Plan, *, is_trial: bool = False) -> DataFrame:
        """A trial fetches no rows from the server."""
        if sql := expressions(plan.decision):
            _check_settings(self._session, sql)
        try:
            frames = [self._conform(table, is_trial) for table in plan.inputs]
            decision = calling(plan.decision, "`", register(self._session, plan.decision.functions))
            if plan.own and not plan.sources:
                rows, masks = frames[0], decision.masks
                if decision.row_filter is not None:
                    rows = rows.where(functions.expr(decision.row_filter))
            else:
                rows, masks = self._query(plan, decision, frames)
            outputs = [
                (functions.expr(masks[name]) if name in masks else functions.col(quote(name, "`"))).alias(name)
                for name in decision.columns
            ]
            # Without an alias, a later `where` or `orderBy` would find raw columns below the projection.
            return rows.select(outputs).alias("governed")
        except AnalysisException as error:
            raise Denied(f"Spark cannot apply the policies of {plan.table} to this source: {error}") from error

    def prepare(self, plan: Plan) -> DataFrame | Callable[[], DataFrame]:
        """The result, or how to make it if that would fetch rows from the server."""
        trial = self.build(plan, is_trial=True)
        is_remote = any(isinstance(self._find(table), Remote) for table in plan.inputs)
        return functools.partial(self.build, plan) if is_remote else trial

    def _query(
        self, plan: Plan, decision: Decision, frames: Sequence[DataFrame]
    ) -> tuple[DataFrame, Mapping[str, str]]:
        """The visible rows with a further column for each mask, and the names of those columns."""
        own = f"lakewarden_{secrets.token_hex(8)}"
        masks = {name: f"{own}_{number}" for number, name in enumerate(decision.masks)}
        outputs = ", ".join(["*", *(f"({sql}) AS {masks[name]}" for name, sql in decision.masks.items())])
        origin = own if decision.query is None else f"({decision.query}) AS {own}"
        query = f"SELECT {outputs} FROM {origin} WHERE {decision.row_filter or 'TRUE'}"
        if not frames:
            return self._session.sql(query), masks
        names = [*([own] if plan.own else []), *(table.name for table in plan.sources)]
        # PySpark gives each frame a random name while it reads the query. A CTE hides any view of its own name.
        bound = (f"{_braced(quote(name, '`'))} AS (SELECT * FROM {{_{number}}})" for number, name in enumerate(names))
        arguments: dict[str, Any] = {f"_{number}": frame for number, frame in enumerate(frames)}
        return self._session.sql(f"WITH {', '.join(bound)} {_braced(query)}", **arguments), masks

    def _conform(self, table: Input, is_trial: bool) -> DataFrame:
        source = self._find(table)
        if isinstance(source, Remote):
            source = _from_arrow(self._session, source.empty if is_trial else source.rows)
        if not isinstance(source, DataFrame):
            raise TypeError(f"the rows of {table.name} must be a Spark DataFrame")
        types, columns = [field.dataType for field in source.schema.fields], []
        for name, position, cast in table.match(
            source.columns, lambda at: (types[at].simpleString(), _spell(types[at]))
        ):
            value = functions.col(f"_{position}")
            if isinstance(types[position], _TEXT):
                value = value.cast(StringType())  # Drops a collation, and the padding of CHAR in comparisons.
            # Outside ANSI mode a cast would wrap. There is no filter or mask then, so the column can stay as it is.
            elif cast and (self._session.conf.get(_ANSI) or "").strip().lower() == "true":
                value = value.cast("timestamp_ltz" if cast == "timestamp" else cast)
            columns.append(value.alias(name))
        return source.toDF(*(f"_{position}" for position in range(len(types)))).select(columns)


def _braced(sql: str) -> str:
    return sql.replace("{", "{{").replace("}", "}}")


def _spell(kind: DataType) -> str:
    return "string" if isinstance(kind, _TEXT) else kind.simpleString()


def _from_arrow(session: SparkSession, rows: Any) -> DataFrame:
    import pyarrow as pa
    from pyspark.errors import PySparkTypeError
    from pyspark.sql.pandas.types import from_arrow_schema

    def plain(field: Any) -> Any:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_struct(kind):
            return field.with_type(pa.struct(map(plain, kind)))
        if pa.types.is_map(kind):
            return field.with_type(pa.map_(plain(kind.key_field), plain(kind.item_field)))
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return field.with_type(pa.list_(plain(kind.value_field)))
        return field.with_type({pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind))

    try:
        rows = rows.cast(pa.schema(map(plain, rows.schema)))
        # Or Spark would read a timestamp with no zone in the session's.
        return session.createDataFrame(rows, from_arrow_schema(rows.schema, prefer_timestamp_ntz=True))
    except (PySparkTypeError, pa.ArrowException) as error:
        raise Denied(f"Spark cannot hold the rows that the server gave: {error}") from error


def _check_settings(session: SparkSession, sql: list[str]) -> None:
    # Read with no fallback, because its default depends on the version and the environment.
    require_setting(_ANSI, session.conf.get(_ANSI), "true")
    for name, wanted in _SETTINGS.items():
        require_setting(name, session.conf.get(name, wanted), wanted)
    if any("${" in text for text in sql):
        require_setting("spark.sql.variable.substitute", session.conf.get("spark.sql.variable.substitute"), "false")

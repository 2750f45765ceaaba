"""Governs Polars frames."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import polars as pl

from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._remote import Remote
from lakewarden._sources import Given, Sources
from lakewarden._table import Input, Plan, authorize, expressions
from lakewarden._types import decimal_digits

__all__ = ["govern", "read"]

_Frame = TypeVar("_Frame", pl.DataFrame, pl.LazyFrame)
_Raw = pl.DataFrame | pl.LazyFrame

_TYPES: dict[str, pl.DataType] = {
    "void": pl.Null(),
    "boolean": pl.Boolean(),
    "tinyint": pl.Int8(),
    "smallint": pl.Int16(),
    "int": pl.Int32(),
    "bigint": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "string": pl.String(),
    "binary": pl.Binary(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us", "UTC"),
    "timestamp_ntz": pl.Datetime("us"),
}
_CLASSES = {type(kind).__name__: name for name, kind in _TYPES.items()} | {
    "Categorical": "string",
    "Enum": "string",
    "List": "array",
    "Array": "array",
    "Map": "map",
    "Struct": "struct",
}


def govern(
    source: _Frame,
    policy: Policy,
    *,
    principal: str,
    table: str,
    workspace: str | None = None,
    lookups: Mapping[str, _Raw] | None = None,
) -> _Frame:
    """Returns what `principal` may see of `source`, which holds the raw rows of `table`, or raises `Denied`.

    `lookups` has the raw rows of the mapping tables that filters and masks read, by name.
    """
    find = Sources[_Raw](policy, workspace, lookups, "lookups").beside(source, table)
    rows = _apply(authorize(policy, principal, table, "polars", workspace, ["lookups"]), find)
    return rows.collect() if isinstance(source, pl.DataFrame) else rows


def read(
    policy: Policy, *, principal: str, table: str, sources: Given[_Raw] = None, workspace: str | None = None
) -> pl.LazyFrame:
    """Returns what `principal` may see of a table or view, or raises `Denied`.

    `sources` gives the raw rows of tables by name. It is a mapping, or a function that returns None for no rows.
    """
    find = Sources[_Raw](policy, workspace, sources, "sources").find
    return _apply(authorize(policy, principal, table, "polars", workspace, ["lookups", "views"]), find)


def _apply(plan: Plan, find: Callable[[Input], _Raw | Remote]) -> pl.LazyFrame:
    decision = plan.decision
    if expressions(decision):
        _check_version()
    if plan.own and plan.sources:
        raise Denied(f"Polars cannot run the subqueries in the policies of {plan.table}")
    frames = {table.name: _conform(table, find(table)) for table in plan.inputs}
    try:
        if decision.query is None:
            [rows] = frames.values()
        else:
            rows = pl.SQLContext(frames, register_globals=False).execute(decision.query, eager=False)
        if decision.row_filter is not None:
            rows = rows.filter(pl.sql_expr(decision.row_filter))
        # A select of nothing but constants would give one row.
        rows = rows.with_columns(pl.sql_expr(sql).alias(name) for name, sql in decision.masks.items())
        positions = {name: position for position, name in enumerate(rows.collect_schema())}
    except pl.exceptions.PolarsError as error:
        raise Denied(f"Polars cannot apply the policies of {plan.table} to this source: {error}") from error
    if missing := [name for name in decision.columns if name not in positions]:
        raise Denied(f"the query for {plan.table} lacks the column {missing[0]!r}")
    return rows.select(pl.nth(positions[name]) for name in decision.columns)


def _conform(table: Input, raw: _Raw | Remote) -> pl.LazyFrame:
    source = pl.DataFrame(raw.rows) if isinstance(raw, Remote) else raw
    if not isinstance(source, pl.DataFrame | pl.LazyFrame):
        raise TypeError(f"the rows of {table.name} must be a Polars DataFrame or LazyFrame")
    schema = source.collect_schema()
    types, columns = schema.dtypes(), []
    for name, position, cast in table.match(schema.names(), lambda at: (str(types[at]), _spell(types[at]))):
        value, kind = pl.nth(position), types[position]
        # An enum has an order of its own, and string functions take neither type.
        if isinstance(kind, pl.Categorical | pl.Enum):
            value = value.cast(pl.String)
        elif isinstance(kind, pl.Datetime) and kind.time_zone and name.lower() in table.read:
            value = value.dt.convert_time_zone("UTC")
        if cast:
            value = value.cast(_TYPES.get(cast) or pl.Decimal(*decimal_digits(cast)), strict=True)
        columns.append(value.alias(name))
    return source.lazy().select(columns)


def _spell(kind: pl.DataType) -> str:
    if isinstance(kind, pl.Decimal):
        return f"decimal({kind.precision},{kind.scale})"
    if isinstance(kind, pl.Datetime):
        return ("timestamp" if kind.time_zone else "timestamp_ntz") + {"ms": "(3)", "us": "", "ns": "(9)"}[
            kind.time_unit
        ]
    return _CLASSES.get(type(kind).__name__, "integer" if kind.is_integer() else "other")


def _check_version() -> None:
    # Polars 1 takes a quoted "^a$" for a pattern, and its SQL functions differ.
    if [int(number) for number in pl.__version__.split(".")[:2]] < [2, 2]:
        raise Denied(f"the policies are written for Polars 2.2 or later, and this is {pl.__version__}")

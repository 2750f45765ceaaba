"""Governs Polars frames."""

from typing import TypeVar

import polars as pl

from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._table import authorize, expressions, locate

__all__ = ["govern"]

_Frame = TypeVar("_Frame", pl.DataFrame, pl.LazyFrame)


def govern(source: _Frame, policy: Policy, *, principal: str, table: str, workspace: str | None = None) -> _Frame:
    """Returns what `principal` may see of `source`, which holds the raw rows of `table`, or raises `Denied`."""
    decision = authorize(policy, principal, table, "polars", workspace)
    schema = source.collect_schema()
    types, columns = schema.dtypes(), []
    for name, position in locate(decision, schema.names()).items():
        value = pl.nth(position)
        # An enum has an order of its own, and string functions take neither type.
        if isinstance(types[position], pl.Categorical | pl.Enum):
            value = value.cast(pl.String)
        columns.append(value.alias(name))
    if expressions(decision):
        _check_version()
    try:
        rows = source.lazy().select(columns)
        if decision.row_filter is not None:
            rows = rows.filter(pl.sql_expr(decision.row_filter))
        # A select of nothing but constants would give one row.
        rows = rows.with_columns(pl.sql_expr(sql).alias(name) for name, sql in decision.masks.items())
        rows.collect_schema()
    except pl.exceptions.PolarsError as error:
        raise Denied(f"Polars cannot apply the policies of {table} to this source: {error}") from error
    return rows.collect() if isinstance(source, pl.DataFrame) else rows


def _check_version() -> None:
    # Polars 1 takes a quoted "^a$" for a pattern, and its SQL functions differ.
    if [int(number) for number in pl.__version__.split(".")[:2]] < [2, 2]:
        raise Denied(f"the policies are written for Polars 2.2 or later, and this is {pl.__version__}")

"""Governs DuckDB relations."""

import duckdb

from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._table import authorize, expressions, locate, quote, require_setting

__all__ = ["govern"]

_SETTINGS = {
    "default_collation": "",
    "integer_division": "false",
    "dialect_compatibility_mode": "none",
    "current_dialect": "",
}


def govern(
    source: duckdb.DuckDBPyRelation, policy: Policy, *, principal: str, table: str, workspace: str | None = None
) -> duckdb.DuckDBPyRelation:
    """Returns what `principal` may see of `source`, which holds the raw rows of `table`, or raises `Denied`."""
    decision = authorize(policy, principal, table, "duckdb", workspace)
    types, columns, outputs = source.types, [], []
    for name, position in locate(decision, source.columns).items():
        value, quoted = f"#{position + 1}", quote(name, '"')
        # A relation does not show its collations, and an enum has an order of its own.
        if types[position].id in ("varchar", "enum"):
            value = f'CAST({value} AS VARCHAR) COLLATE "binary"'
        columns.append(f"{value} AS {quoted}")
        outputs.append(f"({decision.masks.get(name, quoted)}) AS {quoted}")
    # DuckDB would merge later steps into a bare join, whose positions count the columns that USING drops.
    rows = source.project("*")
    if expressions(decision):
        _check_settings(rows)
    try:
        rows = rows.project(", ".join(columns))
        if decision.row_filter is not None:
            rows = rows.filter(decision.row_filter)
        return rows.project(", ".join(outputs))
    except duckdb.Error as error:
        raise Denied(f"DuckDB cannot apply the policies of {table} to this source: {error}") from error


def _check_settings(source: duckdb.DuckDBPyRelation) -> None:
    # A relation has no handle on its connection, so this asks through a query that reads none of its rows.
    query = source.limit(0).aggregate("count(*), (SELECT map(list(name), list(value)) FROM system.duckdb_settings())")
    [(_, settings)] = query.fetchall()
    for name, wanted in _SETTINGS.items():
        require_setting(name, settings.get(name, wanted), wanted)

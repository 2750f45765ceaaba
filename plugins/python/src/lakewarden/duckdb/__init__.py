"""Governs DuckDB relations and connections."""

from collections.abc import Mapping

import duckdb

from lakewarden._attachment import Attachment
from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._sources import Given, Sources
from lakewarden._sql import Parts
from lakewarden._table import authorize, make_plan
from lakewarden.duckdb import _names
from lakewarden.duckdb._rows import Builder, Raw, connection_of

__all__ = ["attach", "govern", "read"]


def govern(
    source: duckdb.DuckDBPyRelation,
    policy: Policy,
    *,
    principal: str,
    table: str,
    workspace: str | None = None,
    lookups: Mapping[str, Raw] | None = None,
) -> duckdb.DuckDBPyRelation:
    """Returns what `principal` may see of `source`, which holds the raw rows of `table`, or raises `Denied`.

    `lookups` has the raw rows of the mapping tables that filters and masks read, by name.
    """
    find = Sources[Raw](policy, workspace, lookups, "lookups").beside(source, table)
    plan = authorize(policy, principal, table, "duckdb", workspace, ["lookups", "functions"])
    return Builder(connection_of(source), find).build(plan)


def read(
    connection: duckdb.DuckDBPyConnection,
    policy: Policy,
    *,
    principal: str,
    table: str,
    sources: Given[Raw] = None,
    workspace: str | None = None,
) -> duckdb.DuckDBPyRelation:
    """Returns what `principal` may see of a table or view, or raises `Denied`.

    `sources` gives the raw rows of tables by name. It is a mapping, or a function that returns None for no rows.
    """
    find = Sources[Raw](policy, workspace, sources, "sources").find
    plan = authorize(policy, principal, table, "duckdb", workspace, ["lookups", "views", "functions"])
    return Builder(connection, find).build(plan)


def attach(
    connection: duckdb.DuckDBPyConnection,
    policy: Policy,
    *,
    principal: str,
    sources: Given[Raw] = None,
    workspace: str | None = None,
) -> Attachment[duckdb.DuckDBPyRelation]:
    """Gives each table and view that `principal` may read its three-level name on `connection`.

    It first removes what an earlier call attached there. With no `sources` and no server, the raw rows of
    `main.hr.staff` are those of `hr.staff` in the connection's current database.
    """
    _names.remove(connection)
    hint = ""
    if sources is None and policy._client is None:
        sources = _names.own_tables(connection)
        hint = "the current database has no table for them (such as hr.staff for main.hr.staff), so "
    builder = Builder(connection, Sources[Raw](policy, workspace, sources, "sources", hint).find, is_lazy=True)
    decisions = policy._decide_all(principal, "duckdb", workspace)
    relations: dict[Parts, duckdb.DuckDBPyRelation] = {}
    left_out = {}
    for name, (parts, decision) in decisions.items():
        try:
            relations[parts] = builder.build(make_plan(name, decision, "duckdb"))
        except Denied as denial:
            left_out[name] = str(denial)
    names = {parts: name for name, (parts, _) in decisions.items()}
    mark, failures = _names.publish(connection, relations, names)
    left_out |= failures
    return Attachment(
        (name for name in decisions if name not in left_out),
        left_out,
        lambda query, parameters: connection.sql(query, params=parameters),
        lambda: _names.is_current(connection, mark),
        lambda: _names.remove(connection),
    )

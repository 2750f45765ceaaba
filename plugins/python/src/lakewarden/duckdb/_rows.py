"""From a plan and raw rows to one lazy relation."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakewarden._decision import Denied
from lakewarden._remote import Remote
from lakewarden._sql import calls, quote
from lakewarden._table import Input, Plan, calling, expressions, require_setting
from lakewarden.duckdb._functions import register

Relation = duckdb.DuckDBPyRelation

_SETTINGS = {
    "default_collation": "",
    "integer_division": "false",
    "dialect_compatibility_mode": "none",
    "current_dialect": "",
}
# Where DuckDB's name of a type is not Lakewarden's.
_SPELLINGS = {
    "varchar": "string",
    "enum": "string",
    "integer": "int",
    "blob": "binary",
    "timestamp with time zone": "timestamp",
    "timestamptz_ns": "timestamp(9)",
    "timestamp": "timestamp_ntz",
    "timestamp_s": "timestamp_ntz(3)",
    "timestamp_ms": "timestamp_ntz(3)",
    "timestamp_ns": "timestamp_ntz(9)",
    "list": "array",
    "null": "void",
    '"null"': "void",
    **dict.fromkeys(("hugeint", "utinyint", "usmallint", "uinteger", "ubigint", "uhugeint"), "integer"),
}
_CASTS = {"timestamp": "TIMESTAMPTZ", "timestamp_ntz": "TIMESTAMP"}


class ArrowData(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Raw = Relation | ArrowData


class _Deferred:
    """Rows that stay on the server until DuckDB scans them."""

    def __init__(self, remote: Remote) -> None:
        self._remote, self._schema = remote, remote.empty.schema

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        # DuckDB would read the buffers as the types that it was first told.
        if self._remote.rows.schema.types != self._schema.types:
            raise Denied("a table's columns have changed on the server. Call attach again")
        return self._remote.rows.__arrow_c_stream__()


def connection_of(relation: Relation) -> duckdb.DuckDBPyConnection:
    # A relation has no public handle on its connection.
    return cast(duckdb.DuckDBPyConnection, cast(Any, relation)._con)


class Builder:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, find: Callable[[Input], Raw | Remote], *, is_lazy: bool = False
    ) -> None:
        self._connection, self._find, self._is_lazy = connection, find, is_lazy

    def build(self, plan: Plan) -> Relation:
        try:
            self._check(plan)
            relations = [self._conform(table) for table in plan.inputs]
            decision = calling(plan.decision, '"', register(self._connection, plan.decision.functions))
            names = {name: quote(name, '"') for name in decision.columns}
            outputs = ", ".join(f"({decision.masks.get(name, quoted)}) AS {quoted}" for name, quoted in names.items())
            if plan.own and not plan.sources:
                rows = relations[0] if decision.row_filter is None else relations[0].filter(decision.row_filter)
                return rows.project(outputs)
            own = _unique("rows")
            bound = [*([own] if plan.own else []), *(table.name for table in plan.sources)]
            origin = own if decision.query is None else f"({decision.query}) AS {own}"
            query = f"SELECT {outputs} FROM {origin} WHERE {decision.row_filter or 'TRUE'}"
            return _over(dict(zip(bound, relations, strict=True)), query) if bound else self._connection.sql(query)
        except duckdb.Error as error:
            raise Denied(f"DuckDB cannot apply the policies of {plan.table} to this source: {error}") from error

    def _conform(self, table: Input) -> Relation:
        source = self._relation(table)
        types, columns = source.types, []
        for name, position, kind in table.match(source.columns, lambda at: (str(types[at]), _spell(types[at]))):
            value = f"#{position + 1}"
            # A relation does not show its collations, and an enum has an order of its own.
            if types[position].id in ("varchar", "enum") or kind == "string":
                value = f'CAST({value} AS VARCHAR) COLLATE "binary"'
            elif kind:
                value = f"CAST({value} AS {_CASTS.get(kind, kind)})"
            columns.append(value + " AS " + quote(name, '"'))
        # DuckDB would merge later steps into a bare join, whose positions count the columns that USING drops.
        return source.project("*").project(", ".join(columns))

    def _relation(self, table: Input) -> Relation:
        raw = self._find(table)
        if isinstance(raw, Remote):
            return self._connection.from_arrow(_Deferred(raw) if self._is_lazy else raw.rows)
        if not isinstance(raw, Relation):
            if not hasattr(raw, "__arrow_c_stream__"):
                raise TypeError(f"the rows of {table.name} must be a DuckDB relation or Arrow data")
            return self._connection.from_arrow(raw)
        # Here its names could mean other tables.
        if connection_of(raw) is not self._connection:
            raise Denied(f"the relation for {table.name} belongs to another connection")
        return raw

    def _check(self, plan: Plan) -> None:
        sql = " ".join(expressions(plan.decision))
        if not sql:
            return
        subqueries = {"scalar_subquery_error_on_multiple_rows": "true"} if plan.sources else {}
        for name, wanted in (_SETTINGS | subqueries).items():
            require_setting(name, self._settings.get(name, wanted), wanted)
        called = calls(sql, '"') - plan.decision.functions.keys()
        for macro in self._macros:
            # The parser turns operators and EXTRACT into calls too.
            if macro in called or macro == "date_part" or not any(map(str.isalnum, macro)):
                raise Denied(f"the macro {macro!r} could take the place of a function that the policies call")

    @functools.cached_property
    def _settings(self) -> dict[str, str]:
        return dict(self._ask("SELECT name, value FROM system.main.duckdb_settings()"))

    @functools.cached_property
    def _macros(self) -> list[str]:
        query = "SELECT function_name FROM system.main.duckdb_functions() WHERE NOT internal"
        return [name.lower() for (name,) in self._ask(query)]

    def _ask(self, query: str) -> Sequence[Any]:
        return self._connection.sql(query).fetchall()


def _over(relations: dict[str, Relation], query: str) -> Relation:
    """`query`, in which each name stands for its relation.

    A relation can lend a query only one name, so they go in as one union, which the optimizer takes apart again.
    Unlike views, that leaves nothing in the connection for another result to disturb.
    """
    union, branches, definitions = _unique("sources"), [], []
    for tag, (name, relation) in enumerate(relations.items()):
        columns = {f"c{tag}_{position}": quote(column, '"') for position, column in enumerate(relation.columns)}
        branches.append(relation.project(", ".join([f"{tag} AS tag", *(f"{v} AS {k}" for k, v in columns.items())])))
        restored = ", ".join(f"{union}.{key} AS {value}" for key, value in columns.items())
        rows = f"SELECT {restored} FROM {union} WHERE {union}.tag = {tag}"
        definitions.append(quote(name, '"') + f" AS NOT MATERIALIZED ({rows})")
    everything = functools.reduce(Relation.union_by_name, branches)
    return cast(Relation, everything.query(union, f"WITH {', '.join(definitions)} {query}"))


def _unique(purpose: str) -> str:
    return f"lakewarden_{purpose}_{secrets.token_hex(8)}"


def _spell(kind: DuckDBPyType) -> str:
    return str(kind).lower().replace(" ", "") if kind.id == "decimal" else _SPELLINGS.get(kind.id, kind.id)

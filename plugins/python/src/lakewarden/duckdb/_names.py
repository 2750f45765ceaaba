"""Three-level names for governed relations.

Only a temporary view belongs to one connection, and it has a one-part name. So the relation goes into a temporary
view, and the three-level name is an ordinary view that leads to it. Every cursor of the database sees that view, and
finds its own principal's rows behind it, or an error.

DuckDB looks up a view's tables in the view's own schema first, where a source `regions` would find the governed
`main.hr.regions`. A third view between the two, in the current schema, puts the search back where it was.
"""

import contextlib
import secrets
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from lakewarden._decision import Denied
from lakewarden._sql import Parts, quote, split_name

Connection = duckdb.DuckDBPyConnection

_COMMENT = "Made by lakewarden.duckdb.attach: "
_SPARE_DATABASE = "lakewarden"


@dataclass(eq=False)
class Published:
    temporary: list[str] = field(default_factory=list)
    comments: set[str] = field(default_factory=set)
    """Each shared view has a random comment. It stays for as long as any connection holds that."""
    containers: list[Parts] = field(default_factory=list)
    """The databases and schemas that were made for those views."""
    search_path: str | None = None
    """What to restore, if it was changed."""


_published: weakref.WeakKeyDictionary[Connection, Published] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def own_tables(connection: Connection) -> Callable[[str], duckdb.DuckDBPyRelation | None]:
    """The current database, as the raw rows of the catalog `main`."""
    [(database,)] = _ask(connection, "SELECT system.main.current_database()")
    found = {path for path, comment in _entries(connection).items() if not comment.startswith(_COMMENT)}

    def find(name: str) -> duckdb.DuckDBPyRelation | None:
        catalog, schema, table = split_name(name)
        for candidate in [schema, "main"] if schema == "default" else [schema]:
            if catalog == "main" and (path := (_fold(database), candidate, table)) in found:
                return connection.sql(f"SELECT * FROM {_sql(path)}")
        return None

    return find


def is_current(connection: Connection, published: Published) -> bool:
    return _published.get(connection) is published


def remove(connection: Connection) -> None:
    with _lock:
        published = _published.get(connection)
        if published is None:
            return
        for name in published.temporary:
            connection.execute(f"DROP VIEW IF EXISTS {_sql(['temp', 'main', name])}")
        # A rollback would bring the views back, so the next call must drop them again.
        if _is_in_transaction(connection):
            _published[connection] = replace(published)
            return
        del _published[connection]
        if published.search_path is not None:
            connection.execute(f"SET search_path = {_text(published.search_path)}")
        _sweep(connection)
        entries = _entries(connection)
        for path in reversed(published.containers):
            if not any(entry[: len(path)] == path for entry in entries):
                with contextlib.suppress(duckdb.Error):
                    connection.execute(f"{'DETACH' if len(path) == 1 else 'DROP SCHEMA'} {_sql(path)}")


def publish(
    connection: Connection, relations: Mapping[Parts, duckdb.DuckDBPyRelation], names: Mapping[Parts, str]
) -> tuple[Published, dict[str, str]]:
    """Also gives the reason for each name that DuckDB refused. `names` includes those that have no relation."""
    with _lock:
        if _is_in_transaction(connection):
            raise Denied("attach cannot run in a transaction, whose rollback would bring back the earlier tables")
        published = _published[connection] = Published()
        try:
            return published, _publish(connection, published, relations, names)
        except BaseException as error:
            remove(connection)
            if isinstance(error, duckdb.Error):
                raise Denied(f"DuckDB cannot attach the tables: {error}") from error
            raise


def _publish(
    connection: Connection,
    published: Published,
    relations: Mapping[Parts, duckdb.DuckDBPyRelation],
    names: Mapping[Parts, str],
) -> dict[str, str]:
    _sweep(connection)
    entries = _entries(connection)
    [(database, schema)] = _ask(connection, "SELECT system.main.current_database(), system.main.current_schema()")

    def place(parts: Parts) -> Parts:
        # No database may be named main, but a schema may hold schemas.
        return (_fold(database), *parts) if parts[0] == "main" else parts

    for parts, name in names.items():
        if not entries.get(place(parts), _COMMENT).startswith(_COMMENT):
            raise Denied(
                f"the connection has its own {name}, which queries would read in place of the governed one. "
                "Keep the raw rows under another name, and pass them in `sources`"
            )
    databases = dict(_ask(connection, "SELECT database_name, readonly FROM system.main.duckdb_databases()"))
    if databases[database] and relations:
        _leave_read_only(connection, published, database, schema, entries)
        database, schema = _SPARE_DATABASE, "main"

    def share(path: Parts, target: Parts) -> None:
        comment = entries.get(path)
        if comment is not None and not comment.endswith(_sql(target)):
            raise duckdb.CatalogException("another cursor has attached it from another current schema")
        if comment is None:
            comment = f"{_COMMENT}{secrets.token_hex(16)} leads to {_sql(target)}"
            # Together, or an interruption could leave a view that looks like the caller's own.
            connection.begin()
            try:
                connection.execute(f"CREATE VIEW {_sql(path)} AS SELECT * FROM {_sql(target)}")
                connection.execute(f"COMMENT ON VIEW {_sql(path)} IS {_text(comment)}")
            except BaseException:
                connection.rollback()
                raise
            connection.commit()
        published.comments.add(comment)

    failures, containers = {}, set(_containers(connection))
    for parts, relation in relations.items():
        view = f"lakewarden:{names[parts]}"
        # With the same name, DuckDB would find the temporary view in its place.
        between = (_fold(database), _fold(schema), f"lakewarden-to:{names[parts]}")
        published.temporary.append(view)
        try:
            connection.register(view, relation)
            for container in place(parts)[:1], place(parts)[:-1]:
                if container not in containers:
                    _create(connection, container)
                    containers = set(_containers(connection))
                    published.containers.append(container)
            share(between, ("temp", "main", view))
            share(place(parts), between)
            connection.sql(f"SELECT * FROM {_sql(parts)}")
        except duckdb.Error as error:
            connection.execute(f"DROP VIEW IF EXISTS {_sql(['temp', 'main', view])}")
            failures[names[parts]] = f"DuckDB cannot give it that name: {error}"
    _sweep(connection)
    return failures


def _leave_read_only(
    connection: Connection, published: Published, database: str, schema: str, entries: Iterable[Parts]
) -> None:
    """Makes a database in memory the current one, with the schemas of the other behind it in the search path."""
    _create(connection, (_SPARE_DATABASE,))
    [(before,)] = _ask(connection, "SELECT system.main.current_setting('search_path')")
    first = before or _sql([database, schema])
    others = sorted({_sql(path[:2]) for path in entries if path[0] == _fold(database)})
    path = ",".join([f"{_SPARE_DATABASE}.main", first, _sql([database, "main"]), *others])
    connection.execute(f"SET search_path = {_text(path)}")
    published.search_path = first


def _sweep(connection: Connection) -> None:
    """Drops the shared views that no connection holds, such as those of a process that ended."""
    held = {comment for published in _published.values() for comment in published.comments}
    for path, comment in _entries(connection).items():
        if comment.startswith(_COMMENT) and comment not in held:
            # One that stays, as in a read-only file, leads to no rows.
            with contextlib.suppress(duckdb.Error):
                connection.execute(f"DROP VIEW IF EXISTS {_sql(path)}")


def _create(connection: Connection, container: Parts) -> None:
    if len(container) == 1:
        connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {_sql(container)} (READ_WRITE)")
    else:
        connection.execute(f"CREATE SCHEMA {_sql(container)}")


def _containers(connection: Connection) -> list[Parts]:
    return [container for path in _schemas(connection).values() for container in (path[:1], path)]


def _schemas(connection: Connection) -> dict[int, Parts]:
    query = "SELECT oid, parent_schema_oid, database_name, schema_name FROM system.main.duckdb_schemas()"
    rows = {oid: rest for oid, *rest in _ask(connection, query)}

    def path(oid: int) -> Parts:
        parent, database, name = rows[oid]
        return (*(path(parent) if parent in rows else [_fold(database)]), _fold(name))

    return {oid: path(oid) for oid in rows}


def _entries(connection: Connection) -> dict[Parts, str]:
    """The full path of every table and view, with its comment."""
    schemas = _schemas(connection)
    query = "SELECT schema_oid, {0}_name, comment FROM system.main.duckdb_{0}s() WHERE NOT internal"
    rows = _ask(connection, f"{query.format('table')} UNION ALL {query.format('view')}")
    return {(*schemas[oid], _fold(name)): comment or "" for oid, name, comment in rows if oid in schemas}


def _is_in_transaction(connection: Connection) -> bool:
    query = "SELECT system.main.txid_current()"
    return _ask(connection, query) == _ask(connection, query)


def _ask(connection: Connection, query: str) -> list[Any]:
    return connection.sql(query).fetchall()


def _fold(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def _sql(path: Iterable[str]) -> str:
    return ".".join(quote(part, '"') for part in path)


def _text(value: str) -> str:
    return quote(value, "'")

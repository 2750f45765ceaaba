"""Three-level names for governed frames.

A catalog plug-in must be a JVM class, and a temporary view has a one-part name. So each frame is a temporary view
whose one part is the whole name, and Spark's own parser tells where a query names a table.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession

from lakewarden._decision import Denied
from lakewarden._sql import Parts, join_name, quote, split_name

Prepared = DataFrame | Callable[[], DataFrame]

# The plans that hold another without counting it as a child.
_WRAPPERS = {"ExplainCommand": "logicalPlan", "RelationTimeTravel": "relation", "DescribeQueryCommand": "plan"}


class Views:
    """What one call of `attach` gave a session."""

    def __init__(self) -> None:
        self.created: set[str] = set()
        self._names: dict[Parts, str] = {}
        self._pending: dict[str, Callable[[], DataFrame]] = {}
        self._left_out: dict[Parts, str] = {}

    def publish(
        self, session: SparkSession, tables: Mapping[Parts, tuple[str, Prepared]], left_out: Mapping[str, str]
    ) -> None:
        self._left_out = {split_name(name): reason for name, reason in left_out.items()}
        for parts, (name, prepared) in tables.items():
            self._names[parts] = name
            if isinstance(prepared, DataFrame):
                self._create(name, prepared)
            else:
                self._pending[name] = prepared

    def resolve(self, session: SparkSession, query: str) -> str:
        """`query`, with a view in the place of each three-level name."""
        if not hasattr(session, "_jsparkSession"):
            raise Denied("Spark Connect has no parser here. Use session.sql, with names such as `main.hr.staff`")
        parser = session._jsparkSession.sessionState().sqlParser()
        found = {}
        for node in _table_names(parser.parsePlan(query)):
            parts = tuple(part.lower() for part in _items(node.multipartIdentifier()))
            if len(parts) == 3:
                origin = node.origin()
                found[origin.startIndex().get(), origin.stopIndex().get() + 1] = parts
            elif len(parts) == 1 and parts[0] in self._pending:
                self._view(split_name(parts[0]))
        if found and "${" in query and session.conf.get("spark.sql.variable.substitute") != "false":
            raise Denied("a variable such as ${name} would move the query's names. Use a parameter")
        for (start, end), parts in sorted(found.items(), reverse=True):
            before, after = query[:start] + quote(self._view(parts), "`"), query[end:]
            # The alias keeps `staff.name` working. It does not parse where there is one, or can be none.
            aliased = f"{before} AS {quote(parts[-1], '`')}{after}"
            try:
                parser.parsePlan(aliased)
            except ParseException:
                query = before + after
            else:
                query = aliased
        return query

    def _view(self, parts: Parts) -> str:
        # Never left to Spark, which may have the raw table under that name.
        if parts not in self._names:
            reason = self._left_out.get(parts, "it does not exist, or the principal may not read it")
            raise Denied(f"{join_name(parts)} is not attached: {reason}")
        name = self._names[parts]
        with _lock:
            if name in self._pending:
                self._create(name, self._pending[name]())
                del self._pending[name]
        return name

    def _create(self, name: str, frame: DataFrame) -> None:
        try:
            frame.createTempView(quote(name, "`"))
        except AnalysisException as error:
            raise Denied(f"Spark cannot make the temporary view {name}: {error}") from error
        self.created.add(name)


# The views in each session, by its id, since several Python objects can stand for one session.
_attached: dict[str, set[str]] = {}
_lock = threading.RLock()


def own_tables(session: SparkSession) -> Callable[[str], DataFrame | None]:
    """The session's catalogs as raw rows. Its built-in one stands for the catalog `main`."""

    def find(name: str) -> DataFrame | None:
        catalog, *rest = split_name(name)
        for candidate in [catalog, "spark_catalog"] if catalog == "main" else [catalog]:
            path = ".".join(quote(part, "`") for part in (candidate, *rest))
            with contextlib.suppress(AnalysisException):
                if session.catalog.tableExists(path):
                    return session.table(path)
        return None

    return find


def is_current(session: SparkSession, views: Views) -> bool:
    return _attached.get(_id(session)) is views.created


def replace(session: SparkSession) -> Views:
    with _lock:
        remove(session)
        views = Views()
        _attached[_id(session)] = views.created
        return views


def remove(session: SparkSession) -> None:
    with _lock:
        for name in _attached.get(_id(session), ()):
            session.catalog.dropTempView(name)
        _attached.pop(_id(session), None)


def _id(session: Any) -> str:
    return str(session._jsparkSession.sessionUUID() if hasattr(session, "_jsparkSession") else session.session_id)


def _table_names(plan: Any) -> Iterator[Any]:
    """The nodes of a parsed plan that name a table to read, also in subqueries and CTEs."""
    nodes = [plan]
    while nodes:
        node = nodes.pop()
        kind = node.nodeName()
        if kind in ("UnresolvedRelation", "UnresolvedTableOrView"):
            yield node
        elif kind == "PlanWithUnresolvedIdentifier":
            raise Denied("the name in IDENTIFIER must be one literal here")
        elif kind in _WRAPPERS:
            nodes.append(getattr(node, _WRAPPERS[kind])())
        nodes += [*_items(node.children()), *_items(node.innerChildren())]


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(position) for position in range(sequence.size())]

"""What the engines' adapters share: the decision to read a table, and the raw rows that it needs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lakewarden._decision import Decision, Denied
from lakewarden._policy import Policy
from lakewarden._sql import Parts, identifiers, join_name, quote, replace_calls, split_name
from lakewarden._types import cast_for


@dataclass(frozen=True)
class Input:
    """A table whose raw rows are needed."""

    name: str
    parts: Parts
    types: Mapping[str, str]
    """The columns, in order."""
    fetch: str
    read: frozenset[str]
    """In lower case, at least the columns whose values the SQL computes with."""
    is_governed: bool

    def match(
        self, names: Sequence[str], describe: Callable[[int], tuple[str, str]]
    ) -> Iterator[tuple[str, int, str | None]]:
        """Each column's name, its position among a source's `names`, and the type to cast it to, if any.

        Engines get positions because each has names that it renames or reads as patterns. `describe` gives the type
        at a position, in the engine's spelling and in Lakewarden's.
        """
        candidates: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            candidates.setdefault(name.lower(), []).append(position)
        for name, wanted in self.types.items():
            match candidates.get(name.lower()):
                case [position]:
                    column, is_read = f"the column {name!r} of {self.name}", name.lower() in self.read
                    yield name, position, cast_for(column, *describe(position), wanted, is_read=is_read)
                case None:
                    raise Denied(f"the source lacks the column {name!r}, which the catalog declares for {self.name}")
                case _:
                    raise Denied(f"the source has more than one column that matches {name!r} of {self.name}")


@dataclass(frozen=True)
class Plan:
    """An allowing decision, and its inputs."""

    table: str
    decision: Decision
    own: Input | None
    """The table's own rows, unless the decision's query takes their place."""
    sources: Sequence[Input]

    @property
    def inputs(self) -> list[Input]:
        return [*([self.own] if self.own else []), *self.sources]


def authorize(
    policy: Policy, principal: str, table: str, dialect: str, workspace: str | None, features: Iterable[str]
) -> Plan:
    decision = policy.decide(principal, "select", table, dialect=dialect, workspace=workspace, features=features)
    return make_plan(table, decision, dialect)


def make_plan(table: str, decision: Decision, dialect: str) -> Plan:
    if not decision.allow:
        raise Denied(*decision.reasons)
    if not decision.columns:
        raise Denied(f"{table} has no columns in the policy module")
    mark, parts = "`" if dialect == "spark" else '"', split_name(table)
    read = frozenset(name for sql in expressions(decision) for name in identifiers(sql, mark))
    sources = []
    for name, source in decision.sources.items():
        is_governed = decision.query is not None and source.parts == parts
        types = dict(zip(source.columns, source.types, strict=True))
        sources.append(Input(name, source.parts, types, source.fetch, read, is_governed))
    if decision.query is not None:
        return Plan(table, decision, None, sources)
    types = dict(zip(decision.columns, decision.types or [""] * len(decision.columns), strict=True))
    fetch = f"SELECT {', '.join(quote(name, '`') for name in types)} FROM {'.'.join(quote(p, '`') for p in parts)}"
    return Plan(table, decision, Input(join_name(parts), parts, types, fetch, read, True), sources)


def expressions(decision: Decision) -> list[str]:
    return [sql for sql in (decision.query, decision.row_filter, *decision.masks.values()) if sql is not None]


def calling(decision: Decision, mark: str, names: Mapping[str, str]) -> Decision:
    """The decision, with its Wasm functions called by the `names` under which an engine has them."""
    if not names:
        return decision
    # Without an argument, an engine does not tell a function how many rows it wants.
    openings = {name: names[name] + ("(" if code.parameters else "(0") for name, code in decision.functions.items()}
    return replace(
        decision,
        query=decision.query and replace_calls(decision.query, mark, openings),
        row_filter=decision.row_filter and replace_calls(decision.row_filter, mark, openings),
        masks={name: replace_calls(sql, mark, openings) for name, sql in decision.masks.items()},
    )


def require_setting(name: str, found: str | None, wanted: str) -> None:
    if (found or "").strip().lower() != wanted:
        raise Denied(f"{name} is {found!r}, which would change what the policies mean. Set it to {wanted!r}")

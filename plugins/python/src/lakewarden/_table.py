"""What the engines' adapters share: the decision to read a table, matched to a source's columns."""

from collections.abc import Sequence

from lakewarden._decision import Decision, Denied
from lakewarden._policy import Policy


def authorize(policy: Policy, principal: str, table: str, dialect: str, workspace: str | None) -> Decision:
    decision = policy.decide(principal, "select", table, dialect=dialect, workspace=workspace)
    if not decision.allow:
        raise Denied(*decision.reasons)
    if not decision.columns:
        raise Denied(f"{table} has no columns in the policy module")
    return decision


def locate(decision: Decision, source_names: Sequence[str]) -> dict[str, int]:
    """Maps each of the catalog's columns, in order, to its position in the source.

    Engines get positions because each has names that it renames or reads as patterns.
    """
    candidates: dict[str, list[int]] = {}
    for position, name in enumerate(source_names):
        candidates.setdefault(name.lower(), []).append(position)
    positions = {}
    for name in decision.columns:
        match candidates.get(name.lower()):
            case [position]:
                positions[name] = position
            case None:
                raise Denied(f"the source lacks the column {name!r}, which the catalog declares")
            case _:
                raise Denied(f"the source has more than one column that matches {name!r}")
    return positions


def expressions(decision: Decision) -> list[str]:
    return [sql for sql in (decision.row_filter, *decision.masks.values()) if sql is not None]


def require_setting(name: str, found: str | None, wanted: str) -> None:
    if (found or "").strip().lower() != wanted:
        raise Denied(f"{name} is {found!r}, which would change what the policies mean. Set it to {wanted!r}")


def quote(name: str, mark: str) -> str:
    return mark + name.replace(mark, mark * 2) + mark

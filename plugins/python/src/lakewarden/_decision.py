"""The module's answer, and the checks that it must pass."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


class Denied(Exception):
    """The policies refuse the request, or cannot be applied with their exact meaning."""

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why, in the module's words or the adapter's."""
        return self.args

    def __str__(self) -> str:
        return "; ".join(self.reasons)


@dataclass(frozen=True)
class Decision:
    """An answer to one request. It is true only if it allows."""

    allow: bool
    reasons: tuple[str, ...]
    row_filter: str | None = None
    """SQL over raw values that is true for the visible rows. None when all are visible."""
    masks: Mapping[str, str] = field(default_factory=dict)
    """SQL over raw values that replaces each masked column."""
    columns: tuple[str, ...] = ()
    """The table's columns, as the catalog spells and orders them."""

    def __bool__(self) -> bool:
        return self.allow


def parse(reply: bytes) -> Decision:
    """Reads a reply. No field has a default, since a missing filter must not mean every row."""
    try:
        fields = json.loads(reply.decode())
    except (ValueError, RecursionError):
        raise Denied("the policy module's reply is malformed: it is not JSON") from None
    match fields:
        case {"allow": False, "reasons": list(reasons)} if _strings(reasons):
            return Decision(False, tuple(reasons) or ("the policy module gave no reason",))
        case {
            "allow": True,
            "reasons": list(reasons),
            "row_filter": None | str() as row_filter,
            "masks": dict(masks),
            "columns": list(columns),
        } if (
            _strings([*reasons, *columns])
            and all(isinstance(sql, str) and sql for sql in masks.values())
            and row_filter != ""
            and masks.keys() <= set(columns)
            and len({name.lower() for name in columns}) == len(columns)
        ):
            return Decision(True, tuple(reasons), row_filter, masks, tuple(columns))
    raise Denied("the policy module's reply is malformed: a field is missing or wrong")


def _strings(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)

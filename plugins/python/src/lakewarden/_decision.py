"""The module's answer."""

from collections.abc import Mapping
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
class Source:
    """A table whose raw rows a decision's SQL reads."""

    parts: tuple[str, ...]
    columns: tuple[str, ...]
    types: tuple[str, ...]
    fetch: str
    """A query in Lakewarden's SQL that gives `columns` for all the rows that can matter to the principal."""


@dataclass(frozen=True)
class Function:
    """A Wasm function that a decision's SQL calls."""

    module: str
    """The SHA-256 of `code`, in hexadecimal."""
    handler: str
    parameters: tuple[str, ...]
    returns: str
    code: bytes = field(repr=False)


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
    types: tuple[str, ...] = ()
    """The catalog's type of each of `columns`. Empty if the module is too old to tell."""
    lookups: tuple[str, ...] = ()
    """The mapping tables that the SQL reads."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """Every table whose raw rows the SQL reads, by the one identifier that stands for it there."""
    query: str | None = None
    """A query on `sources` that takes the place of the table's own rows."""
    functions: Mapping[str, Function] = field(default_factory=dict)
    """The Wasm functions that the SQL calls, by the name that it calls."""
    tables: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For the action `list_tables`, the name of each table and view, and the parts of that name."""

    def __bool__(self) -> bool:
        return self.allow

"""What `attach` returns."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from lakewarden._decision import Denied

Result = TypeVar("Result")


class Attachment(Generic[Result]):
    """The tables that one call of `attach` made available. Leaving a `with` block detaches them."""

    def __init__(
        self,
        tables: Iterable[str],
        left_out: Mapping[str, str],
        run: Callable[[str, Any], Result],
        is_current: Callable[[], bool],
        remove: Callable[[], None],
    ) -> None:
        self.tables = tuple(tables)
        """The names of the tables and views that queries can read."""
        self.left_out: Mapping[str, str] = MappingProxyType(dict(left_out))
        """For each other table or view on which the principal has SELECT, why it is not attached."""
        self._run, self._is_current, self._remove = run, is_current, remove

    def sql(self, query: str, parameters: Any = None) -> Result:
        """Runs a query that names tables by their three-level names."""
        # Or it would give the rows of whoever was attached later.
        if not self._is_current():
            raise Denied("these tables were detached, or replaced by a later call of attach")
        return self._run(query, parameters)

    def detach(self) -> None:
        """Removes the tables, unless a later call of `attach` has replaced them."""
        if self._is_current():
            self._remove()

    def __enter__(self) -> "Attachment[Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        return f"Attachment(tables={self.tables!r}, left_out={dict(self.left_out)!r})"

"""Where the raw rows of each table come from."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._remote import Remote
from lakewarden._sql import Parts, split_name
from lakewarden._table import Input

Raw = TypeVar("Raw")
Given = Mapping[str, Raw] | Callable[[str], Raw | None] | None


class Sources(Generic[Raw]):
    """The caller's rows, or else the server's. Each is asked once for a table."""

    def __init__(self, policy: Policy, workspace: str | None, given: Given[Raw], argument: str, hint: str = "") -> None:
        self._client, self._workspace = policy._client, workspace
        self._advice = f"{hint}pass them in `{argument}`"
        self._function = given if callable(given) and not isinstance(given, Mapping) else None
        self._known: dict[Parts, Raw | None] = {}
        self._remote: dict[str, Remote] = {}
        if isinstance(given, Mapping):
            for name, raw in given.items():
                parts = split_name(name)
                if len(parts) != 3:
                    raise ValueError(f"the name {name!r} in `{argument}` must have three parts, as main.hr.staff has")
                if parts in self._known:
                    raise ValueError(f"`{argument}` names {name} twice")
                self._known[parts] = raw
        elif given is not None and self._function is None:
            raise TypeError(f"`{argument}` must map the names of tables to their raw rows")

    def find(self, table: Input) -> Raw | Remote:
        if self._function and table.parts not in self._known:
            self._known[table.parts] = self._function(table.name)
        if (raw := self._known.get(table.parts)) is not None:
            return raw
        if self._client is None:
            raise Denied(f"the raw rows of {table.name} are needed: {self._advice}")
        return self._remote.setdefault(table.fetch, Remote(self._client, table.name, table.fetch, self._workspace))

    def beside(self, source: Raw, name: str) -> Callable[[Input], Raw | Remote]:
        """Like `find`, with `source` for the table `name`, also where it is its own mapping table and none is given."""
        parts = split_name(name)
        if self._known.get(parts) is None:
            self._known[parts] = source
        return lambda table: source if table.is_governed else self.find(table)

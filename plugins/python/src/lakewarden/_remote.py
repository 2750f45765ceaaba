"""Raw rows from the server that a policy follows."""

from functools import cached_property
from typing import Any

from lakewarden._decision import Denied
from lakewarden._http import Client, Outage

_END = b"\xff\xff\xff\xff\0\0\0\0"


class Remote:
    """The result of one query, which is fetched at first use and then kept."""

    def __init__(self, client: Client, table: str, query: str, workspace: str | None) -> None:
        self._client, self._table, self._query, self._workspace = client, table, query, workspace

    @cached_property
    def rows(self) -> Any:
        """An Arrow table."""
        return self._fetch(self._query)

    @cached_property
    def empty(self) -> Any:
        """An Arrow table with the columns and no rows. Asking for it shows whether the server will give them."""
        return self._fetch(f"SELECT * FROM ({self._query}) AS fetched LIMIT 0")

    def _fetch(self, query: str) -> Any:
        failed = f"the rows of {self._table} were not given, and cannot be fetched"
        try:
            import pyarrow
        except ImportError:
            raise Denied(f"{failed} without the package pyarrow") from None
        try:
            answer = self._client.post("rows", {"query": query}, self._workspace)
        except Outage as outage:
            raise Denied(f"{failed}: the policy server {outage}") from None
        if answer.status != 200:
            raise Denied(f"{failed}: the policy server answered with {self._client.complaint(answer)}")
        try:
            if answer.body.endswith(_END):
                # Without the marker, so that a batch whose own last bytes look like one does not parse.
                rows = pyarrow.ipc.open_stream(pyarrow.py_buffer(answer.body)[: -len(_END)]).read_all()
                rows.validate(full=True)
                return rows
        except (pyarrow.ArrowException, OSError):
            pass
        raise Denied(f"{failed}: the policy server's answer broke off, or is not an Arrow stream")

"""The module that `lakewarden serve` gives, kept for as long as the server vouches for it."""

import math
from time import monotonic

from lakewarden._decision import Denied
from lakewarden._http import Client, Outage


class PolledServer:
    """For one thread at a time."""

    def __init__(self, client: Client, interval: float, max_staleness: float) -> None:
        if not 0 <= interval <= max_staleness < math.inf:
            raise ValueError("the times must be finite, with 0 <= interval <= max_staleness")
        self._client = client
        self._interval, self._max_staleness = interval, max_staleness
        self._content: bytes | None = None
        self._tag: str | None = None
        self._confirmed_at = self._due_at = -math.inf
        self._fault: str | None = None

    def read(self) -> bytes:
        if monotonic() >= self._due_at:
            self._poll()
        if self._content is None:
            raise Denied(f"the policy server {self._fault}")
        if self._fault and monotonic() - self._confirmed_at > self._max_staleness:
            stale = f"the policy module was last confirmed over {self._max_staleness:g} seconds ago"
            raise Denied(f"{stale}, and the policy server {self._fault}")
        return self._content

    def _poll(self) -> None:
        started = monotonic()
        try:
            self._download()
        except (Denied, Outage) as fault:
            if isinstance(fault, Denied):
                # Forgotten, so that a later outage cannot bring it back.
                self._content = self._tag = None
            # From the end, or a server that hangs would hold up every decision.
            self._fault, self._due_at = str(fault), monotonic() + self._interval
        else:
            self._fault, self._confirmed_at, self._due_at = None, started, started + self._interval

    def _download(self) -> None:
        status, tag, body = self._client.get_module(self._tag)
        if status == 200:
            self._content, self._tag = body, tag
        elif status in (401, 403):
            raise Denied(f"refused the token with status {status}: it must be valid, and have READ POLICIES")
        elif status != 304 or not self._tag:
            raise Denied(f"answered with status {status}")

"""Decisions on their way to the server's audit."""

import json
import math
from collections.abc import Mapping, Sequence
from time import monotonic

from lakewarden._decision import Decision, Denied
from lakewarden._http import Client, Outage

MAX_WAITING = 10_000
_MAX_BATCH, _MAX_BATCH_BYTES = 1000, 1_000_000
_MAX_FIELD = 2000  # More than any full name has.

Report = Mapping[str, object]


def describe(request: Mapping[str, str], decision: Decision, time: int) -> Report:
    # Short and valid Unicode, so that one bad request cannot make the server refuse the reports beside it.
    names = {key: str(value)[:_MAX_FIELD].encode(errors="replace").decode() for key, value in request.items()}
    restricted = decision.row_filter is not None or bool(decision.masks) or decision.query is not None
    return {**names, "allow": decision.allow, "restricted": restricted, "time": time}


class Reporter:
    """For one thread at a time."""

    def __init__(self, client: Client, interval: float) -> None:
        self._client, self._interval = client, interval
        self._waiting: list[Report] = []
        self._retry_at, self._outage = -math.inf, ""

    def send(self, reports: Sequence[Report]) -> None:
        """Sends or queues `reports`, after those that wait. Raises `Denied` if it can do neither."""
        self._waiting += reports
        try:
            if monotonic() >= self._retry_at:
                self._flush()
        except Outage as outage:
            # Or a server that hangs would hold up every decision.
            self._retry_at, self._outage = monotonic() + self._interval, str(outage)
        except Denied:
            self._withdraw(len(reports))
            raise
        if len(self._waiting) > MAX_WAITING:
            self._withdraw(len(reports))
            raise Denied(f"the queue of decisions to report is full, and the policy server {self._outage}")

    def _withdraw(self, count: int) -> None:
        # Earlier decisions have been acted on, so their reports stay.
        del self._waiting[max(0, len(self._waiting) - count) :]

    def _flush(self) -> None:
        while self._waiting:
            batch = self._waiting[:_MAX_BATCH]
            while len(json.dumps(batch)) > _MAX_BATCH_BYTES:
                del batch[len(batch) // 2 :]
            answer = self._client.post("decisions", {"decisions": batch})
            if answer.status != 200:
                raise Denied(f"the policy server refused the decision's report with {self._client.complaint(answer)}")
            del self._waiting[: len(batch)]

"""A policy module that follows its file or its server."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import wasmtime

from lakewarden._decision import Decision, Denied
from lakewarden._file import WatchedFile
from lakewarden._guest import Guest, compile_module, new_engine
from lakewarden._http import Client
from lakewarden._reply import parse
from lakewarden._reports import Report, Reporter, describe
from lakewarden._sections import function_code
from lakewarden._server import PolledServer
from lakewarden._signature import public_keys, verify

_FEATURES = ("lookups", "views", "functions")


class Policy:
    """The module that `lakewarden policy compile` wrote at `path`. Threads may share one.

    Each decision uses the file as it is then. While the file is missing or broken, each is a denial. With `key`, which
    is one public key or several, so is each decision of a module that none of them has signed.
    """

    def __init__(self, path: str | os.PathLike[str], key: str | Iterable[str] | None = None) -> None:
        self._follow(WatchedFile(path).read, key)

    @classmethod
    def from_server(
        cls,
        url: str,
        *,
        token: str,
        key: str | Iterable[str] | None = None,
        interval: float = 5,
        max_staleness: float = 60,
        timeout: float = 30,
    ) -> "Policy":
        """The module that `lakewarden serve` gives at `url`, to a token with READ POLICIES. Times are in seconds.

        A decision first asks the server for changes, if `interval` has passed. Once the server refuses the token, each
        is a denial. While it is unreachable, the module serves until `max_staleness` after it was last confirmed.
        Each decision is reported to the server's audit.
        """
        policy, client = cls.__new__(cls), Client(url, token, timeout)
        policy._follow(PolledServer(client, interval, max_staleness).read, key)
        policy._client, policy._reporter = client, Reporter(client, interval)
        return policy

    def _follow(self, read: Callable[[], bytes], key: str | Iterable[str] | None) -> None:
        self._read = read
        self._keys = None if key is None else public_keys(key)
        self._client: Client | None = None
        self._reporter: Reporter | None = None
        self._engine = new_engine()
        self._lock = threading.Lock()
        self._wasm: bytes | None = None
        self._module: wasmtime.Module | str = ""  # Or why it does not compile.
        self._code: dict[str, bytes] = {}
        self._idle: Guest | None = None

    def decide(
        self,
        principal: str,
        action: str,
        resource: str,
        *,
        dialect: str | None = None,
        workspace: str | None = None,
        features: Iterable[str] = (),
    ) -> Decision:
        """Asks whether `principal` may do `action` on `resource`. A fault of the module is a denial, not an error.

        `features` are those of "lookups", "views" and "functions" that the caller will enforce.
        """
        wanted = list(features)
        if not all(feature in _FEATURES for feature in wanted):
            raise ValueError(f"features must be a list of some of {', '.join(_FEATURES)}")
        reports: list[Report] = []
        with self._lock:
            decision = self._decide(_request(principal, action, resource, dialect, workspace), wanted, reports)
            try:
                self._report(reports)
            except Denied as denial:
                return Decision(False, denial.reasons) if decision else decision
        return decision

    def _decide_all(
        self, principal: str, dialect: str, workspace: str | None
    ) -> dict[str, tuple[tuple[str, ...], Decision]]:
        """For each table that is listed for `principal`, the parts of its name and the decision to read it."""
        reports: list[Report] = []

        def decide(action: str, resource: str) -> Decision:
            request = _request(principal, action, resource, dialect, workspace)
            # One look at the file or server, so that all the decisions come from one module.
            return self._decide(request, _FEATURES, reports, refresh=not reports)

        with self._lock:
            listing = decide("list_tables", "")
            decisions = {name: (parts, decide("select", name)) for name, parts in listing.tables.items()}
            try:
                self._report(reports)
            except Denied:
                if listing:
                    raise
        if not listing:
            raise Denied(*listing.reasons)
        return decisions

    def _report(self, reports: Sequence[Report]) -> None:
        if self._reporter:
            self._reporter.send(reports)

    def _decide(
        self, request: Mapping[str, str], features: Sequence[str], reports: list[Report], *, refresh: bool = True
    ) -> Decision:
        try:
            if refresh:
                self._refresh()
            decision = self._ask(request, features)
        except Denied as denial:
            decision = Decision(False, denial.reasons)
        except OSError as error:
            decision = Decision(False, (f"the policy module cannot be read: {error}",))
        except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
            decision = Decision(False, (f"the policy module trapped: {error}",))
        reports.append(describe(request, decision, int(time.time())))
        return decision

    def _ask(self, request: Mapping[str, str], features: Sequence[str]) -> Decision:
        if isinstance(self._module, str):
            raise Denied(self._module)
        # An instance goes back only after a sound reply, so whatever interrupts it leaves a fresh one for the next.
        guest, self._idle = self._idle or Guest(self._engine, self._module), None
        fields = {**request, "now": int(time.time()), **({"features": features} if features else {})}
        decision = parse(guest.exchange(json.dumps(fields).encode()), features, self._code)
        self._idle = guest
        return decision

    def _refresh(self) -> None:
        wasm = self._read()
        if wasm != self._wasm:
            self._wasm = self._idle = None
            try:
                if self._keys is not None:
                    verify(wasm, self._keys)
                self._module = compile_module(self._engine, wasm)
                self._code = function_code(wasm)
            except Denied as denial:
                self._module = str(denial)
        self._wasm = wasm  # Even if equal: comparing an object with itself costs nothing.


def _request(principal: str, action: str, resource: str, dialect: str | None, workspace: str | None) -> dict[str, str]:
    optional = {key: value for key, value in (("dialect", dialect), ("workspace", workspace)) if value is not None}
    return {"principal": principal, "action": action, "resource": resource, **optional}

"""The clients of fairness.py. Each principal's are a process of their own, and the heavy ones mostly sleep."""

import itertools
import select
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import psycopg
from fairness_workload import LANES, MARK, VICTIM, Ending, Work
from psycopg.pq import DiagnosticField, ExecStatus
from server_checks import Call, Outcome, call
from server_clients import Client, Postgres, Server
from server_workload import short

ANSWERED, REFUSED, CONNECTION = "answered", "refused", "A connection"
OUTCOMES = {"54000": REFUSED, "57014": Ending.CANCEL.value}
# After each statement, so that no client takes a core for itself.
PAUSE_SECONDS = 0.01
RETRY_SECONDS = 0.25
PATIENCE_SECONDS = 30
NEW_CONNECTION_SECONDS = 1
NEW_CONNECTION = "a new PostgreSQL connection"


class Unexpected(Exception):
    """An error that is neither a limit nor a cancel, or a statement that cannot be stopped."""


@dataclass
class Tally:
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    # From sending `CANCEL STATEMENT` until the statement's client has its error, with the work's name.
    cancels: list[tuple[float, str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    cpu_seconds: float = 0

    def add(self, other: "Tally") -> None:
        self.outcomes += other.outcomes
        self.cancels += other.cancels
        self.faults += other.faults
        self.cpu_seconds += other.cpu_seconds


class Statement:
    """One that has been sent, and whose client need not wait for it."""

    def __init__(self, client: Postgres, sql: str) -> None:
        self.mark, self.wire, self.outcome = f"m{uuid.uuid4().hex}", client.connection.pgconn, ANSWERED
        self.wire.send_query(sql.replace(MARK, self.mark).encode())
        self.wire.set_single_row_mode()
        while self.wire.flush():
            self.ready(select.POLLOUT, RETRY_SECONDS)

    def ready(self, event: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self.wire.socket, event)
        return bool(poll.poll(max(seconds, 0) * 1000))

    def wait(self, deadline: float, for_a_row: bool = False) -> bool:
        """Whether it has ended by then, or given the row. What has already come is read even after the deadline."""
        while True:
            while self.wire.is_busy():
                if not self.ready(select.POLLIN, deadline - time.monotonic()):
                    return False
                self.wire.consume_input()
            result = self.wire.get_result()
            if result is None or (for_a_row and result.status == ExecStatus.SINGLE_TUPLE):
                return True
            if result.status == ExecStatus.FATAL_ERROR:
                state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
                if state not in OUTCOMES:
                    raise Unexpected(result.get_error_message())
                self.outcome = OUTCOMES[state]

    def cancel(self, other: Postgres) -> float | None:
        """When `CANCEL STATEMENT` was sent, or None if the statement ended first."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (sent := self.cancel_if_listed(other)) is None:
            if self.wait(time.monotonic() + RETRY_SECONDS):
                return None
            if time.monotonic() > deadline:
                raise Unexpected(f"SHOW STATEMENTS has not listed it for {PATIENCE_SECONDS} s")
        if not self.wait(sent + PATIENCE_SECONDS):
            raise Unexpected(f"It has not ended {PATIENCE_SECONDS} s after its cancel")
        return sent

    def cancel_if_listed(self, other: Postgres) -> float | None:
        for id, *_, text in other.run("SHOW STATEMENTS"):
            if self.mark in str(text):
                sent = time.monotonic()
                try:
                    other.run(f"CANCEL STATEMENT '{id}'")
                except psycopg.Error as error:
                    if "NOT_FOUND" not in str(error):
                        raise
                    return None
                return sent
        return None


class Heavy:
    """One principal, who holds every connection that they can get. Their lanes draw on those."""

    def __init__(self, server: Server, principal: str, deadline: float) -> None:
        self.server, self.principal, self.deadline = server, principal, deadline
        self.spare, self.stop = SimpleQueue[Postgres](), threading.Event()

    def hoard(self) -> Tally:
        tally = Tally()
        while not self.stop.is_set():
            try:
                client = self.server.postgres(self.principal)
                # It is refused past the principal's share of the audit.
                with suppress(psycopg.errors.ProgramLimitExceeded):
                    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
                self.spare.put(client)
                tally.outcomes[CONNECTION, Ending.HOLD.value] += 1
            except psycopg.Error as error:
                if "LIMIT_EXCEEDED" not in str(error):
                    tally.faults.append(f"{self.principal}, connecting: {error!r}")
                    break
                tally.outcomes[CONNECTION, REFUSED] += 1
                self.stop.wait(RETRY_SECONDS)
        return tally

    def take(self) -> Postgres:
        client = self.spare.get(timeout=max(self.deadline - time.monotonic(), 0))
        client.connection.rollback()
        return client

    def attempt(self, work: Work, client: Postgres, other: Postgres | None, tally: Tally) -> str | None:
        """Its outcome, or None if it was cut short. It closes a connection that can run no next statement."""
        statement, end = Statement(client, work.sql), min(time.monotonic() + work.seconds, self.deadline)
        outcome: str | None = work.ending.value
        if work.ending in (Ending.STALL, Ending.HOLD):
            if not statement.wait(self.deadline, for_a_row=work.ending is Ending.STALL):
                outcome = None
            elif statement.outcome != ANSWERED:
                outcome = statement.outcome
                self.stop.wait(RETRY_SECONDS)
            else:
                self.stop.wait(work.seconds)
        elif statement.wait(end):
            return statement.outcome
        elif end == self.deadline:
            outcome = None
        elif work.ending is Ending.CANCEL and other:
            if (sent := statement.cancel(other)) is not None:
                tally.cancels.append((time.monotonic() - sent, work.name))
            return statement.outcome
        client.connection.close()
        return outcome

    def lane(self, works: list[Work]) -> Tally:
        tally, work = Tally(), works[0]
        try:
            other = self.take() if any(each.ending is Ending.CANCEL for each in works) else None
            client = self.take()
            for work in itertools.cycle(works):
                if self.stop.wait(PAUSE_SECONDS):
                    break
                if client.connection.closed:
                    client = self.take()
                if outcome := self.attempt(work, client, other, tally):
                    tally.outcomes[work.name, outcome] += 1
        except Empty:
            if not self.stop.wait(RETRY_SECONDS) or not tally.outcomes:
                tally.faults.append(f"{self.principal}, {work.name}: no connection came in time")
        except (psycopg.Error, Unexpected) as error:
            tally.faults.append(f"{self.principal}, {work.name}: {error!r}")
        return tally


def do_worst(server: Server, principal: str, deadline: float) -> Tally:
    heavy, total, start = Heavy(server, principal, deadline), Tally(), time.process_time()
    with ThreadPoolExecutor(len(LANES[principal]) + 1) as pool:
        hoarding = pool.submit(heavy.hoard)
        lanes = [pool.submit(heavy.lane, works) for works in LANES[principal]]
        try:
            # It ends early only if the server is gone or broken.
            with suppress(TimeoutError):
                hoarding.result(deadline - time.monotonic())
        finally:
            heavy.deadline = min(deadline, time.monotonic())
            heavy.stop.set()
    while not heavy.spare.empty():
        heavy.spare.get().connection.close()
    for each in [hoarding, *lanes]:
        total.add(each.result())
    total.cpu_seconds = time.process_time() - start
    return total


def call_anew(server: Server) -> Call:
    """A lookup whose time includes connecting."""
    query, start = short(VICTIM), time.perf_counter()
    try:
        client = server.postgres(VICTIM)
    except psycopg.Error as error:
        outcome, detail = Outcome.FAILED, repr(error)
    else:
        with closing(client.connection):
            made = call(client, query)
        outcome, detail = made.outcome, made.detail
    return Call(VICTIM, NEW_CONNECTION, query.sql, start, time.perf_counter(), outcome, detail)


def look_up(server: Server, deadline: float) -> list[Call]:
    """The victim's lookups, one at a time, on each protocol in turn and now and then on a new connection."""
    query, calls, due = short(VICTIM), list[Call](), 0.0
    with ExitStack() as stack:
        clients: list[Client] = [server.postgres(VICTIM), server.flight(VICTIM)]
        for client in clients:
            stack.callback(client.connection.close)
        while not calls or time.monotonic() < deadline:
            for client in clients:
                calls.append(call(client, query))
                time.sleep(PAUSE_SECONDS)
            if time.monotonic() >= due:
                calls.append(call_anew(server))
                due = time.monotonic() + NEW_CONNECTION_SECONDS
            if calls[-1].outcome is Outcome.FAILED and not server.resident_bytes():
                break
    return calls

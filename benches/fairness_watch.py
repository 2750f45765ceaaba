"""Watches the server's process from outside: its memory, and whether a cancelled statement's work has ended."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from fairness_load import PATIENCE_SECONDS, Statement, Unexpected
from fairness_workload import Ending, Work
from server_clients import Server
from units import mebibytes

MAX_RESIDENT_BYTES = 6 << 30
MEMORY_SECONDS, THREAD_SECONDS = 0.05, 0.01
QUIET_LOOKS = 10
# A cancel comes after each of these times, to meet the statement in different steps.
HEAD_STARTS = [0.2, 1.5]


@dataclass
class Memory:
    # Times and resident bytes.
    samples: list[tuple[float, int]] = field(default_factory=list)
    peak: int = 0

    def between(self, start: float, end: float) -> list[int]:
        return [size for moment, size in self.samples if start <= moment < end]


def peak_bytes(server: Server) -> int:
    """The kernel's own mark, which misses no spike between samples."""
    lines = Path(f"/proc/{server.pid}/status").read_text(encoding="utf-8").splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM:"))


@contextmanager
def watching(server: Server) -> Iterator[Memory]:
    """It kills a server that grows too large for the machine's safety."""
    memory, stop = Memory(), threading.Event()

    def watch() -> None:
        while not stop.wait(MEMORY_SECONDS) and (size := server.resident_bytes()):
            memory.samples.append((time.monotonic(), size))
            memory.peak = max(memory.peak, peak_bytes(server))
            if size > MAX_RESIDENT_BYTES:
                print(f"Killing the server, since it holds {mebibytes(size)}.", file=sys.stderr)
                os.kill(server.pid, signal.SIGKILL)
                return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield memory
    finally:
        stop.set()
        thread.join()


def is_working(server: Server) -> bool:
    """Whether a thread runs, or waits for a core or the disk. CPU time would miss one that others keep from a core."""
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "stat").read_bytes().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                return True
    return False


def quiet_since(server: Server) -> float | None:
    """Waits for a spell in which no thread works, and gives its start, or None if none comes."""
    deadline, looks = time.monotonic() + PATIENCE_SECONDS, list[float]()
    while len(looks) < QUIET_LOOKS:
        if time.monotonic() > deadline:
            return None
        looks = [] if is_working(server) else [*looks, time.monotonic()]
        time.sleep(THREAD_SECONDS)
    return looks[0]


def time_to_stop(server: Server, principal: str, work: Work, head_start: float) -> float | None:
    """From `CANCEL STATEMENT` until a server with no other work is quiet, or None if the statement ended first.

    The client's error is no proof, since the server can send it while a thread works on.
    """
    client, other = server.postgres(principal), server.postgres(principal)
    with closing(client.connection), closing(other.connection):
        statement = Statement(client, work.sql)
        if statement.wait(time.monotonic() + head_start) or (sent := statement.cancel(other)) is None:
            return None
        if (quiet := quiet_since(server)) is None:
            raise Unexpected(f"{work.name}: its work has not stopped {PATIENCE_SECONDS} s after its cancel")
        return quiet - sent if statement.outcome == Ending.CANCEL.value else None


def times_to_stop(server: Server, principal: str, works: list[Work]) -> Iterator[tuple[float, str]]:
    for work in works:
        for head_start in HEAD_STARTS:
            if quiet_since(server) is None:
                raise Unexpected(f"The server still works {PATIENCE_SECONDS} s after its last client has left")
            if (seconds := time_to_stop(server, principal, work, head_start)) is not None:
                yield seconds, work.name

"""Times one principal's short query while four others do their worst, watches the server's memory, and prints tables.

It exits with 1 on a missed target, a wrong answer or an unexpected error. It needs Linux, the packages in
benches/requirements.txt, 7 GB of free memory, 5 GB of disk, and a release build for figures that mean something.
"""

import argparse
import math
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
from decisions import program
from fairness_load import (
    CONNECTION,
    NEW_CONNECTION,
    REFUSED,
    Tally,
    Unexpected,
    do_worst,
    look_up,
)
from fairness_watch import Memory, times_to_stop, watching
from fairness_workload import (
    CANCELLED,
    HOARDER,
    LANES,
    MEMORY_LIMIT,
    SETUP,
    VICTIM,
    Ending,
)
from figures import machine
from programs import Programs, output
from server import (
    FAULTS_SHOWN,
    MAX_BUSY_TO_IDLE,
    PROTOCOLS,
    SPARE_SECONDS,
    answer_times,
    p99,
)
from server_checks import Call, Outcome
from server_clients import Server, serving
from table import HEADER, row
from units import duration, mebibytes

MAX_LAST_TO_FIRST = 1.2
# docs/sql.md allows the process twice the limit plus 1 GB.
MAX_PEAK_TO_LIMIT = 3 + (1 << 30) / MEMORY_LIMIT
MAX_CANCEL_SECONDS = 1
# Parts of the load's seconds.
IDLE, WARM_UP = 0.2, 0.1
COLD_SECONDS = 3
SPANS = 10
MIN_ANSWERS = 100


@dataclass
class Run:
    memory: Memory
    idle: list[Call] = field(default_factory=list)
    loaded: list[Call] = field(default_factory=list)
    heavy: Tally = field(default_factory=Tally)
    stops: list[tuple[float, str]] = field(default_factory=list)
    start: float = 0
    seconds: float = 0

    def resident(self, parts: int, skipped: float = 0) -> list[list[int]]:
        """The samples of memory in equal parts of the load, without its first seconds."""
        start, length = self.start + skipped, (self.seconds - skipped) / parts
        return [self.memory.between(start + n * length, start + (n + 1) * length) for n in range(parts)]


def measure(server: Server, victim: Executor, others: Executor, memory: Memory, seconds: float) -> Run:
    run = Run(memory, seconds=seconds)
    # Processes are slow to start, and so are a server's first queries.
    list(others.map(time.sleep, [1] * len(LANES)))
    victim.submit(look_up, server, time.monotonic() + COLD_SECONDS).result()
    run.idle = victim.submit(look_up, server, time.monotonic() + seconds * IDLE).result()
    run.start = time.monotonic()
    looking = victim.submit(look_up, server, run.start + seconds)
    for each in [others.submit(do_worst, server, principal, run.start + seconds) for principal in LANES]:
        run.heavy.add(each.result())
    run.loaded = looking.result()
    try:
        for stop in times_to_stop(server, HOARDER, CANCELLED):
            run.stops.append(stop)
    except (psycopg.Error, Unexpected) as error:
        run.heavy.faults.append(f"Cancelling one statement at a time: {error!r}")
    return run


def failures(run: Run) -> list[Call]:
    return [made for made in run.idle + run.loaded if made.outcome is not Outcome.ANSWERED]


def faults(run: Run) -> Iterator[str]:
    """A load that did not happen is one too, since the targets would be met for nothing."""
    yield from run.heavy.faults
    seen = run.heavy.outcomes
    for name in sorted({work.name for lanes in LANES.values() for lane in lanes for work in lane}):
        if not any(name == other for other, _ in seen):
            yield f"{name}: it never came to an end. Give the run more seconds."
    for ending in Ending:
        if not any(outcome == ending.value and name != CONNECTION for name, outcome in seen):
            yield f"No statement was {ending.value}."
    if not seen[CONNECTION, REFUSED]:
        yield "No heavy principal was refused a connection."
    if not run.stops:
        yield "No statement was cancelled on the quiet server."
    for protocol in PROTOCOLS:
        if (count := min(len(answer_times(calls, protocol)) for calls in (run.idle, run.loaded))) < MIN_ANSWERS:
            yield f"The victim, {protocol}: a p99 needs {MIN_ANSWERS} answers, and one has only {count}."
    for made in failures(run):
        yield f"The victim, {made.protocol}, {made.outcome.value}: {made.detail}"


def lookup_rows(run: Run) -> Iterator[str]:
    yield "| The victim's lookups | Answers | Median | p99 | Slowest |\n| --- | ---: | ---: | ---: | ---: |"
    for protocol in [*PROTOCOLS, NEW_CONNECTION]:
        for state, calls in ("Idle", run.idle), ("Loaded", run.loaded):
            if times := answer_times(calls, protocol):
                figures = " | ".join(duration(pick(times)) for pick in (statistics.median, p99, max))
                yield f"| {state}, {protocol} | {len(times):,} | {figures} |"


def ratio_rows(run: Run) -> Iterator[str]:
    """A run that has broken off lacks some rows, and has faults instead."""
    yield HEADER
    for protocol in PROTOCOLS:
        if (loaded := answer_times(run.loaded, protocol)) and (idle := answer_times(run.idle, protocol)):
            medians = statistics.median(loaded), statistics.median(idle)
            yield row(f"A lookup's median, {protocol}: loaded / idle", medians)
            yield row(f"A lookup's p99, {protocol}: loaded / idle", (p99(loaded), p99(idle)), MAX_BUSY_TO_IDLE)
    first, _, last = run.resident(3, run.seconds * WARM_UP)
    if first and last:
        thirds = statistics.median(last), statistics.median(first)
        yield row("Median resident memory: last third / first third", thirds, MAX_LAST_TO_FIRST, show=mebibytes)
    peak = run.memory.peak, MEMORY_LIMIT
    yield row("Peak resident memory / `memory_limit`", peak, MAX_PEAK_TO_LIMIT, show=mebibytes)
    for until, times in ("its client's error, loaded", run.heavy.cancels), ("the end of its work, alone", run.stops):
        if times:
            seconds, name = max(times)
            slowest = f"The slowest of {len(times):,} cancels, until {until} ({name}) / the time allowed"
            yield row(slowest, (seconds, MAX_CANCEL_SECONDS), 1)


def memory_rows(run: Run) -> Iterator[str]:
    yield "| Resident memory until | Median | Highest |\n| ---: | ---: | ---: |"
    for number, sizes in enumerate(run.resident(SPANS), 1):
        if sizes:
            end = duration(run.seconds * number / SPANS)
            yield f"| {end} | {mebibytes(statistics.median(sizes))} | {mebibytes(max(sizes))} |"


def heavy_rows(run: Run) -> Iterator[str]:
    yield "| Heavy work | Outcomes |\n| --- | --- |"
    counts = sorted(run.heavy.outcomes.items())
    for name in dict.fromkeys(name for (name, _), _ in counts):
        outcomes = ", ".join(f"{count:,} {outcome}" for (other, outcome), count in counts if other == name)
        yield f"| {name} | {outcomes} |"


def notes(run: Run) -> Iterator[str]:
    yield f"{len(failures(run)):,} of the victim's {len(run.idle + run.loaded):,} lookups failed or were wrong."
    yield f"In {run.seconds:g} s, the heavy clients used {run.heavy.cpu_seconds / run.seconds:.0%} of a core."
    yield f"Measured on {machine()}, which the Python clients share with the server."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the lakewarden program")
    parser.add_argument("--seconds", type=float, default=600, help="of the load; the idle lookups take a fifth of it")
    express = "the server's setting; raise it for a debug build, in which the lookup itself counts as long"
    parser.add_argument("--express-milliseconds", type=int, help=express)
    options = parser.parse_args()
    if not 1 <= options.seconds < math.inf:
        parser.error("--seconds must be at least 1")
    programs = Programs(program(options.binary), engine_bench="")
    max_seconds, spawn = (1 + IDLE) * options.seconds + SPARE_SECONDS, multiprocessing.get_context("spawn")

    with tempfile.TemporaryDirectory() as folder:
        home, config = Path(folder, "home"), Path(folder, "settings.toml")
        settings = f'memory_limit = "{MEMORY_LIMIT >> 20}MB"\n'
        if options.express_milliseconds is not None:
            settings += f"express_milliseconds = {options.express_milliseconds}\n"
        config.write_text(settings, encoding="utf-8")
        output(programs.sql(home, "admin"), SETUP)
        # The server ends before the pools do, which frees any client that waits for it.
        with (
            ProcessPoolExecutor(1, spawn) as victim,
            ProcessPoolExecutor(len(LANES), spawn) as others,
            serving(programs, home, [VICTIM, *LANES], max_seconds, f"--config={config}") as server,
            watching(server) as memory,
        ):
            run = measure(server, victim, others, memory, options.seconds)

    ratios = list(ratio_rows(run))
    print("\n\n".join(map("\n".join, [lookup_rows(run), ratios, memory_rows(run), heavy_rows(run), notes(run)])))
    if wrong := [*(line for line in ratios if line.endswith("| missed |")), *faults(run)]:
        sys.exit("\n".join([f"\nChecks that failed: {len(wrong):,}.", *wrong[:FAULTS_SHOWN]]))


if __name__ == "__main__":
    main()

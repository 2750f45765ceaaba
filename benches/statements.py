"""The parts that `engine-bench` measures: TPC-H, the large home beside the small one, and Wasm."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from figures import DATA, Figures
from programs import ENVIRONMENT, Programs

TPCH_SCALE = 1
HOMES = DATA / "homes"
STARTS = 41


def tpch(programs: Programs, rounds: int) -> Figures:
    queries = programs.bench("tpch", DATA / f"tpch-{TPCH_SCALE}", TPCH_SCALE, rounds)
    return {"scale": TPCH_SCALE, "rounds": rounds, "queries": queries}


def first_row(programs: Programs, home: Path, query: str) -> float:
    command = [*programs.sql(home, "u0"), query]
    start = time.perf_counter()
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        assert process.stdout
        _header, row = process.stdout.readline(), process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
    if process.returncode != 0 or not row.strip():
        sys.exit(f"In {home}, `{query}` ended with {process.returncode} and gave {row!r}.")
    return seconds


def homes(programs: Programs) -> Figures:
    """Each pair is of the large home and the small one. They take turns at going first."""
    granted = programs.bench("grant", HOMES)
    starts: dict[str, list[float]] = {home: [] for home in granted["homes"]}
    for number in range(STARTS):
        for home in reversed(starts) if number % 2 else starts:
            starts[home].append(first_row(programs, Path(home), granted["query"]))
    first_rows = [statistics.median(times) for times in starts.values()]
    return {"grant": granted["times"], "beside": granted["beside"], "first_row": first_rows}


def wasm(programs: Programs) -> Figures:
    return dict(programs.bench("wasm", HOMES))

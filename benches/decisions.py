"""Runs the `decide` benchmarks and the program `world`, and reads Criterion's results."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve()
RESULTS = TARGET / "criterion"
WORLD = TARGET / "release" / "world"

SIZES = [1_000, 10_000, 100_000, 1_000_000]
STOCK_SIZES = [1_000, 10_000, 100_000]
SMALL, LARGE, FLOOR = f"ours/{SIZES[0]}", f"ours/{SIZES[-1]}", "stock/1"
SERVED_SMALL, SERVED_LARGE = f"server/{SIZES[0]}", f"server/{SIZES[-1]}"


@dataclass(frozen=True)
class Ratio:
    """Of the medians of two benchmarks."""

    measure: str
    over: str
    under: str
    target: float


RATIOS = [
    Ratio("A server authorizes a table in the large world / the floor", SERVED_LARGE, FLOOR, 5),
    Ratio("That in the large world / in the small one", SERVED_LARGE, SERVED_SMALL, 1.5),
    Ratio("A decision of the core alone: large / small", LARGE, SMALL, 1.5),
    Ratio("That decision in the large world / the floor", LARGE, FLOOR, 5),
    Ratio("A user in 500 groups / a user in 5", "groups/500", "groups/5", 3),
    Ratio("A table of 1,000 tagged columns / one of 100", "columns/1000", "columns/100", 12),
]
COMPARED = {name for ratio in RATIOS for name in (ratio.over, ratio.under)}
REPEATED = COMPARED | {f"ours/{size}" for size in SIZES}
ALL = REPEATED | {f"stock/{size}" for size in STOCK_SIZES}


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"Cannot find the program {name}.")


def run(*command: str | Path) -> tuple[str, int]:
    """Its output, and its peak memory in bytes, which is never reported as less than this process's."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command[0]} ended with {process.returncode}. {output}")
    return output, peak_bytes(usage.ru_maxrss)


@contextmanager
def exported(grants: int) -> Iterator[Path]:
    """A folder with world.json, and 2,000 requests in requests.json."""
    with tempfile.TemporaryDirectory() as folder:
        run(program(str(WORLD)), "export", str(grants), folder)
        yield Path(folder)


def peak_bytes(maxrss: int) -> int:
    return maxrss if sys.platform == "darwin" else maxrss << 10


def own_peak(peak: int) -> int:
    """A peak from `run`, if it is surely the program's."""
    if peak <= peak_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss):
        sys.exit("A peak of memory is no more than this script's own, so it may not be the program's.")
    return peak


def results() -> list[tuple[str, Path]]:
    """Each benchmark that has a last result, with the folder of that result."""
    files = sorted(RESULTS.glob("**/new/benchmark.json"))
    return [(json.loads(file.read_bytes())["full_id"], file.parent) for file in files]


def last_built() -> str:
    folder = TARGET / "release" / "deps"
    built = [file for file in folder.glob("decide-*") if not file.suffix]
    if not built:
        sys.exit(f"{folder} has no `decide` benchmark. Let cargo build it once.")
    return str(max(built, key=os.path.getmtime))


def bench(only: Collection[str] = (), build: bool = True) -> None:
    """Also builds `world`. All earlier results of `decide` go first, so that no ratio spans two runs."""
    if build:
        command = [program("cargo"), "bench", "--locked", "--package", "lakewarden-worlds", "--bench", "decide", "--"]
    else:
        command = [last_built(), "--bench"]
    command += ["--noplot", "--warm-up-time", "1", "--measurement-time", "3"]
    if only:
        command.append(f"^({'|'.join(sorted(only))})$")
    for name, folder in results():
        if name in ALL:
            shutil.rmtree(folder.parent)
    environment = os.environ | {"CARGO_TARGET_DIR": str(TARGET), "CRITERION_HOME": str(RESULTS)}
    if status := subprocess.call(command, cwd=ROOT, env=environment, stdout=sys.stderr):
        sys.exit(f"{command[0]} ended with {status}.")


def medians(names: Collection[str]) -> dict[str, float]:
    """In nanoseconds."""
    found = {
        name: float(json.loads((folder / "estimates.json").read_bytes())["median"]["point_estimate"])
        for name, folder in results()
        if name in names
    }
    if missing := sorted(set(names) - set(found)):
        sys.exit(f"{RESULTS} has no result for {', '.join(missing)}.")
    return found


def figure(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"

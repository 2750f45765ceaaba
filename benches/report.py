"""Measures what governance costs, and writes the table in docs/performance.md, docs/decisions.svg and docs/tpch.svg.

Needs cargo, strace, PostgreSQL, the packages in benches/requirements.txt, and OPA: on PATH, or in the variable OPA.
Each part's figures, and the data that it generates, stay in the folder `report` of cargo's target folder.
"""

import argparse
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import opa
import page
import postgres_rls
import postgres_server
import reads
import statements
from decisions import (
    ALL,
    REPEATED,
    SIZES,
    TARGET,
    WORLD,
    bench,
    exported,
    medians,
    own_peak,
    program,
    run,
)
from figures import DATA, Figures, save, saved
from programs import Programs, build_release
from table import markdown

# The first two measure peaks of memory, so they come while this process is still small.
CORE_PARTS = ["decisions", "opa"]
PARTS = [*CORE_PARTS, "tpch", "homes", "wasm", "reads", "postgres"]
TOOLS: dict[str, Callable[[], object]] = {
    "opa": opa.find,
    "reads": lambda: program("strace"),
    "postgres": postgres_server.find,
}
WALKED = 200_000
ROUNDS = 3


def decisions(build: bool) -> Figures:
    """A slow spell of the machine only ever adds time, so each benchmark's best round counts."""
    bench(build=build)
    times = medians(ALL)
    for _ in range(ROUNDS - 1):
        bench(REPEATED, build=False)
        times |= {name: min(time, times[name]) for name, time in medians(REPEATED).items()}
    _, peak = run(program(str(WORLD)), "walk", str(SIZES[-1]), str(WALKED))
    with exported(SIZES[-1]) as folder:
        first = min(float(run(WORLD, "first", str(SIZES[-1]), folder)[0]) for _ in range(ROUNDS))
    return {"times": {name: time / 1e9 for name, time in times.items()} | {"first": first}, "peak": own_peak(peak)}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    only = f"measure only these, and take the others' last figures: {', '.join(PARTS)}. With none, it only writes"
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, metavar="PART", help=only)
    parser.add_argument("--no-build", action="store_true", help="skip cargo, and run what it built last")
    folder = "take lakewarden and engine-bench from this folder, and do not build them"
    parser.add_argument("--programs", type=Path, metavar="DIR", help=folder)
    parser.add_argument("--rounds", type=int, default=6, help="runs of each TPC-H query, of which the best counts")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def main() -> None:
    options = read_options()
    chosen = [part for part in PARTS if part in options.only]
    # What is missing should stop it before the long run.
    page.around_table()
    for part in TOOLS.keys() & chosen:
        TOOLS[part]()
    folder = (options.programs or TARGET / "release").resolve()
    programs = Programs(str(folder / "lakewarden"), str(folder / "engine-bench"))
    if set(chosen) - set(CORE_PARTS):
        if not options.no_build and not options.programs:
            build_release()
        program(programs.lakewarden)
        program(programs.engine_bench)

    measures: dict[str, Callable[[], Figures]] = {
        "decisions": lambda: decisions(build=not options.no_build),
        "opa": opa.measure,
        "tpch": lambda: statements.tpch(programs, options.rounds),
        "homes": lambda: statements.homes(programs),
        "wasm": lambda: statements.wasm(programs),
        "reads": lambda: reads.measure(programs),
        "postgres": lambda: postgres_rls.measure(programs),
    }
    run_id = datetime.now(UTC).isoformat()
    DATA.mkdir(parents=True, exist_ok=True)
    for part in chosen:
        print(f"Measuring {part}.", file=sys.stderr)
        save(part, measures[part](), run_id)

    parts = saved(PARTS)
    if parts:
        print(markdown(parts))
    if missing := [part for part in PARTS if part not in parts]:
        print(f"The docs stay as they are until every part has figures: --only {' '.join(missing)}", file=sys.stderr)
    else:
        page.write(parts)


if __name__ == "__main__":
    main()

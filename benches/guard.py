"""Fails when decisions have slowed down: an instruction count is over its limit in limits.toml.

Needs cargo and valgrind. It builds the path of a decision alone, without DataFusion.
"""

import argparse
import re
import sys
import tempfile
import tomllib
from pathlib import Path

from decisions import ROOT, TARGET, WORLD, exported, figure, program, run

LIMITS = ROOT / "benches" / "limits.toml"
REQUESTS, WIDE_REQUESTS = 2_000, 20
FEW, MANY = 1_000, 100_000
COUNT, GROWTH = f"instructions_at_{FEW}", f"instructions_{MANY}_to_{FEW}"
SERVED, SERVED_GROWTH = f"server_instructions_at_{FEW}", f"server_instructions_{MANY}_to_{FEW}"
FIRST, WIDE = "instructions_in_a_new_process", "instructions_1000_columns_to_100"


def read_limits() -> dict[str, tuple[float, float]]:
    """The recorded value of each figure, and its margin in percent."""
    tables = tomllib.loads(LIMITS.read_text(encoding="utf-8"))
    if odd := set(tables) ^ {SERVED, SERVED_GROWTH, COUNT, GROWTH, FIRST, WIDE}:
        sys.exit(f"{LIMITS} and this script disagree on which figures there are: {', '.join(sorted(odd))}.")
    return {key: (float(table["recorded"]), float(table["margin_percent"])) for key, table in tables.items()}


def record(figures: dict[str, float]) -> None:
    text = LIMITS.read_text(encoding="utf-8")
    for key, value in figures.items():
        line = rf"(?m)^(\[{key}\].*\n(?:(?!\[).*\n)*?recorded *= *)[^\s#]+"
        text, count = re.subn(line, rf"\g<1>{figure(value).replace(',', '')}", text)
        if count != 1:
            sys.exit(f"{LIMITS} has no line `recorded = …` under [{key}].")
    LIMITS.write_text(text, encoding="utf-8")


def build() -> None:
    package = ["--manifest-path", str(ROOT / "Cargo.toml"), "--package", "lakewarden-worlds", "--bin", WORLD.name]
    run(program("cargo"), "build", "--locked", "--release", *package, "--target-dir", TARGET)


def instructions(valgrind: str, *command: str | int | Path) -> int:
    """Of the decisions in a command of `world`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "callgrind.out")
        options = ["--quiet", "--tool=callgrind", "--collect-atstart=no", "--toggle-collect=*counted_walk*"]
        run(valgrind, *options, f"--callgrind-out-file={file}", WORLD, *map(str, command))
        total = re.search(rb"(?m)^totals: *(\d+)", file.read_bytes())
    if not total or int(total[1]) == 0:
        sys.exit(f"Callgrind counted nothing. Does {WORLD} still have the symbol `counted_walk`?")
    return int(total[1])


def counts(valgrind: str) -> dict[str, float]:
    few, many = (instructions(valgrind, "walk", grants, REQUESTS) for grants in (FEW, MANY))
    narrow, wide = (instructions(valgrind, "wide", columns, WIDE_REQUESTS) for columns in (100, 1_000))
    with exported(FEW) as folder:
        first = instructions(valgrind, "first", FEW, folder)
    served, served_many = (instructions(valgrind, "serve", grants, REQUESTS) for grants in (FEW, MANY))
    return {
        SERVED: served / REQUESTS,
        SERVED_GROWTH: served_many / served,
        COUNT: few / REQUESTS,
        GROWTH: many / few,
        FIRST: first / REQUESTS,
        WIDE: wide / narrow,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="write this run's figures into limits.toml")
    options = parser.parse_args()
    valgrind, limits = program("valgrind"), read_limits()

    build()
    figures = counts(valgrind)
    if options.record:
        record(figures)
        limits = read_limits()

    over = []
    for key, value in figures.items():
        recorded, margin = limits[key]
        limit = recorded * (1 + margin / 100)
        within = value <= limit
        print(
            f"{'ok' if within else 'OVER':4} {key:36} {figure(value):>8}"
            f"   limit {figure(limit)} ({figure(recorded)} + {margin:g}%)"
        )
        if not within:
            over.append(key)
    if over:
        sys.exit(f"Over the limit: {', '.join(over)}. If that is intended, run benches/guard.py --record.")


if __name__ == "__main__":
    main()

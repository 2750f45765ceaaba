"""Measures `lakewarden import` and CREATE TABLE AS at two sizes, beside an import by Python's deltalake.

Needs the packages in tests/storage/requirements.txt, and a release build for figures that mean something.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

SCALE = 10
MAX_TIME_GROWTH = 12
MAX_MEMORY_GROWTH = 2
MAX_AGAINST_DELTALAKE = 1.2

IMPORT, CREATE = "`lakewarden import`", "`CREATE TABLE AS`"
READERS = {"deltalake, streaming": "open_csv", "deltalake, whole file": "read_csv"}

# Prints its own time, which leaves out the interpreter's start and the imports, and then the rows of the table.
DELTALAKE = """
import sys, time
import pyarrow.csv
from deltalake import DeltaTable, write_deltalake

reader, file, table = sys.argv[1:]
start = time.perf_counter()
write_deltalake(table, getattr(pyarrow.csv, reader)(file))
print(time.perf_counter() - start, sum(DeltaTable(table).get_add_actions().column("num_records").to_pylist()))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float


def generate(file: Path, rows: int) -> None:
    """Row by row: a child's peak memory is never reported as less than this process's."""
    chance = random.Random(2026)
    days = [str(date(2020, 1, 1) + timedelta(days)) for days in range(2_000)]
    regions = ["north", "south", "east", "west", "central", "overseas"]
    with file.open("w", encoding="utf-8") as output:
        output.write("id,customer,region,amount,day,paid\n")
        output.writelines(
            f"{id},customer-{chance.getrandbits(32):08x},{chance.choice(regions)},{chance.random() * 1_000:.2f},"
            f"{chance.choice(days)},{'true' if chance.random() < 0.8 else 'false'}\n"
            for id in range(rows)
        )


def run(*command: str | Path) -> tuple[Cost, str]:
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command[0]} ended with {process.returncode}: {output}")
    return Cost(
        seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    ), output


def measure(binary: str, file: Path, rows: int, folder: Path) -> dict[str, Cost]:
    """One round of every load, each into a new table."""
    lakewarden: list[str | Path] = [binary, "--home", folder / "home"]
    run(*lakewarden, "sql", "SELECT 1")
    costs = {
        IMPORT: run(*lakewarden, "import", file, "imported")[0],
        CREATE: run(
            *lakewarden, "sql", "CREATE TABLE copied AS SELECT * FROM imported"
        )[0],
    }
    counts = [
        json.loads(
            run(
                *lakewarden,
                "sql",
                "--format",
                "json",
                "SELECT count(*) AS n FROM copied",
            )[1]
        )[0]["n"]
    ]
    for name, reader in READERS.items():
        cost, output = run(
            sys.executable, "-c", DELTALAKE, reader, file, folder / reader
        )
        seconds, count = output.split()[-2:]
        costs[name] = Cost(float(seconds), cost.mebibytes)
        counts.append(int(count))
    if set(counts) != {rows}:
        sys.exit(f"The file has {rows} rows, and the tables have {counts}.")
    shutil.rmtree(folder)
    return costs


def best(binary: str, rows: int, repeats: int) -> dict[str, Cost]:
    """The fastest run of each load. The loads take turns, so that a busy spell of the machine hits all of them."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        generate(file, rows)
        rounds = [
            measure(binary, file, rows, Path(folder, "tables")) for _ in range(repeats)
        ]
    return {
        name: min((costs[name] for costs in rounds), key=lambda cost: cost.seconds)
        for name in rounds[0]
    }


def report(sizes: dict[int, dict[str, Cost]]) -> None:
    print("| Load | Rows | Seconds | Peak memory (MiB) |\n| --- | ---: | ---: | ---: |")
    for rows, costs in sizes.items():
        for name, cost in costs.items():
            print(f"| {name} | {rows:,} | {cost.seconds:.2f} | {cost.mebibytes:.0f} |")

    small, large = sizes.values()
    ratios: list[tuple[str, float, float]] = []
    for name in IMPORT, CREATE:
        more = f"at {SCALE} times the rows"
        ratios.append(
            (
                f"Time of {name} {more}",
                large[name].seconds / small[name].seconds,
                MAX_TIME_GROWTH,
            )
        )
        ratios.append(
            (
                f"Memory of {name} {more}",
                large[name].mebibytes / small[name].mebibytes,
                MAX_MEMORY_GROWTH,
            )
        )
    for rows, costs in sizes.items():
        ratio = costs[IMPORT].seconds / min(costs[name].seconds for name in READERS)
        ratios.append(
            (
                f"Time of {IMPORT} to the faster deltalake, {rows:,} rows",
                ratio,
                MAX_AGAINST_DELTALAKE,
            )
        )
    print("\n| Ratio | Measured | At most | Met |\n| --- | ---: | ---: | --- |")
    for name, ratio, target in ratios:
        print(
            f"| {name} | {ratio:.2f} | {target} | {'yes' if ratio <= target else 'no'} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the lakewarden program")
    parser.add_argument(
        "--rows",
        type=int,
        default=1_000_000,
        help=f"rows of the smaller file; the larger has {SCALE} times as many",
    )
    parser.add_argument(
        "--repeats",
        type=int,
        default=3,
        help="runs of each load, of which the fastest counts",
    )
    options = parser.parse_args()
    if min(options.rows, options.repeats) < 1:
        parser.error("--rows and --repeats must be 1 or more")
    report(
        {
            rows: best(options.binary, rows, options.repeats)
            for rows in (options.rows, options.rows * SCALE)
        }
    )


if __name__ == "__main__":
    main()

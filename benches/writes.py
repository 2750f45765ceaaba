"""What deletion vectors save, and how a one-row MERGE grows with a table's width.

usage: python3 benches/writes.py LAKEWARDEN
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from programs import Command, output

ROWS, DELETED, ROUNDS = 10_000_000, 100, 5
MIN_SPEEDUP, MAX_GROWTH = 10, 12
WIDTHS = (100, 1_000)


def seconds(sql: Command, script: str) -> float:
    """A whole run of the program, as a user waits for it."""
    start = time.perf_counter()
    output(sql, script)
    return time.perf_counter() - start


def expect(sql: Command, query: str, wanted: int) -> None:
    if (got := output(sql, query).split()[-1]) != str(wanted):
        sys.exit(f"{query} gives {got}, and not {wanted}.")


def deletion(sql: Command, has_vectors: bool) -> float:
    columns = "id, id % 1000 AS customer, hash(id) / 100 AS amount, md5(string(id)) AS reference"
    table = f"orders_{has_vectors}"
    properties = f"TBLPROPERTIES (delta.enableDeletionVectors = {has_vectors})"
    output(sql, f"CREATE TABLE {table} {properties} AS SELECT {columns} FROM range({ROWS})")
    lists = [", ".join(map(str, range(first, ROWS, ROWS // DELETED))) for first in range(ROUNDS)]
    times = [seconds(sql, f"DELETE FROM {table} WHERE id IN ({ids})") for ids in lists]
    expect(sql, f"SELECT count(id + 1) FROM {table}", ROWS - DELETED * ROUNDS)
    return statistics.median(times)


def merge(sql: Command, width: int) -> float:
    def row(value: int) -> str:
        return "SELECT 1 AS id, " + ", ".join(f"{value} AS c{number}" for number in range(1, width))

    output(sql, f"CREATE TABLE wide_{width} AS {row(0)}")
    clauses = "ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    times = [seconds(sql, f"MERGE INTO wide_{width} t USING ({row(n + 1)}) s {clauses}") for n in range(ROUNDS)]
    expect(sql, f"SELECT sum(c{width - 1}) FROM wide_{width}", ROUNDS)
    return statistics.median(times)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sql: Command = [sys.argv[1], "--home", Path(folder) / "home", "sql", "--format", "csv"]
        narrow, wide = (merge(sql, width) for width in WIDTHS)
        print(f"A one-row MERGE takes {narrow:.3f} s on {WIDTHS[0]} columns and {wide:.3f} s on {WIDTHS[1]}.")
        print(f"That is {wide / narrow:.1f} times as long. The target is at most {MAX_GROWTH}.")
        plain, vectors = deletion(sql, False), deletion(sql, True)
        print(f"Deleting {DELETED} of {ROWS:,} rows takes {plain:.3f} s, and {vectors:.3f} s with deletion vectors.")
        print(f"That is {plain / vectors:.1f} times as fast. The target is at least {MIN_SPEEDUP}.")
    sys.exit(wide / narrow > MAX_GROWTH or plain / vectors < MIN_SPEEDUP)


if __name__ == "__main__":
    main()

"""Run the 99 TPC-DS queries, in Spark's spelling, and compare the rows with DuckDB's.

Needs `pip install tpcgen-cli duckdb pyarrow`. The queries belong to the TPC and are
not kept here. Clone https://github.com/databricks/spark-sql-perf and pass its folder
src/main/resources/tpcds_2_4 as --queries.

The data, the home and DuckDB's answers are cached in ~/.cache/lakewarden/tpcds, so a
rerun only runs Lakewarden. Delete a scale's folder there to load its tables again.
"""

import argparse
import hashlib
import math
import os
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow.parquet as pq

CACHE = Path.home() / ".cache/lakewarden/tpcds"
NAMES = [
    f"{number}{variant}"
    for number in range(1, 100)
    for variant in (("a", "b") if number in (14, 23, 24, 39) else ("",))
]
# Spark's `/` gives a fraction, and its NULL is the smallest value.
SETTINGS = """
    SET integer_division = false;
    SET default_null_order = 'nulls_first_on_asc_last_on_desc';
    SET threads = 1; -- so that sums of floats are the same in every run
    -- Spark rounds a float as it prints, so 3 / 40 gives 0.08 and not 0.07.
    CREATE MACRO spark_round(x, n) AS round(x::VARCHAR::DECIMAL(38, 20), n)::DOUBLE;
"""
FOR_BOTH = [
    # q30: the generator uses the column's name from later specifications.
    (r"\bc_last_review_date\b", "c_last_review_date_sk"),
    # q84: `+` does not join strings in Spark either.
    (r"\+\s*', '\s*\+", "|| ', ' ||"),
    # q90: at a small scale no page has this length, and the query divides by zero.
    (r"(wp_char_count between) 5000 and 5200", r"\1 2000 and 5200"),
]
FOR_DUCKDB = [
    (r"\bround\s*\(", "spark_round("),
    (r"`", '"'),
    (r"(?<![\w'])(at|returns)(?![\w'])", r'"\1"'),
]

Row = tuple[object, ...]
# The number of rows, and the runs of rows that tie under the ORDER BY.
Answer = tuple[int, list[list[Row]]]


def generate(data: Path, scale: float) -> None:
    if data.exists():
        return
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    tool = shutil.which("tpcgen-cli", path=search)
    if tool is None:
        sys.exit("tpcgen-cli is missing: pip install tpcgen-cli")
    partial = data.with_suffix(".partial")
    options = ["--quiet", "--overwrite", "-s", str(scale), "-o", str(partial)]
    subprocess.run([tool, "tpcds", "parquet", *options], check=True)
    partial.rename(data)


def load(binary: str, data: Path, home: Path) -> None:
    done = home.with_suffix(".loaded")
    if home.exists() and done.exists():
        return
    done.unlink(missing_ok=True)
    for file in sorted(data.glob("*.parquet")):
        if file.stem == "dbgen_version":  # No query reads it, and Delta has no TIME.
            continue
        command = [binary, "import", "--home", str(home), "--replace"]
        run = subprocess.run(
            [*command, str(file), file.stem],
            capture_output=True,
            text=True,
            check=False,
        )
        if run.returncode:
            sys.exit(f"Cannot load {file.stem}: {run.stderr}")
    done.touch()


def rewrite(sql: str, rules: list[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        sql = re.sub(pattern, replacement, sql, flags=re.IGNORECASE)
    return sql


def read_query(file: Path) -> str:
    sql = re.sub(r"--.*", "", file.read_text()).strip().rstrip(";").strip()
    return rewrite(sql, FOR_BOTH)


def is_ordered(sql: str) -> bool:
    count = 1
    while count:
        sql, count = re.subn(r"\([^()]*\)", " ", sql)
    return re.search(r"(?i)\border\s+by\b", sql) is not None


def ask_duckdb(sql: str, data: Path) -> Answer:
    limit = re.search(r"(?i)\blimit\s+(\d+)$", sql)
    sql = sql[: limit.start()] if limit else sql
    with duckdb.connect() as db:
        db.execute(SETTINGS)
        for file in data.glob("*.parquet"):
            db.read_parquet(str(file)).create_view(file.stem)
        columns = range(1, len(db.sql(sql).columns) + 1)
        if is_ordered(sql):
            # Break ties both ways: a run ends where the two have given the same rows.
            up, down = (
                db.sql(sql + "".join(f", {n} {way}" for n in columns)).fetchall()
                for way in ("ASC", "DESC")
            )
        else:
            up, down = db.sql(sql).fetchall(), []
    count = min(len(up), int(limit[1])) if limit else len(up)
    if not down:
        return count, [up]
    runs: list[list[Row]] = []
    balance: Counter[str] = Counter()
    start = 0
    for end, pair in enumerate(zip(up, down, strict=True), 1):
        for row, step in zip(pair, (1, -1), strict=True):
            key = repr(row)
            balance[key] += step
            if not balance[key]:
                del balance[key]
        if not balance:
            runs.append(up[start:end])
            start = end
            if end >= count:
                break
    if start < count:
        sys.exit(f"DuckDB gave different rows in two runs of:\n{sql}")
    return count, runs


def expected(sql: str, data: Path, answers: Path) -> Answer:
    sql = rewrite(sql, FOR_DUCKDB)
    file = answers / hashlib.sha256((SETTINGS + sql).encode()).hexdigest()
    if not file.exists():
        answers.mkdir(exist_ok=True)
        partial = file.with_suffix(".partial")
        partial.write_bytes(pickle.dumps(ask_duckdb(sql, data)))
        partial.rename(file)
    answer: Answer = pickle.loads(file.read_bytes())
    return answer


class Refused(Exception):
    """Lakewarden gave no rows, but an error or no answer in time."""


def ask_lakewarden(binary: str, home: Path, sql: str, timeout: float) -> list[Row]:
    with TemporaryDirectory() as folder:
        output = Path(folder, "rows.parquet")
        try:
            run = subprocess.run(
                [binary, "sql", "--home", str(home), "--output", str(output)],
                input=sql,
                capture_output=True,
                text=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Refused(f"no answer in {timeout:g} s") from None
        if run.returncode:
            lines = run.stderr.strip().splitlines()
            raise Refused(lines[0] if lines else f"exit code {run.returncode}")
        columns = pq.ParquetFile(output).read().columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))


def same_value(got: object, want: object) -> bool:
    if isinstance(want, float) and isinstance(got, Decimal | float | int):
        # DuckDB divides and averages decimals as floats, where Spark rounds to a scale.
        exponent = got.as_tuple().exponent if isinstance(got, Decimal) else None
        rounding = 0.501 * 10.0**exponent if isinstance(exponent, int) else 0.0
        return math.isclose(got, want, rel_tol=1e-6, abs_tol=max(rounding, 1e-9))
    if isinstance(got, float) and isinstance(want, Decimal | int):
        return math.isclose(got, want, rel_tol=1e-9)
    if isinstance(want, datetime) and type(got) is date:
        # DuckDB makes a timestamp of a date plus an interval.
        return want.isoformat() == f"{got}T00:00:00"
    return got == want


def difference(rows: list[Row], answer: Answer) -> str | None:
    count, runs = answer
    if len(rows) != count:
        return f"{len(rows)} rows, but DuckDB has {count}"
    start = 0
    for run in runs:
        left = list(run)
        for number, row in enumerate(rows[start : start + len(run)], start + 1):
            for index, want in enumerate(left):
                if len(row) == len(want) and all(map(same_value, row, want)):
                    del left[index]
                    break
            else:
                return f"row {number} is {row}, but DuckDB has {left[0]}"
        start += len(run)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", help="the lakewarden program")
    parser.add_argument("--queries", type=Path, required=True, help="has q1.sql etc.")
    parser.add_argument("--scale", type=float, default=0.1, help="default: 0.1")
    parser.add_argument("--only", help="such as 1,14 or 23b")
    parser.add_argument("--timeout", type=float, default=60, help="seconds a query")
    args = parser.parse_args()

    names = NAMES
    if args.only:
        only = set(args.only.split(","))
        if unknown := only - {*NAMES, *(name.rstrip("ab") for name in NAMES)}:
            parser.error(f"no such query: {', '.join(sorted(unknown))}")
        names = [name for name in NAMES if only & {name, name.rstrip("ab")}]
    try:
        queries = {name: read_query(args.queries / f"q{name}.sql") for name in names}
    except OSError as error:
        parser.error(str(error))

    folder = CACHE / f"scale-{args.scale:g}"
    data, home = folder / "data", folder / "home"
    folder.mkdir(parents=True, exist_ok=True)
    generate(data, args.scale)
    load(args.binary, data, home)

    counts = dict.fromkeys(("right", "refused", "wrong", "unchecked"), 0)
    empty = []
    began = time.monotonic()
    for name, sql in queries.items():
        try:
            answer = expected(sql, data, folder / "answers")
            if not answer[0]:
                empty.append(name)
            rows = ask_lakewarden(args.binary, home, sql, args.timeout)
            problem = difference(rows, answer)
            verdict = "wrong" if problem else "right"
        except Refused as error:
            verdict, problem = "refused", str(error)
        except duckdb.Error as error:
            verdict, problem = "unchecked", f"DuckDB: {str(error).splitlines()[0]}"
        counts[verdict] += 1
        if problem:
            print(f"q{name} {verdict}: {problem}", flush=True)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    print(f"{summary}, in {time.monotonic() - began:.0f} s")
    print(f"{len(empty)} give no rows at scale {args.scale:g}:", *empty)
    return int(counts["right"] != len(queries))


if __name__ == "__main__":
    sys.exit(main())

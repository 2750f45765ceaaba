"""Run the examples in Spark's manual of functions, and compare with Spark's answers.

Each example is right, refused or wrong. The exit status is 1 if any is wrong, or if
too few are right. The first run needs Java 17 or later, to record the answers
under ~/.cache/lakewarden. Delete that file after a change to manual.py.
"""

import argparse
import base64
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pyarrow as pa
from adbc_driver_flightsql import dbapi
from canonical import Answer, SparkType, canonical

SPARK = version("pyspark")
CACHE = Path.home() / ".cache" / "lakewarden" / f"spark-examples-{SPARK}.json"

LEFT_OUT = {
    "Spark's internals": """
        input_file_* java_method monotonically_increasing_id python_worker_logs
        reflect spark_partition_id try_reflect version""",
    "Sketches": "approx_top_k* count_min_sketch hll_* kll_* theta_* tuple_*",
    "Random answers": "rand randn random randstr shuffle uniform uuid",
    "Answers that depend on the clock": """
        curdate current_date current_time current_timestamp localtime
        localtimestamp now""",
    "Answers that depend on the user or the catalog": """
        current_catalog current_path current_user session_user user""",
}
# The same reasons, for single examples of functions that otherwise count.
UNSTABLE = re.compile(
    r"""\bunix_timestamp\(\)
    # Among values that are equally common, this takes any.
    | \bmode\(col,\ false\)
    # Without an initialization vector, these modes draw one at random.
    | ^SELECT\ \w+\(aes_encrypt\('[^']*',\ '[^']*'
      (,\ '(GCM|CBC)'(,\ '\w+')?)?\)\)$""",
    re.IGNORECASE | re.VERBOSE,
)
# Spark does not define the order of the items that these return.
SETS = {"collect_set", "collect_union"}

State = Literal["right", "refused", "wrong"]


@dataclass(frozen=True)
class Example:
    function: str
    sql: str
    types: list[SparkType]
    table: Any

    def read(self, table: Any) -> Answer:
        ordered = orders_rows(self.sql)
        is_set = self.function in SETS
        return canonical(table, self.types, ordered=ordered, is_set=is_set)


@dataclass(frozen=True)
class Outcome:
    example: Example
    state: State
    expected: Answer
    got: str


def orders_rows(sql: str) -> bool:
    """An ORDER BY in a window, an aggregate or a subquery does not count."""
    sql, found = re.subn(r"'(\\.|[^'\\])*'", "", sql)[0], 1
    while found:
        sql, found = re.subn(r"\([^()]*\)", " ", sql)
    return re.search(r"\bORDER\s+BY\b", sql, re.IGNORECASE) is not None


def is_left_out(name: str) -> bool:
    patterns = " ".join(LEFT_OUT.values()).split()
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def spark_table(recorded: dict[str, Any]) -> Any:
    table = pa.ipc.open_stream(base64.b64decode(recorded["arrow"])).read_all()
    for index, kind in enumerate(recorded["types"]):
        # manual.py records these intervals as a number of months.
        if kind in ("interval year", "interval month", "interval year to month"):
            months = table.column(index).to_pylist()
            values = [None if count is None else (count, 0, 0) for count in months]
            column = pa.array(values, pa.month_day_nano_interval())
            table = table.set_column(index, f"c{index}", column)
    return table


def manual() -> list[dict[str, Any]]:
    if not CACHE.exists():
        script = Path(__file__).with_name("manual.py")
        subprocess.run([sys.executable, script, CACHE], check=True)
    functions: list[dict[str, Any]] = json.loads(CACHE.read_text("utf-8"))
    return functions


def examples(functions: list[dict[str, Any]]) -> Iterator[Example]:
    for function in functions:
        name = function["name"]
        for example in [] if is_left_out(name) else function["examples"]:
            sql = example["sql"]
            if "skipped" not in example and not UNSTABLE.search(sql):
                yield Example(name, sql, example["types"], spark_table(example))


def flight_address(server: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        for line in log.read_text().split("\n")[:-1]:
            entry = json.loads(line) if line.startswith("{") else {}
            if entry.get("message") == "listening" and entry["protocol"] == "flight":
                return f"grpc://{entry['address']}"
        time.sleep(0.05)
    sys.exit(f"The server did not start:\n{log.read_text()}")


@contextmanager
def served(binary: Path) -> Iterator[Any]:
    """A Flight SQL connection to a server on an empty home."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("LAKEWARDEN_")}
    with TemporaryDirectory() as folder:
        program = [str(binary.resolve()), "--home", f"{folder}/home"]
        create = [*program, "sql", "--format", "json", "CREATE TOKEN"]
        done = subprocess.run(create, env=env, capture_output=True, check=False)
        if done.returncode:
            sys.exit(done.stderr.decode())
        token = json.loads(done.stdout)[0]["token"]
        options = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
        ports = [f"--{port}=127.0.0.1:0" for port in ("http", "flight", "postgres")]
        log = Path(folder, "server.log")
        with log.open("w") as stderr:
            server = subprocess.Popen(
                [*program, "serve", *ports], env=env, stderr=stderr
            )
        try:
            address = flight_address(server, log)
            with dbapi.connect(address, db_kwargs=options, autocommit=True) as client:
                yield client
            # Otherwise every example after a crash would pass for a refusal.
            if server.poll() is not None:
                sys.exit(f"The server stopped:\n{log.read_text()[-2000:]}")
        finally:
            server.kill()
            server.wait()


def run(connection: Any, example: Example) -> Outcome:
    expected = example.read(example.table)
    try:
        with connection.cursor() as cursor:
            cursor.execute(example.sql)
            table = cursor.fetch_arrow_table()
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        message = str(error).partition("\n")[0].split("[FlightSQL] ")[-1]
        message = re.sub(r" \(\w+; \w+\).*", "", message)
        return Outcome(example, "refused", expected, message)
    got = example.read(table)
    return Outcome(example, "right" if got == expected else "wrong", expected, str(got))


def detail(outcome: Outcome) -> str:
    sql = re.sub(r"\s*\n\s*", " ", outcome.example.sql)
    label = "error" if outcome.state == "refused" else "got"
    return (
        f"{outcome.state.upper()}\t{outcome.example.function}\t{sql}"
        f"\texpected: {outcome.expected}\t{label}: {outcome.got}"
    )


def summary(outcomes: list[Outcome]) -> str:
    count = Counter(outcome.state for outcome in outcomes)
    return (
        f"{len(outcomes)} examples: {count['right']} right "
        f"({count['right'] / len(outcomes):.1%}), "
        f"{count['refused']} refused, {count['wrong']} wrong"
    )


def support(states: list[State]) -> str:
    right = states.count("right")
    if not states:
        return "No example to run"
    if right == len(states):
        return "Works"
    return f"Partly, {right} of {len(states)} examples" if right else "Not supported"


def page(functions: list[dict[str, Any]], outcomes: list[Outcome]) -> str:
    states: dict[str, list[State]] = defaultdict(list)
    for outcome in outcomes:
        states[outcome.example.function].append(outcome.state)
    groups: dict[str, list[str]] = defaultdict(list)
    for function in functions:
        if not is_left_out(function["name"]):
            groups[title(function["group"])].append(function["name"])
    lines = [
        "# Spark's functions",
        "",
        "<!-- Generated by tests/spark/examples.py with --page. Do not edit. -->",
        "",
        f"A function works if every example in the manual of Spark {SPARK} gives",
        "Spark's answer, in ANSI mode and in UTC. Other arguments may be refused.",
        f"The manual has {summary(outcomes)}.",
    ]
    for group, names in sorted(groups.items()):
        lines += ["", f"## {group}", "", "| Function | State |", "| --- | --- |"]
        for name in names:
            cell = name.replace("|", r"\|")
            lines.append(f"| `{cell}` | {support(states[name])} |")
    lines += ["", "## Not tested", "", "| Reason | Functions |", "| --- | --- |"]
    for reason, patterns in LEFT_OUT.items():
        lines.append(f"| {reason} | {', '.join(f'`{p}`' for p in patterns.split())} |")
    return "\n".join(lines) + "\n"


def title(group: str) -> str:
    name = group.removesuffix("_funcs") or "operator"
    if name in ("csv", "json", "url", "xml"):
        return name.upper()
    words = {"agg": "aggregate", "datetime": "date and time", "st": "geospatial"}
    return words.get(name, name).capitalize()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the lakewarden program")
    parser.add_argument(
        "--verbose", action="store_true", help="print each example that is not right"
    )
    parser.add_argument(
        "--at-least", type=float, default=0, metavar="PERCENT", help="must be right"
    )
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--only", metavar="NAME,...", help="run only these functions")
    scope.add_argument(
        "--page", type=Path, metavar="FILE", help="write each function's state"
    )
    arguments = parser.parse_args()

    functions = manual()
    chosen = list(examples(functions))
    if arguments.only:
        names = set(arguments.only.lower().split(","))
        chosen = [example for example in chosen if example.function in names]
        if missing := names - {example.function for example in chosen}:
            parser.error(f"no examples for {', '.join(sorted(missing))}")
    with served(arguments.binary) as connection:
        outcomes = [run(connection, example) for example in chosen]

    for state in ("refused", "wrong") if arguments.verbose else ("wrong",):
        for outcome in outcomes:
            if outcome.state == state:
                print(detail(outcome))
    print(summary(outcomes))
    if arguments.page:
        arguments.page.write_text(page(functions, outcomes), "utf-8")
    count = Counter(outcome.state for outcome in outcomes)
    too_few = 100 * count["right"] < arguments.at_least * len(outcomes)
    if too_few:
        print(f"Fewer than {arguments.at_least:g}% are right")
    return 1 if count["wrong"] or too_few else 0


if __name__ == "__main__":
    sys.exit(main())

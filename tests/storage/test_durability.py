"""No acknowledged row is lost or doubled, whether a writer is killed or has rivals."""

import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from lake import Lake, Row, in_order, results

ROWS = 4_000
KILLS = 5
WRITERS = 8
ROUNDS = 2


def timed(lake: Lake, statement: str, kill_after: float | None = None) -> tuple[bool, float]:
    """Whether the statement was acknowledged, and its seconds. The clock starts once the process is ready for it."""
    command = lake.sql_command(f"SELECT 'ready'; {statement}; SELECT 'acknowledged'")
    with subprocess.Popen(
        command, env=lake.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
    ) as process:
        assert process.stdout
        assert any("ready" in line for line in process.stdout)
        start = time.monotonic()
        if kill_after is not None:
            time.sleep(kill_after)
            process.kill()
        output = process.stdout.read()
    assert process.returncode in (0, -signal.SIGKILL), output
    return "acknowledged" in output, time.monotonic() - start


def attempts(lake: Lake, statements: list[str], seed: str) -> Iterator[bool]:
    """Times the first statement and kills the others. Gives whether each was acknowledged."""
    (acknowledged, duration), chance, interrupted = timed(lake, statements[0]), random.Random(seed), 0
    assert acknowledged
    yield True
    for number, statement in enumerate(statements[1:]):
        # One kill in each slice of the duration. The slices narrow towards the end, where the commit is.
        share = ((number + chance.random()) / (len(statements) - 1)) ** 0.6
        acknowledged, seconds = timed(lake, statement, share * duration)
        if acknowledged:
            duration = min(duration, seconds) * 0.8
        interrupted += not acknowledged
        yield acknowledged
    assert interrupted, "every kill came too late"


def summary(table: str) -> str:
    return f"SELECT count(*), count(DISTINCT id), sum(id), sum(n) FROM {table}"


def summary_of(rows: dict[int, int]) -> Row:
    return len(rows), len(rows), sum(rows), sum(rows.values())


def numbers(ids: range) -> str:
    return f"SELECT id, 1 AS n, id % 4 AS part FROM range({ids.start}, {ids.stop})"


def write(lake: Lake, kind: str, number: int) -> tuple[str, range | None]:
    """A statement, and the ids whose `n` it raises by 1, or adds as 1. None stands for all that are there."""
    ids = range(number * ROWS, (number + 1) * ROWS)
    if kind == "insert":
        return f"INSERT INTO t {numbers(ids)}", ids
    if kind == "update":
        return "UPDATE t SET n = n + 1", None
    if kind == "merge":
        ids = range(ROWS // 2, ids.stop)
        clauses = "WHEN MATCHED THEN UPDATE SET n = t.n + 1 WHEN NOT MATCHED THEN INSERT *"
        return f"MERGE INTO t USING ({numbers(ids)}) AS s ON t.id = s.id {clauses}", ids
    for half in 0, 1:
        lake.put(f"in/{number}/{half}.csv", "id,n,part\n" + "".join(f"{id},1,{id % 4}\n" for id in ids[half::2]))
    return f"COPY INTO t FROM '$LAKE/in/{number}' FILEFORMAT = CSV", ids


@pytest.mark.parametrize("kind", ["insert", "update", "merge", "copy_into"])
def test_a_killed_write_leaves_the_old_version_or_the_new(lake: Lake, kind: str) -> None:
    location = lake.location("t", f"CREATE TABLE t PARTITIONED BY (part) AS {numbers(range(ROWS))}")
    rows, version = dict.fromkeys(range(ROWS), 1), 0
    writes = [write(lake, kind, number) for number in range(1, KILLS + 2)]
    statements = [statement for statement, _ in writes]
    for (_, ids), acknowledged in zip(writes, attempts(lake, statements, kind), strict=True):
        found = lake.delta(location).version()
        assert found == version + 1 or (found == version and not acknowledged)
        if found > version:
            rows, version = rows | {id: rows.get(id, 0) + 1 for id in ids or rows}, found
        assert lake.rows(summary("t")) == [summary_of(rows)]

    # What the kills left is in no one's way. COPY INTO loads just the files that are still missing.
    if kind == "copy_into":
        again, rows = "; ".join(statements), dict.fromkeys(range((KILLS + 2) * ROWS), 1)
    else:
        again, rows = "UPDATE t SET n = n + 1", {id: n + 1 for id, n in rows.items()}
    assert lake.rows(f"{again}; {summary('t')}") == [summary_of(rows)]


@pytest.mark.parametrize("place", ["", "LOCATION '$LAKE/{}'"], ids=["managed", "external"])
def test_a_killed_create_leaves_a_whole_table_or_none(lake: Lake, place: str) -> None:
    names = [f"t{number}" for number in range(KILLS + 1)]
    creates = [f"CREATE TABLE {t} PARTITIONED BY (part) {place.format(t)} AS {numbers(range(ROWS))}" for t in names]
    acknowledged = {name for name, done in zip(names, attempts(lake, creates, "create"), strict=True) if done}
    shown = {dict(row)["tableName"] for row in lake.sql("SHOW TABLES")[0]}
    assert acknowledged <= shown <= set(names)

    # A lost table can be made again, or adopted if its first commit landed in a folder of the user's choice.
    again = [
        f"CREATE TABLE {name} {place.format(name)}"
        if f"_delta_log/{0:020}.json" in lake.files(f"{lake.root}/{name}")
        else create
        for name, create in zip(names, creates, strict=True)
        if name not in shown
    ]
    found = lake.sql("; ".join([*again, *map(summary, names)]))
    assert [rows[0].values() for rows in found] == [summary_of(dict.fromkeys(range(ROWS), 1))] * len(names)


def acknowledged_of(lake: Lake, statements: list[str]) -> list[str]:
    """Runs them in order. One may give up on a conflict, and in no other way."""
    done = []
    while statements:
        run = lake.run(lake.sql_command("; ".join(f"{statement}; SELECT 1" for statement in statements)))
        assert run.returncode == 0 or "[CONCURRENT_WRITE]" in run.stderr, run.stderr
        count = len(results(run.stdout))
        done += statements[:count]
        statements = statements[count + 1 :]
    return done


def test_eight_writers_leave_exactly_what_was_acknowledged(lake: Lake) -> None:
    create = "CREATE TABLE t (kind STRING, id BIGINT, n BIGINT); INSERT INTO t VALUES ('counter', 0, 0)"
    location = lake.location("t", create)
    # What each statement adds to the `n` of each row.
    effects: dict[str, list[tuple[str, int]]] = {}
    scripts: list[list[str]] = [[] for _ in range(WRITERS)]
    for turn in range(ROUNDS):
        for id in 2 * turn, 2 * turn + 1:
            lake.put(f"in/{turn}/{id}.csv", f"kind,id,n\ncopied,{id},1\n")
        shared = {
            "UPDATE t SET n = n + 1 WHERE kind = 'counter'": [("counter", 0)],
            f"MERGE INTO t USING (SELECT 'merged' AS kind, id, 1 AS n FROM range({turn}, {turn + 2})) AS s "
            "ON t.kind = s.kind AND t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET n = t.n + 1 WHEN NOT MATCHED THEN INSERT *": [
                ("merged", turn),
                ("merged", turn + 1),
            ],
            f"COPY INTO t FROM '$LAKE/in/{turn}' FILEFORMAT = CSV": [("copied", 2 * turn), ("copied", 2 * turn + 1)],
        }
        for writer, script in enumerate(scripts):
            id = turn * WRITERS + writer
            own = shared | {f"INSERT INTO t VALUES ('inserted', {id}, 1)": [("inserted", id)]}
            effects |= own
            script += random.Random(id).sample(list(own), len(own))

    with ThreadPoolExecutor(WRITERS) as pool:
        done = [each for some in pool.map(lambda script: acknowledged_of(lake, script), scripts) for each in some]

    totals = Counter(row for statement in done for row in effects[statement])
    assert {kind for kind, _ in totals} == {"counter", "merged", "copied", "inserted"}
    # Plain appends conflict with none of these.
    assert sum(kind == "inserted" for kind, _ in totals) == WRITERS * ROUNDS
    expected = in_order((kind, id, 1 if kind == "copied" else n) for (kind, id), n in totals.items())
    assert lake.rows("SELECT * FROM t") == expected
    assert (
        in_order(tuple(row.values()) for row in lake.delta(location).to_pyarrow_table(engine="datafusion").to_pylist())
        == expected
    )


def test_a_killed_rename_leaves_the_mask_on_its_column(lake: Lake) -> None:
    lake.sql(
        "CREATE FUNCTION hide(v STRING) RETURN '***';"
        "CREATE TABLE t (c0 STRING MASK hide) TBLPROPERTIES (delta.columnMapping.mode = 'name');"
        "INSERT INTO t VALUES ('secret'); ALTER TABLE t ADD COLUMN open STRING"
    )
    renames = ["ALTER TABLE t RENAME COLUMN c0 TO c1"] * (KILLS + 1)
    for _ in attempts(lake, renames, "rename"):
        [(name, value), _] = lake.sql("SELECT * FROM t")[0][0]
        assert value == "***"
        assert lake.rows("SELECT column_name FROM information_schema.column_masks") == [(name,)]
        if name != "c0":
            lake.sql("ALTER TABLE t RENAME COLUMN c1 TO c0")

"""What the four heavy principals of fairness.py send, on top of the tables of server.py."""

from dataclasses import dataclass
from enum import Enum

import server_workload
from server_workload import PRINCIPALS

MEMORY_LIMIT = 1 << 30
VICTIM = PRINCIPALS[0]
PLANNER, JOINER, HOARDER, FLOODER = PRINCIPALS[-4:]
# An alias that is made unique for each statement, to find it in `SHOW STATEMENTS`. That shows no comments.
MARK = "marked"

SETUP = f"""{server_workload.SETUP}
CREATE TABLE scratch AS SELECT id, 'a' AS s FROM range(1000);
GRANT SELECT, MODIFY ON scratch TO {PLANNER}, {JOINER}, {HOARDER};
GRANT CREATE TABLE ON SCHEMA main.default TO {PLANNER};
"""


class Ending(Enum):
    """What the client does to a statement when its seconds have passed. Each value is an outcome in the report."""

    CANCEL = "cancelled"
    DROP = "dropped"
    # It reads nothing meanwhile, and then drops the connection.
    STALL = "stalled"
    # It leaves the statement's transaction idle meanwhile, and then drops the connection.
    HOLD = "held open"


@dataclass(frozen=True)
class Work:
    name: str
    sql: str
    ending: Ending = Ending.CANCEL
    seconds: float = 3


def doubling(steps: int) -> str:
    ctes = "".join(f", c{n + 1} AS (SELECT x FROM c{n} UNION ALL SELECT x FROM c{n})" for n in range(steps))
    return f"WITH c0 AS (SELECT 1 AS x){ctes} SELECT count(*) AS {MARK} FROM c{steps}"


def pairs(count: int) -> str:
    tests = " OR ".join(f"(id = {n} AND amount = {n % 997})" for n in range(count))
    return f"SELECT count(*) AS {MARK} FROM orders WHERE {tests}"


def wide(rows: int, repeats: int) -> str:
    """Rows of 32 bytes for each repeat, which do not come in the order of `s`."""
    return f"(SELECT id, repeat(md5(CAST(id AS STRING)), {repeats}) AS s FROM range({rows}))"


def longest(value: str, rows: str) -> str:
    return f"SELECT max(length(v)) AS {MARK} FROM (SELECT {value} AS v FROM {rows})"


CROSS_JOIN = f"SELECT max(a.id + b.id) AS {MARK} FROM readings a CROSS JOIN readings b"
LOOP_JOIN = f"SELECT count(*) AS {MARK} FROM readings a JOIN readings b ON a.id + b.id = -1"
# These hold about as much as the memory limit. So do the values that are made of one batch.
MANY, BATCH = wide(1_000_000, 32), wide(8192, 512)
EIGHT = ", ".join("s" * 8)

PLANS = [
    Work("CTEs that double 30 times", doubling(30)),
    Work("CTEs that double 12 times", doubling(12)),
    Work("An `OR` of 1,000 pairs", pairs(1000)),
]
JOINS = [
    Work("A cross join", CROSS_JOIN),
    Work("A nested-loop join", LOOP_JOIN),
    Work("A cross join", CROSS_JOIN, Ending.DROP),
    Work("A nested-loop join", LOOP_JOIN, Ending.DROP),
]
SORTS = [
    Work("A sort", longest("lag(s) OVER (ORDER BY s)", MANY), seconds=6),
    Work("A whole-partition window", longest("max(s) OVER ()", MANY)),
    Work("A sliding window", longest("max(s) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 999999 FOLLOWING)", MANY)),
]
VALUES = [
    Work("`repeat`", longest("repeat(s, 8)", BATCH)),
    Work("`concat`", longest(f"concat({EIGHT})", BATCH)),
    Work("`replace`", longest("replace(s, 'a', repeat('b', 112))", BATCH)),
    Work("Array functions", longest(f"array_join(array_distinct(array({EIGHT})), '')", BATCH)),
]
HOLDERS = [
    Work("`collect_list`", f"SELECT size(collect_list(s)) AS {MARK} FROM {MANY}"),
    Work(
        "A `MERGE`",
        f"MERGE INTO scratch t USING {MANY} {MARK} ON t.id = {MARK}.id WHEN MATCHED THEN UPDATE SET *",
        seconds=6,
    ),
]
STALLED = Work("A reader of a join", "SELECT a.id, b.id FROM readings a CROSS JOIN readings b", Ending.STALL, 10)
WRITE = Work("A transaction with a write", "BEGIN; INSERT INTO scratch VALUES (-1, 'a')", Ending.HOLD, 10)
DEFINITION = Work("A transaction with a new view", "BEGIN; CREATE VIEW pending AS SELECT 1 AS x", Ending.HOLD, 10)
FLOOD = Work("A statement of 64 KiB", f"SELECT length('{'x' * (64 << 10)}')", Ending.DROP, 30)

# A lane is one connection, which goes through its list again and again. A principal who has used up their share of the
# audit can run nothing else, so the flood has a principal to itself.
LANES: dict[str, list[list[Work]]] = {
    PLANNER: [PLANS, PLANS[::-1], [DEFINITION], [WRITE]],
    JOINER: [JOINS, JOINS[::-1], JOINS[1:], *[[STALLED]] * 8],
    HOARDER: [SORTS, VALUES, HOLDERS, [STALLED], [WRITE]],
    FLOODER: [[FLOOD]] * 2,
}
CANCELLED = [work for work in PLANS + JOINS + SORTS + VALUES + HOLDERS if work.ending is Ending.CANCEL]

"""Random schema changes and writes, against a model. EVOLVING_SEEDS=5,6,7 tries other seeds."""

import json
import os
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import pytest

from delta_log import Log, physical, walk
from lake import Cells, Lake

MAPPING, FEED = "delta.columnMapping.mode", "delta.enableChangeDataFeed"
VECTORS, TRACKING = "delta.enableDeletionVectors", "delta.enableRowTracking"
STAMPS, WIDENING = "delta.enableInCommitTimestamps", "delta.enableTypeWidening"
CLUSTERED, PARTITIONED = "CLUSTER BY (id)", "PARTITIONED BY (region)"


@dataclass(frozen=True)
class Kind:
    layout: str
    at_first: tuple[str, ...]
    later: tuple[str, ...] = ()
    identity: bool = False
    mapping: str = "name"


# deltalake refuses type widening, so it reads the tables that are without it.
KINDS = {
    "all_clustered": Kind(CLUSTERED, (MAPPING, FEED, VECTORS, TRACKING, STAMPS, WIDENING), identity=True),
    "all_later": Kind(PARTITIONED, (), (MAPPING, FEED, VECTORS, TRACKING, STAMPS, WIDENING)),
    "vectors": Kind(PARTITIONED, (MAPPING, FEED, VECTORS, TRACKING, STAMPS), mapping="id"),
    "rewrites": Kind(CLUSTERED, (MAPPING, TRACKING), (FEED,), identity=True),
    "unmapped": Kind("", (VECTORS, WIDENING, FEED), identity=True),
}
SEEDS = [int(seed) for seed in os.environ.get("EVOLVING_SEEDS", "1").split(",")]

# Few, so that a new column often takes the name of one that was dropped or renamed.
NAMES = ["a", "b", "c", "d", "e", "f", "g", "id", "region", "secret"]
LIMITS = {"TINYINT": 2**7, "SMALLINT": 2**15, "INT": 2**31, "BIGINT": 2**50}
FRACTIONS = {"FLOAT": 10**3, "DOUBLE": 10**12, "DECIMAL(6,2)": 10**3, "DECIMAL(14,4)": 10**9}
WIDER = {
    "TINYINT": ["SMALLINT", "INT", "DOUBLE", "DECIMAL(14,4)"],
    "SMALLINT": ["INT", "BIGINT"],
    "INT": ["BIGINT", "DOUBLE", "DECIMAL(14,4)"],
    "FLOAT": ["DOUBLE"],
    "DECIMAL(6,2)": ["DECIMAL(14,4)"],
    "DATE": ["TIMESTAMP_NTZ"],
    "ARRAY<INT>": ["ARRAY<BIGINT>"],
}
POLICIES = """
CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, SELECT, MODIFY ON CATALOG main TO ann;
CREATE FUNCTION hide(v STRING) RETURN IF(is_member('admins'), v, '***');
CREATE FUNCTION eu(v STRING) RETURN is_member('admins') OR v = 'EU';
ALTER TABLE t ALTER COLUMN secret SET MASK hide; ALTER TABLE t SET ROW FILTER eu ON (region)
"""
AS_ADMIN, AS_ANN = "SET SESSION AUTHORIZATION admin", "SET SESSION AUTHORIZATION ann"


@dataclass(eq=False)
class Column:
    """It is the key of its values in rows and structs, so they follow it through a change of name."""

    name: str
    type: str
    fields: list["Column"] = field(default_factory=list)

    def sql_type(self) -> str:
        inner = ", ".join(f"{column.name}: {column.sql_type()}" for column in self.fields)
        return f"STRUCT<{inner}>" if self.fields else self.type

    def literal(self, value: Any) -> str:
        if value is None:
            return f"CAST(NULL AS {self.sql_type()})"
        if self.fields:
            return f"named_struct({', '.join(f'{c.name!r}, {c.literal(value.get(c))}' for c in self.fields)})"
        if isinstance(value, list):
            return f"CAST(array({', '.join(map(str, value))}) AS {self.type})"
        return f"CAST('{value}' AS {self.type})"


Record = dict[Column, Any]
Route = tuple[Column, ...]


def dotted(route: Route) -> str:
    return ".".join(column.name for column in route)


def named(record: Record, columns: list[Column]) -> dict[str, Any]:
    values = [(column, record.get(column)) for column in columns]
    return {c.name: named(value, c.fields) if isinstance(value, dict) else value for c, value in values}


def value_at(record: Record, route: Route) -> Any:
    first, *rest = route
    return value_at(record.get(first) or {}, tuple(rest)) if rest else record.get(first)


def assign(record: Record, route: Route, value: Any) -> Record:
    first, *rest = route
    return record | {first: assign(record.get(first) or {}, tuple(rest), value) if rest else value}


def plain(value: Any) -> Any:
    """One hashable form for a value from any reader. It keeps the names and the order of fields."""
    match value:
        case Cells() | dict():
            return tuple((name, plain(item)) for name, item in (value.items() if isinstance(value, dict) else value))
        case list():
            return tuple(map(plain, value))
        case Decimal():
            return float(value)
        case date():
            return datetime.fromisoformat(value.isoformat())
        case str() if re.match(r"\d{4}-\d\d-\d\d", value):
            return datetime.fromisoformat(value)
    return value


def bag(rows: Any) -> Counter[Any]:
    return Counter(map(plain, rows))


class Model:
    """Each step changes the model and returns the SQL that does the same, or nothing if it does not apply."""

    def __init__(self, kind: Kind, seed: str) -> None:
        self.kind, self.random = kind, random.Random(seed)
        self.on, self.later = set(kind.at_first), list(kind.later)
        self.key, self.region, self.secret = Column("id", "INT"), Column("region", "STRING"), Column("secret", "STRING")
        self.identity = Column("serial", "BIGINT") if kind.identity else None
        self.fixed = [self.key, self.region, self.secret, *filter(None, [self.identity])]
        struct = Column("b", "STRUCT", [Column("a", "INT"), Column("b", "DATE")])
        self.columns = [Column("a", "TINYINT"), *self.fixed, struct]
        self.rows: dict[int, Record] = {}
        self.last_key = 0
        self.written: set[int] = set()

    def create(self) -> str:
        generated = {self.identity: " GENERATED ALWAYS AS IDENTITY (START WITH 10 INCREMENT BY 5)"}
        columns = ", ".join(f"{c.name} {c.sql_type()}{generated.get(c, '')}" for c in self.columns)
        properties = ", ".join(["'delta.checkpointInterval' = '7'", *map(self._setting, self.kind.at_first)])
        return f"CREATE TABLE t ({columns}) {self.kind.layout} LOCATION '$LAKE/t' TBLPROPERTIES ({properties})"

    def steps(self) -> list[Callable[[], str | None]]:
        changes = [self.add, self.rename, self.rename, self.drop, self.widen, self.move, self.merge_evolving]
        writes = [self.insert, self.update, self.delete, self.merge, self.restricted_update, self.restricted_write]
        steps = [*changes, *writes, self.optimize, self.purge] * 2
        self.random.shuffle(steps)
        for _ in self.later:
            steps.insert(self.random.randrange(2, len(steps) // 2), self.switch_on)
        return [self.insert, self.insert, *steps]

    def seen(self, rows: Iterable[Record]) -> Counter[Any]:
        return bag(named(row, self.columns) for row in rows)

    def lookup(self) -> tuple[str, list[int]]:
        """A condition that statistics can decide, even those written before its column changed, and its rows' keys."""
        routes = [route for route in self._routes() if route[-1] is not self.identity]
        route = self.random.choice([route for route in routes if not route[-1].type.startswith(("ARRAY", "STRUCT"))])
        values = {key: value_at(row, route) for key, row in self.rows.items()}
        sought = self.random.choice([None, *values.values()])
        test = "IS NULL" if sought is None else f"= {route[-1].literal(sought)}"
        return f"{dotted(route)} {test}", [key for key, value in values.items() if plain(value) == plain(sought)]

    def switch_on(self) -> str:
        name = self.later.pop(self.random.randrange(len(self.later)))
        self.on.add(name)
        return f"ALTER TABLE t SET TBLPROPERTIES ({self._setting(name)})"

    def add(self) -> str | None:
        parent = self._parent()
        siblings = self._children(parent)
        if not (column := self._new_column(siblings)):
            return None
        return f"ALTER TABLE t ADD COLUMN {dotted((*parent, column))} {column.sql_type()} {self._put(column, siblings)}"

    def move(self) -> str:
        route = self.random.choice(list(self._routes()))
        siblings = self._children(route[:-1])
        siblings.remove(route[-1])
        return f"ALTER TABLE t ALTER COLUMN {dotted(route)} {self._put(route[-1], siblings)}"

    def rename(self) -> str | None:
        route = self.random.choice([*self._routes(), (self.secret,), (self.region,)])
        if MAPPING not in self.on or not (name := self._new_name(self._children(route[:-1]))):
            return None
        old, route[-1].name = dotted(route), name
        return f"ALTER TABLE t RENAME COLUMN {old} TO {name}"

    def drop(self) -> str | None:
        routes = [route for route in self._free() if len(self._children(route[:-1])) > 1]
        if MAPPING not in self.on or len(routes) < 2:
            return None
        route = self.random.choice(routes)
        self._children(route[:-1]).remove(route[-1])
        return f"ALTER TABLE t DROP COLUMN {dotted(route)}"

    def widen(self) -> str | None:
        routes = [route for route in self._routes() if route[-1].type in WIDER]
        if WIDENING not in self.on or not routes:
            return None
        route = self.random.choice(routes)
        column = route[-1]
        column.type = "BIGINT" if column is self.key else self.random.choice(WIDER[column.type])
        change = ".element TYPE BIGINT" if column.type.startswith("ARRAY") else f" TYPE {column.type}"
        return f"ALTER TABLE t ALTER COLUMN {dotted(route)}{change}"

    def insert(self) -> str:
        rows = [self._row(key) for key in self._new_keys(8)]
        for row in rows:
            self._write(row)
        return f"INSERT INTO t ({', '.join(column.name for column in self._given())}) VALUES {self._values(rows)}"

    def update(self) -> str:
        condition, keys = self._some()
        return f"UPDATE t SET {self._set(keys, [*self._free(), (self.region,), (self.secret,)])} WHERE {condition}"

    def delete(self) -> str:
        condition, keys = self._some()
        for key in keys:
            del self.rows[key]
        return f"DELETE FROM t WHERE {condition}"

    def merge(self) -> str:
        names = [column.name for column in self._given()]
        update = ", ".join(f"{name} = src.{name}" for name in names)
        insert = f"({', '.join(names)}) VALUES ({', '.join(f'src.{name}' for name in names)})"
        return self._merge("MERGE", update, insert)

    def merge_evolving(self) -> str | None:
        siblings = self._children(self._parent())
        if not (column := self._new_column(siblings)):
            return None
        siblings.append(column)
        return self._merge("MERGE WITH SCHEMA EVOLUTION", "*", "*")

    def restricted_update(self) -> str:
        condition, keys = self._some(restricted=True)
        return f"{AS_ANN}; UPDATE t SET {self._set(keys, self._free())} WHERE {condition}"

    def restricted_write(self) -> str:
        """A DELETE, or a MERGE whose source has every key."""
        condition, keys = self._some(restricted=True)
        if self.random.random() < 0.5:
            for key in keys:
                del self.rows[key]
            return f"{AS_ANN}; DELETE FROM t WHERE {condition}"
        return (
            f"{AS_ANN}; MERGE INTO t USING (SELECT id AS k FROM range({self.last_key + 1})) src "
            f"ON t.{self.key.name} = src.k WHEN MATCHED AND ({condition}) "
            f"THEN UPDATE SET {self._set(keys, self._free())}"
        )

    def optimize(self) -> str:
        return "OPTIMIZE t"

    def purge(self) -> str:
        return "REORG TABLE t APPLY (PURGE)"

    def _setting(self, name: str) -> str:
        return f"'{name}' = '{self.kind.mapping if name == MAPPING else 'true'}'"

    def _children(self, parent: Route) -> list[Column]:
        return parent[-1].fields if parent else self.columns

    def _routes(self, parent: Route = ()) -> Iterator[Route]:
        for column in self._children(parent):
            yield (*parent, column)
            yield from self._routes((*parent, column))

    def _free(self) -> list[Route]:
        return [route for route in self._routes() if route[0] not in self.fixed]

    def _given(self) -> list[Column]:
        return [column for column in self.columns if column is not self.identity]

    def _parent(self) -> Route:
        return self.random.choice([(), *(route for route in self._routes() if route[-1].fields)])

    def _new_name(self, siblings: list[Column]) -> str | None:
        names = [name for name in NAMES if all(column.name != name for column in siblings)]
        return self.random.choice(names) if names else None

    def _new_column(self, siblings: list[Column]) -> Column | None:
        name, kind = self._new_name(siblings), self.random.choice([*WIDER, "STRING", "STRUCT"])
        fields = [Column("a", "SMALLINT"), Column("c", "STRING")] if kind == "STRUCT" else []
        return Column(name, kind, fields) if name else None

    def _put(self, column: Column, siblings: list[Column]) -> str:
        index = self.random.randint(0, len(siblings))
        siblings.insert(index, column)
        return f"AFTER {siblings[index - 1].name}" if index else "FIRST"

    def _value(self, column: Column) -> Any:
        number = self.random.randrange
        if column is self.region:
            return self.random.choice(["EU", "EU", "EU", "hidden", "hidden too", None])
        if column is self.secret:
            return f"raw-{number(1000)}"
        if number(6) == 0:
            return None
        if limit := LIMITS.get(column.type):
            return number(-limit, limit)
        if limit := FRACTIONS.get(column.type):
            return number(-limit, limit) / 4
        match column.type:
            case "STRUCT":
                return {inner: self._value(inner) for inner in column.fields}
            case "DATE":
                return date(2020, 1, 1) + timedelta(days=number(999))
            case "TIMESTAMP_NTZ":
                return datetime.fromisoformat("2020-01-01") + timedelta(seconds=number(10**8))
            case "STRING":
                return f"text {number(100)}"
        return [number(LIMITS[column.type.removeprefix("ARRAY<")[:-1]]) for _ in range(2)]

    def _new_keys(self, count: int) -> range:
        self.last_key += count
        return range(self.last_key - count + 1, self.last_key + 1)

    def _row(self, key: int) -> Record:
        return {column: self._value(column) for column in self._given()} | {self.key: key}

    def _values(self, rows: list[Record]) -> str:
        return ", ".join(f"({', '.join(column.literal(row[column]) for column in self._given())})" for row in rows)

    def _write(self, row: Record) -> None:
        key = row[self.key]
        self.rows[key] = self.rows.get(key, {}) | row
        self.written.add(key)

    def _some(self, *, restricted: bool = False) -> tuple[str, list[int]]:
        """A condition, and the keys of its rows."""
        name, low, rest = self.key.name, self.random.randint(0, self.last_key), self.random.randrange(4)
        if self.random.random() < 0.5:
            condition, keys = f"{name} % 4 = {rest}", [key for key in self.rows if key % 4 == rest]
        else:
            condition, keys = f"{name} BETWEEN {low} AND {low + 4}", [key for key in self.rows if low <= key <= low + 4]
        if restricted:
            condition += f" OR {self.secret.name} LIKE 'raw%'"
            keys = [key for key in keys if self.rows[key][self.region] == "EU"]
        return condition, keys

    def _set(self, keys: list[int], routes: list[Route]) -> str:
        route = self.random.choice(routes)
        value = self._value(route[-1])
        for key in keys:
            self._write(assign(self.rows[key], route, value))
        return f"{dotted(route)} = {route[-1].literal(value)}"

    def _merge(self, verb: str, update: str, insert: str) -> str:
        matched = self.random.sample(list(self.rows), min(4, len(self.rows)))
        source = [self._row(key) for key in (*matched, *self._new_keys(3))]
        for row in source:
            if (key := row[self.key]) in matched and key % 3 == 0:
                del self.rows[key]
            else:
                self._write(row)
        key, names = self.key.name, ", ".join(column.name for column in self._given())
        return (
            f"{verb} INTO t USING (VALUES {self._values(source)}) AS src({names}) ON t.{key} = src.{key} "
            f"WHEN MATCHED AND src.{key} % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET {update} "
            f"WHEN NOT MATCHED THEN INSERT {insert}"
        )


class Checks:
    """What must hold after each step."""

    def __init__(self, lake: Lake, model: Model) -> None:
        self.lake, self.model, self.log = lake, model, Log(Path(lake.root, "t"))
        self.log.catch_up()
        self.history: dict[int, Counter[Any]] = {}
        self.serials: set[int] = set()
        self.tracked: dict[int, tuple[int | None, int | None]] = {}

    def run(self, step: str, statement: str, before: dict[int, Record]) -> None:
        queries = self.queries(step, before)
        answers = self.lake.sql("; ".join([statement, AS_ADMIN, *queries]))[-len(queries) :]
        self.log.catch_up()
        self.files()
        for (query, expected), answer in zip(queries.items(), answers, strict=True):
            assert bag(answer) == expected(), query
        if not self.log.supports("typeWidening"):
            theirs = self.lake.delta(str(self.log.folder)).to_pyarrow_table(engine="datafusion")
            assert bag(theirs.to_pylist()) == self.model.seen(self.model.rows.values())
        if self.model.kind.layout == CLUSTERED:
            self.clustering()
        if step == "purge":
            self.purged()
        self.history[self.log.version] = self.model.seen(self.model.rows.values())

    def files(self) -> None:
        model, stored = self.model, list(self.log.rows())
        by_key = {row.values[model.key.name]: row for row in stored}
        assert by_key.keys() == model.rows.keys()
        assert all(map(self.log.is_on, model.on))
        if identity := model.identity:
            mark = next(f for f in self.log.fields if f["name"] == identity.name)["metadata"]
            for key, row in model.rows.items():
                if identity not in row:
                    serial = row[identity] = by_key[key].values[identity.name]
                    assert serial not in self.serials and serial in range(
                        10, mark["delta.identity.highWaterMark"] + 1, 5
                    )
                    self.serials.add(serial)
        assert bag(row.values for row in stored) == model.seen(model.rows.values())
        if TRACKING in model.on:
            for key, row in by_key.items():
                row_id, version = self.tracked.get(key, (row.id, row.version))
                assert (row.id, row.version) == (row_id, self.log.version if key in model.written else version), key
                self.tracked[key] = (row.id, row.version)
            assert len({row_id for row_id, _ in self.tracked.values()}) == len(self.tracked)

    def queries(self, step: str, before: dict[int, Record]) -> dict[str, Callable[[], Counter[Any]]]:
        """Each query and its answer, which must wait until the model has learned the new identity values."""
        model = self.model
        condition, keys = model.lookup()

        def now(keys: Iterable[int]) -> Callable[[], Counter[Any]]:
            return lambda: model.seen(model.rows[key] for key in keys)

        queries = {"SELECT * FROM t": now(model.rows), f"SELECT * FROM t WHERE {condition}": now(keys)}
        old = [row for key, row in before.items() if key in model.written or key not in model.rows]
        if FEED in model.on and (old or model.written):
            feed = (
                "SELECT * EXCEPT (_change_type, _commit_version, _commit_timestamp) "
                f"FROM table_changes('t', {self.log.version + 1}) WHERE _change_type IN"
            )
            queries[f"{feed} ('delete', 'update_preimage')"] = lambda: model.seen(old)
            queries[f"{feed} ('insert', 'update_postimage')"] = now(model.written)
        if step in ("rename", "drop", "widen"):
            version = model.random.choice(list(self.history))
            queries[f"SELECT * FROM t VERSION AS OF {version}"] = lambda: self.history[version]
        queries[f"{AS_ANN}; SELECT * FROM t"] = lambda: model.seen(
            row | {model.secret: "***"} for row in model.rows.values() if row[model.region] == "EU"
        )
        queries[f"SELECT * FROM t WHERE {model.secret.name} LIKE 'raw%' OR {model.region.name} <> 'EU'"] = Counter
        return queries

    def clustering(self) -> None:
        key = next(physical(f) for f in self.log.fields if f["name"] == self.model.key.name)
        assert self.log.domains["delta.clustering"]["clusteringColumns"] == [[key]] and not self.log.partitions
        assert all(key in json.loads(add["stats"])["minValues"] for add in self.log.files.values())

    def purged(self) -> None:
        """No live file holds a deleted row or a dropped column."""
        known = {path for path, _ in walk(self.log.fields)} | {(name,) for name in self.log.properties.values()}
        for add in self.log.files.values():
            assert not add.get("deletionVector")
            leaves = {tuple(c.path.split(".list.")[0].split(".")) for c in pq.ParquetFile(self.log.path(add)).schema}
            assert leaves <= known


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_table_follows_its_model(lake: Lake, kind: str, seed: int) -> None:
    """A failure's captured output is the script that led to it."""
    model = Model(KINDS[kind], f"{kind} {seed}")
    print(script := f"{model.create()}; {POLICIES};")
    lake.sql(script)
    checks = Checks(lake, model)
    for step in model.steps():
        before, model.written = dict(model.rows), set()
        if statement := step():
            print(f"{AS_ADMIN}; {statement};")
            checks.run(step.__name__, statement, before)
    for past in ("t VERSION AS OF 1", "table_changes('t', 1)"):
        assert "POLICY_RESTRICTS_OPERATION" in lake.error(f"{AS_ANN}; SELECT * FROM {past}")

"""Each engine, with a reader: a function from a principal and a table to the rows that it shows.

A reader raises `lakewarden.Denied` for a denial, and `QueryFailed` when the engine fails on the rows.
"""

import json
import os
import pwd
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import lakewarden.duckdb
import lakewarden.polars
import lakewarden.spark
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from lakewarden import Attachment, Denied, Policy
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
from py4j.protocol import Py4JJavaError
from pyspark.errors import ArithmeticException, PythonException, SparkRuntimeException
from pyspark.sql import SparkSession

from home import Home
from rows import Rows, from_arrow, from_json, from_python

Reader = Callable[[str, str], Rows]

# Compiling a module takes seconds, so the engines share one.
load_policy = cache(Policy)

# No answer may depend on the session's time zone.
_ZONE = "America/New_York"


@dataclass(frozen=True)
class Engine:
    read: Reader
    # Where the Python adapter has `attach`: its result for a principal, and the rows of a query's result.
    attach: Callable[[str], Attachment[Any]] | None = None
    collect: Callable[[Any], Rows] = from_python


class QueryFailed(Exception):
    pass


@contextmanager
def _failing_with(*errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise QueryFailed(str(error)) from error


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def datafusion(home: Home) -> Iterator[Engine]:
    policy = load_policy(home.module)
    command = [os.environ["LAKEWARDEN_DATAFUSION"], str(home.module)]
    command += [f"{table}={file}" for table, file in home.files.items()]

    def column(name: str, type: str) -> str:
        # Arrow writes NaN and the infinities to JSON as null.
        return f"CAST({_quote(name)} AS VARCHAR) AS {_quote(name)}" if type in ("float", "double") else _quote(name)

    def read(principal: str, table: str) -> Rows:
        assert program.stdin and program.stdout
        columns = ", ".join(column(name, type) for name, type in home.types[table].items())
        print(f"{principal}\tSELECT {columns} FROM {table}", file=program.stdin, flush=True)
        answer = json.loads(program.stdout.readline(), parse_float=Decimal)
        if isinstance(answer, dict):
            features = ["lookups", "views", "functions"]
            decision = policy.decide(principal, "select", table, dialect="datafusion", features=features)
            # A view that is allowed with no query is one whose rows the caller must have.
            is_runnable = decision.allow and (table in home.files or decision.query)
            raise QueryFailed(answer["error"]) if is_runnable else Denied(answer["error"])
        return from_json(answer, home.types[table])

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as program:
        yield Engine(read)


@contextmanager
def duck(home: Home) -> Iterator[Engine]:
    policy = load_policy(home.module)

    def read(principal: str, table: str) -> Rows:
        return collect(lakewarden.duckdb.read(connection, policy, principal=principal, table=table, sources=sources))

    def attach(principal: str) -> Attachment[Any]:
        return lakewarden.duckdb.attach(connection, policy, principal=principal, sources=sources)

    def collect(result: Any) -> Rows:
        with _failing_with(duckdb.DataError, duckdb.InvalidInputException):
            return from_arrow(result.to_arrow_table())

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(f"SET TimeZone = '{_ZONE}'")
        sources = {table: connection.read_parquet(str(file)) for table, file in home.files.items()}
        yield Engine(read, attach, collect)


def read_with_fetched_lookups(home: Home, principal: str, table: str) -> Rows:
    """In Polars, with only those rows of each mapping table that an adapter would fetch from a server."""
    policy = load_policy(home.module)
    decision = policy.decide(principal, "select", table, dialect="polars", features=["lookups"])
    lookups = {name: pl.read_parquet(home.export(decision.sources[name].fetch)) for name in decision.lookups}
    source = pl.read_parquet(home.files[table])
    governed = lakewarden.polars.govern(source, policy, principal=principal, table=table, lookups=lookups)
    return from_python(governed.to_dicts())


@contextmanager
def polars(home: Home) -> Iterator[Engine]:
    policy = load_policy(home.module)
    sources = {table: pl.scan_parquet(file) for table, file in home.files.items()}

    def read(principal: str, table: str) -> Rows:
        governed = lakewarden.polars.read(policy, principal=principal, table=table, sources=sources)
        with _failing_with(pl.exceptions.InvalidOperationError):
            return from_python(governed.collect().to_dicts())

    yield Engine(read)


@contextmanager
def spark(home: Home) -> Iterator[Engine]:
    policy = load_policy(home.module)
    # Spark's workers run the Wasm functions.
    os.environ["PYSPARK_PYTHON"] = sys.executable
    session = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.executorEnv.PYTHONPATH", str(Path(lakewarden.__file__).parents[1]))
        .config("spark.log.level", "OFF")
        .config("spark.sql.session.timeZone", _ZONE)
        .config("spark.sql.shuffle.partitions", "1")
        .config("spark.sql.warehouse.dir", str(home.module.parent / "warehouse"))
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    source = cache(lambda table: session.read.parquet(str(home.files[table])) if table in home.files else None)

    def read(principal: str, table: str) -> Rows:
        return collect(lakewarden.spark.read(session, policy, principal=principal, table=table, sources=source))

    def attach(principal: str) -> Attachment[Any]:
        return lakewarden.spark.attach(session, policy, principal=principal, sources=source)

    def collect(result: Any) -> Rows:
        try:
            with _failing_with(ArithmeticException, PythonException, SparkRuntimeException):
                return from_arrow(result.toArrow())
        except Py4JJavaError as error:
            # PySpark has no class for it when the subquery runs before the query.
            if "SCALAR_SUBQUERY_TOO_MANY_ROWS" in str(error):
                raise QueryFailed(str(error)) from error
            raise

    with session:
        yield Engine(read, attach, collect)


@contextmanager
def postgres(home: Home) -> Iterator[Engine]:
    policy = load_policy(home.module)

    def read(principal: str, table: str) -> Rows:
        decision = policy.decide(principal, "select", table, dialect="postgres", features=["lookups", "views"])
        if not decision.allow:
            raise Denied(" ".join(decision.reasons))
        # Each table has its full name as one identifier, which is how the reply's SQL names a source.
        rows = f"({decision.query}) AS governed" if decision.query else _quote(table)
        columns = (f"{decision.masks.get(name, _quote(name))} AS {_quote(name)}" for name in decision.columns)
        query = f"SELECT {', '.join(columns)} FROM {rows} WHERE {decision.row_filter or 'TRUE'}"
        with connection.transaction(force_rollback=True):
            with _failing_with(psycopg.DataError, psycopg.errors.CardinalityViolation):
                connection.execute(f"CREATE TEMPORARY TABLE shown AS {query}".encode())
            # In the session's zone, the first instants of the year 1 are too early for Python.
            connection.execute("SET LOCAL TimeZone = 'UTC'")
            return from_python(connection.execute("TABLE shown"))

    with _postgres_server() as address, psycopg.connect(address, autocommit=True, row_factory=dict_row) as connection:
        for table, file in home.files.items():
            rows = pq.read_table(file)
            columns = ", ".join(f"{_quote(field.name)} {_postgres_type(field.type)}" for field in rows.schema)
            connection.execute(f"CREATE TABLE {_quote(table)} ({columns})".encode())
            with connection.cursor().copy(f"COPY {_quote(table)} FROM STDIN".encode()) as copy:
                for row in rows.to_pylist():
                    copy.write_row([Jsonb(value) if isinstance(value, dict) else value for value in row.values()])
        connection.execute(f"SET TimeZone = '{_ZONE}'".encode())
        yield Engine(read)


def _postgres_type(type: pa.DataType) -> str:
    if pa.types.is_decimal(type):
        return f"numeric({type.precision}, {type.scale})"
    if pa.types.is_list(type):
        return f"{_postgres_type(type.value_type)}[]"
    if pa.types.is_struct(type):
        return "jsonb"
    return {
        pa.bool_(): "boolean",
        pa.int8(): "smallint",
        pa.int16(): "smallint",
        pa.int32(): "integer",
        pa.int64(): "bigint",
        pa.float32(): "real",
        pa.float64(): "double precision",
        pa.string(): "text",
        pa.string_view(): "text",
        pa.binary(): "bytea",
        pa.binary_view(): "bytea",
        pa.date32(): "date",
        pa.timestamp("us", "UTC"): "timestamptz",
    }[type]


def _postgres_programs() -> Path:
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    raise FileNotFoundError("initdb is not on PATH or in /usr/lib/postgresql. Install PostgreSQL 15 or later")


@contextmanager
def _postgres_server() -> Iterator[str]:
    """Runs a new server on loopback, and gives its connection string."""
    programs, password = _postgres_programs(), token_hex()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        account: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)

        def run(program: str, *arguments: str) -> None:
            subprocess.run([programs / program, "--pgdata=data", *arguments], cwd=folder, check=True, **account)

        Path(folder, "password").write_text(password)
        if account:
            os.chown(Path(folder, "password"), account["user"], account["group"])
        # A collation that does not order by code point, as on most servers.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        run("initdb", "--username=test", "--auth=scram-sha-256", "--pwfile=password", "--no-sync", *locale)
        run("pg_ctl", "start", "--wait", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"host=127.0.0.1 port={port} user=test password={password} dbname=postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


ENGINES = {"datafusion": datafusion, "duckdb": duck, "polars": polars, "postgres": postgres, "spark": spark}

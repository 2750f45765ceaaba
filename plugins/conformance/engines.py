"""Each engine, as a function from a principal and a table to the rows that it shows.

A reader raises `lakewarden.Denied` for a denial, and `QueryFailed` when the engine fails on the rows.
"""

import json
import os
import pwd
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from lakewarden import Denied, Policy
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
from pyspark.errors import ArithmeticException
from pyspark.sql import SparkSession

from home import Home
from rows import Rows, from_json, from_python

Reader = Callable[[str, str], Rows]

# Compiling a module takes seconds, so the engines share one.
_policy = cache(Policy)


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
def datafusion(home: Home) -> Iterator[Reader]:
    policy = _policy(home.module)
    command = [os.environ["LAKEWARDEN_DATAFUSION"], str(home.module)]
    command += [f"{table}={file}" for table, file in home.files.items()]

    def column(field: pa.Field) -> str:
        # Arrow writes NaN and the infinities to JSON as null.
        name = _quote(field.name)
        return f"CAST({name} AS VARCHAR) AS {name}" if pa.types.is_floating(field.type) else name

    def read(principal: str, table: str) -> Rows:
        assert program.stdin and program.stdout
        schema = home.schema(table)
        print(f"{principal}\tSELECT {', '.join(map(column, schema))} FROM {table}", file=program.stdin, flush=True)
        answer = json.loads(program.stdout.readline(), parse_float=Decimal)
        if isinstance(answer, dict):
            is_allowed = policy.decide(principal, "select", table, dialect="datafusion").allow
            raise QueryFailed(answer["error"]) if is_allowed else Denied(answer["error"])
        return from_json(answer, schema)

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as program:
        yield read


@contextmanager
def duck(home: Home) -> Iterator[Reader]:
    policy = _policy(home.module)

    def read(principal: str, table: str) -> Rows:
        source = connection.read_parquet(str(home.files[table]))
        governed = lakewarden.duckdb.govern(source, policy, principal=principal, table=table)
        with _failing_with(duckdb.DataError):
            return from_python(dict(zip(governed.columns, row, strict=True)) for row in governed.fetchall())

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield read


@contextmanager
def polars(home: Home) -> Iterator[Reader]:
    policy = _policy(home.module)

    def read(principal: str, table: str) -> Rows:
        source = pl.scan_parquet(home.files[table])
        governed = lakewarden.polars.govern(source, policy, principal=principal, table=table)
        with _failing_with(pl.exceptions.InvalidOperationError):
            return from_python(governed.collect().to_dicts())

    yield read


@contextmanager
def spark(home: Home) -> Iterator[Reader]:
    policy = _policy(home.module)
    session = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.log.level", "OFF")
        .config("spark.sql.warehouse.dir", str(home.module.parent / "warehouse"))
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    source = cache(lambda table: session.read.parquet(str(home.files[table])))

    def read(principal: str, table: str) -> Rows:
        governed = lakewarden.spark.govern(source(table), policy, principal=principal, table=table)
        with _failing_with(ArithmeticException):
            return from_python(row.asDict() for row in governed.collect())

    with session:
        yield read


@contextmanager
def postgres(home: Home) -> Iterator[Reader]:
    policy = _policy(home.module)

    def read(principal: str, table: str) -> Rows:
        decision = policy.decide(principal, "select", table, dialect="postgres")
        if not decision.allow:
            raise Denied(" ".join(decision.reasons))
        columns = (f"{decision.masks.get(name, _quote(name))} AS {_quote(name)}" for name in home.schema(table).names)
        query = f"SELECT {', '.join(columns)} FROM {_quote(table)} WHERE {decision.row_filter or 'TRUE'}"
        with _failing_with(psycopg.DataError):
            return from_python(connection.execute(query.encode()))

    with _postgres_server() as address, psycopg.connect(address, autocommit=True, row_factory=dict_row) as connection:
        for table, file in home.files.items():
            rows = pq.read_table(file)
            columns = ", ".join(f"{_quote(field.name)} {_postgres_type(field.type)}" for field in rows.schema)
            connection.execute(f"CREATE TABLE {_quote(table)} ({columns})".encode())
            with connection.cursor().copy(f"COPY {_quote(table)} FROM STDIN".encode()) as copy:
                for row in rows.to_pylist():
                    copy.write_row([Jsonb(value) if isinstance(value, dict) else value for value in row.values()])
        yield read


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

"""Measures a second read through the Iceberg catalog against a direct read of the same files, and prints a table.

It exits with 1 on any wrong answer. It needs the packages in tests/server/requirements.txt, and a release build for
figures that mean something. The direct read is pyiceberg's too. It gets the copy's Parquet files from a plain file
server in another process, which checks nothing, and it asks no catalog and reads no manifest.
"""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
from audit_server import medians, serving
from decisions import program
from figures import machine
from programs import Programs, output
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO
from server_clients import make_tokens
from table import HEADER, row
from units import mebibytes

MAX_ICEBERG_TO_DIRECT = 1.2
TABLE = "default.orders"
WORLD = """
CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann;
CREATE TABLE orders AS SELECT id, IF(id % 2 = 0, 'EU', 'US') AS region, concat(id, '@example.org') AS email,
  md5(CAST(id AS STRING)) AS reference, CAST(id % 99991 / 100 AS DECIMAL(9, 2)) AS amount,
  date_add(DATE '2020-01-01', CAST(id % 2000 AS INT)) AS day FROM range({rows});
CREATE TABLE regions AS SELECT 'ann' AS who, 'EU' AS area;
CREATE FUNCTION mapped(r STRING) RETURN r IN (SELECT area FROM regions WHERE who = current_user());
CREATE FUNCTION hide(email STRING) RETURN '***';
ALTER TABLE orders SET ROW FILTER mapped ON (region); ALTER TABLE orders ALTER COLUMN email SET MASK hide
"""


class Files(BaseHTTPRequestHandler):
    """Answers `/bucket/key` with a file of the working folder."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        file = Path(*self.path.split("/")[-2:])
        size, wanted = file.stat().st_size, self.headers["Range"]
        first, last = map(int, wanted.removeprefix("bytes=").split("-")) if wanted else (0, size - 1)
        self.send_response_only(206 if wanted else 200)
        self.send_header("Content-Length", str(last + 1 - first))
        if wanted:
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        self.end_headers()
        if self.command == "GET":
            with file.open("rb") as opened:
                self.connection.sendfile(opened, first, last + 1 - first)

    do_HEAD = do_GET


def serve_files(server: ThreadingHTTPServer, folder: Path) -> None:
    os.chdir(folder)
    server.serve_forever()


@contextmanager
def plain_server(folder: Path) -> Iterator[str]:
    """Gives its URL. It has a process of its own, so that it does not wait for the reader's interpreter."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        process = multiprocessing.get_context("fork").Process(target=serve_files, args=(server, folder))
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.kill()
            process.join()


def through_iceberg(catalog: RestCatalog) -> pa.Table:
    return catalog.load_table(TABLE).scan().to_arrow()


def check(read: pa.Table, rows: int) -> None:
    if sorted(read["id"].to_pylist()) != list(range(0, rows, 2)) or read["email"].unique().to_pylist() != ["***"]:
        sys.exit("A read did not give the filtered and masked rows.")


def measure(url: str, token: str, plain_url: str, rows: int, seconds: float) -> Iterator[str]:
    uri = f"{url}/api/2.1/unity-catalog/iceberg-rest"
    catalogs = {
        planner: RestCatalog("lakewarden", uri=uri, token=token, **{"scan-planning-mode": planner})
        for planner in ("server", "client")
    }
    table = catalogs["server"].load_table(TABLE)
    tasks, settings = (list(table.scan().plan_files()), table.config | {"s3.endpoint": plain_url})

    def directly() -> pa.Table:
        # Each loaded table makes a new S3 client as well.
        return ArrowScan(table.metadata, PyArrowFileIO(settings), table.schema(), AlwaysTrue()).to_table(tasks)

    reads: list[Callable[[], pa.Table]] = [
        directly,
        *(partial(through_iceberg, catalog) for catalog in catalogs.values()),
    ]
    for read in reads:
        check(read(), rows)
    direct, *times = medians(reads, seconds)
    size = mebibytes(sum(task.file.file_size_in_bytes for task in tasks))
    for planner, time in zip(catalogs, times, strict=True):
        name = f"A second read of {rows // 2:,} rows in {size}, planned by the {planner} / a direct read"
        yield row(name, (time, direct), MAX_ICEBERG_TO_DIRECT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the lakewarden program")
    parser.add_argument("--seconds", type=float, default=20, help="of the timed reads")
    parser.add_argument("--rows", type=int, default=10_000_000, help="in the table, of which a filter leaves half")
    options = parser.parse_args()
    if not 0 < options.seconds < math.inf:
        parser.error("--seconds must be more than 0")
    if options.rows < 2 or options.rows % 2:
        parser.error("--rows must be a positive even number")
    programs = Programs(program(options.binary), engine_bench="")
    # Otherwise the S3 client may look for a cloud identity.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve() / "home"
        output(programs.sql(home, "admin"), WORLD.format(rows=options.rows))
        tokens = make_tokens(programs, home, ["ann"])
        (home / "copies").mkdir(exist_ok=True)
        with plain_server(home / "copies") as plain_url, serving(programs.lakewarden, home, tokens) as server:
            url = f"http://127.0.0.1:{server.ports['http']}"
            print(HEADER, flush=True)
            for line in measure(url, tokens["ann"], plain_url, options.rows, options.seconds):
                print(line, flush=True)
    print(f"\nMeasured on {machine()}, which the Python client shares with the servers.")


if __name__ == "__main__":
    main()

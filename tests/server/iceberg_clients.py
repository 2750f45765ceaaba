"""Stock Iceberg clients, which get a URL and a token and nothing else."""

import datetime
import http.client
import os
from collections import Counter, namedtuple
from contextlib import closing
from urllib.parse import urlsplit

import polars as pl
import pyarrow as pa
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.catalog.rest import RestCatalog

ROOT = "/api/2.1/unity-catalog/iceberg-rest"
PLANNERS = ["server", "client"]
# Otherwise Polars warns that an optional package is missing.
os.environ["POLARS_ICEBERG_PLANNER"] = "pyiceberg"

Reply = namedtuple("Reply", "status body")
READERS = {
    "pyiceberg": lambda table: table.scan().to_arrow(),
    "Polars": lambda table: pl.scan_iceberg(table, reader_override="native").collect().to_arrow(),
    "Polars through pyiceberg": lambda table: pl.scan_iceberg(table, reader_override="pyiceberg").collect().to_arrow(),
}


def connect(url, token, planner="server", **options):
    """The server's own default is left to say "server"."""
    mode = {} if planner == "server" else {"scan-planning-mode": planner}
    return RestCatalog("lakewarden", uri=url + ROOT, token=token, **mode, **options)


def catalog(server, principal, planner="server", **options):
    return connect(server.url, server.token(principal), planner, **options)


def load(server, principal, table, planner="server"):
    return catalog(server, principal, planner).load_table(("default", table))


def spelled(value):
    """A text that is equal for equal values, also for NaN, and for a map in each client's form."""
    match value:
        case dict() if list(value) == ["key", "value"]:
            return spelled(tuple(value.values()))
        case dict():
            return "{" + ", ".join(f"{name}: {spelled(each)}" for name, each in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(spelled, value)) + "]"
        case datetime.datetime():
            return value.isoformat()
    return repr(value)


def bag(rows):
    """Tuples, or an Arrow table's rows, in no order."""
    if isinstance(rows, pa.Table):
        rows = [tuple(row.values()) for row in rows.to_pylist()]
    return Counter(map(spelled, rows))


def ids(table, **options):
    return sorted(table.scan(**options).to_arrow()["id"].to_pylist())


def path_of(url):
    """Where the server has the file `s3://bucket/key`."""
    return "/" + url.removeprefix("s3://")


def data_path(table):
    return path_of(next(iter(table.scan().plan_files())).file.file_path)


def signed(url, keys, method="GET"):
    """The headers with which an S3 client would ask. `keys` is the `config` of a loaded table."""
    credentials = Credentials(keys["s3.access-key-id"], keys["s3.secret-access-key"], keys["s3.session-token"])
    request = AWSRequest(method, url, headers={"Host": urlsplit(url).netloc})
    S3SigV4Auth(credentials, "s3", keys["s3.region"]).add_auth(request)
    return dict(request.headers)


def send(server, path, headers, method="GET"):
    """It sends the path as it is written, where `requests` would tidy its dots and escapes."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.ports["http"], timeout=120)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.read())


def fetch(server, keys, path, method="GET", headers=None):
    return send(server, path, signed(server.url + path, keys, method) | (headers or {}), method)


def copies(server):
    return sorted((server.home / "copies").glob("*"))

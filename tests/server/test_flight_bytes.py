"""Records every byte that the server sends, and looks in them for what a filter, mask or view hides.

A client shows only the rows of a batch. Its buffers can hold more: under NULLs, beside slices, and in shared strings.
"""

import copy
import socket
import threading
from collections import defaultdict
from contextlib import closing, suppress

import pytest

from served import Served
from sql_clients import CLIENTS, Refused

VISIBLE = b"VISIBLE"
# As a BIGINT, it is sent over Flight as the letters below.
SECRET_NUMBER = int.from_bytes(b"SECRET!!", "little")
SECRETS = [b"SECRET", b"SECRET".hex().encode(), str(SECRET_NUMBER).encode()]
FILLER = "-long-enough-to-lie-outside-its-view-"


def secret_unless(shown):
    return f"concat(IF({shown}, 'VISIBLE', 'SECRET'), '{FILLER}', id)"


# Odd rows are hidden. Of the others, every second one is masked.
UNMASKED = secret_unless("id % 4 = 0")
WORLD = f"""
    CREATE USER ann; CREATE USER hr; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO `account users`;
    CREATE TABLE raw AS SELECT id, {secret_unless("id % 2 = 0")} AS open, IF(id % 2 = 0, 'VISIBLE', 'SECRET') AS short,
      concat('VISIBLE{FILLER}', 'SECRET') AS cut, {UNMASKED} AS text, CAST({UNMASKED} AS BINARY) AS bytes,
      IF(id % 4 = 0, id, {SECRET_NUMBER}) AS number, array({UNMASKED}, {UNMASKED}) AS list,
      named_struct('text', {UNMASKED}, 'number', IF(id % 4 = 0, id, {SECRET_NUMBER}),
        'list', array({UNMASKED})) AS record,
      array(named_struct('text', {UNMASKED})) AS records, map('key', {UNMASKED}) AS pairs
    FROM range(400);
    CREATE TABLE governed AS SELECT * FROM raw; CREATE TABLE parted PARTITIONED BY (short) AS SELECT * FROM raw;
    CREATE FUNCTION is_shown(id BIGINT) RETURN current_user() = 'hr' OR id % 2 = 0;
    CREATE FUNCTION is_plain(id BIGINT) RETURN current_user() = 'hr' OR id % 4 = 0;
    CREATE FUNCTION start(v STRING) RETURN IF(current_user() = 'hr', v, substr(v, 1, 30));
    CREATE VIEW viewed AS SELECT id, open, short, start(cut) AS cut, nullif(text, IF(is_plain(id), '', text)) AS text,
      IF(is_plain(id), bytes, NULL) AS bytes, nullif(number, IF(is_plain(id), -1, number)) AS number,
      IF(is_plain(id), list, slice(list, 1, 0)) AS list, CASE WHEN is_plain(id) THEN record END AS record,
      CASE WHEN is_plain(id) THEN records END AS records, CASE WHEN is_plain(id) THEN pairs END AS pairs
    FROM raw WHERE is_shown(id);
    GRANT SELECT ON viewed TO `account users`"""
NULLED = {
    "text": "STRING",
    "bytes": "BINARY",
    "number": "BIGINT",
    "list": "ARRAY<STRING>",
    "record": "STRUCT<text: STRING, number: BIGINT, list: ARRAY<STRING>>",
    "records": "ARRAY<STRUCT<text: STRING>>",
    "pairs": "MAP<STRING, STRING>",
}
QUERIES = [
    "SELECT * FROM {}",
    "SELECT * FROM {} LIMIT 3",
    "SELECT * FROM {} LIMIT 5 OFFSET 7",
    "SELECT * FROM {} ORDER BY id DESC LIMIT 4",
    "SELECT * FROM {} WHERE id BETWEEN 1 AND 4",
    "SELECT open, record.text, record.number, record.list, get(records, 0).text, pairs['key'], slice(list, 1, 1) FROM {}",
    "SELECT open, substr(cut, 1, 20), named_struct('a', text, 'b', number), array(number), array(cut) FROM {}",
    "SELECT short, min(cut), max(text), array_agg(record), array_agg(number) FROM {} GROUP BY short",
    "SELECT b.* FROM range(6) a LEFT JOIN {} b ON a.id = b.id",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    script = [WORLD]
    for column, data_type in NULLED.items():
        script += [f"CREATE FUNCTION no_{column}(v {data_type}, id BIGINT) RETURN CASE WHEN is_plain(id) THEN v END"]
    for table in ["governed", "parted"]:
        script += [f"ALTER TABLE {table} ALTER COLUMN {name} SET MASK no_{name} USING COLUMNS (id)" for name in NULLED]
        script += [f"ALTER TABLE {table} ALTER COLUMN cut SET MASK start"]
        script += [
            f"ALTER TABLE {table} SET ROW FILTER is_shown ON (id)",
            f"GRANT SELECT ON {table} TO `account users`",
        ]
    with Served(tmp_path_factory.mktemp("bytes")) as served:
        served.admin(";".join(script))
        yield served


class Relay:
    """Stands between one client and the server. It keeps the server's bytes before it passes them on."""

    def __init__(self, server, protocol):
        self.listener, self.port = socket.create_server(("127.0.0.1", 0)), server.ports[protocol]
        self.server, self.sockets, self.streams = copy.copy(server), [self.listener], []
        self.server.ports = {protocol: self.listener.getsockname()[1]}
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                self.sockets += [near, far]
                self.streams.append(bytearray())
                for ends in [(near, far, bytearray()), (far, near, self.streams[-1])]:
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    @staticmethod
    def pump(source, sink, kept):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                kept += chunk
                sink.sendall(chunk)

    def close(self):
        for end in self.sockets:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)


def without_frames(stream):
    """HTTP/2 may cut a secret in two."""
    payloads, position = defaultdict(bytes), 0
    while head := bytes(stream[position : position + 9]):
        start, position = position + 9, position + 9 + int.from_bytes(head[:3])
        payloads[head[5:]] += stream[start:position]
    return b"".join(payloads.values())


def sent(server, protocol, principal, sql):
    with closing(Relay(server, protocol)) as relay, closing(CLIENTS[protocol](relay.server, principal)) as client:
        client.run(sql)
    return b"".join(without_frames(stream) if protocol == "flight" else stream for stream in relay.streams)


def leaks(data):
    return [data[max(0, at - 20) : at + 60] for secret in SECRETS if (at := data.find(secret)) >= 0]


@pytest.mark.parametrize("protocol", CLIENTS)
@pytest.mark.parametrize("source", ["governed", "parted", "viewed"])
def test_no_hidden_or_masked_byte_is_sent(server, protocol, source):
    for query in QUERIES:
        data = sent(server, protocol, "ann", query.format(source))
        assert VISIBLE in data, query
        assert not leaks(data), query


@pytest.mark.parametrize("protocol", CLIENTS)
def test_the_search_finds_each_secret_that_is_sent(server, protocol):
    columns = ["open", "short", "cut", *NULLED]
    assert [name for name in columns if not leaks(sent(server, protocol, "hr", f"SELECT {name} FROM governed"))] == []


@pytest.mark.parametrize("protocol", CLIENTS)
@pytest.mark.parametrize("source", ["governed", "parted", "viewed"])
def test_plans_and_errors_hold_no_secret(server, protocol, source):
    """gRPC compresses its errors, so these are read from the client."""
    assert not leaks(sent(server, protocol, "ann", f"EXPLAIN SELECT * FROM {source} WHERE short > 'A'"))
    with closing(CLIENTS[protocol](server, "ann")) as client:
        for column in ["open", "cut", "text", "record.text"]:
            with pytest.raises(Refused) as refusal:
                client.run(f"SELECT CAST({column} AS INT) FROM {source} WHERE id > 0")
            assert not leaks(str(refusal.value).encode())

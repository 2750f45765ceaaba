import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import duckdb
import polars as pl
import pytest

import lakewarden.duckdb
import lakewarden.polars
import stubs
from lakewarden import Policy, _server
from servers import ROUTE, Lakewarden


def outcome(policy: Policy) -> str:
    decision = policy.decide("ann", "select", "main.default.staff")
    return "allowed" if decision else "; ".join(decision.reasons)


def test_follows_a_real_server_and_fails_closed(server: Lakewarden, monkeypatch: pytest.MonkeyPatch) -> None:
    now, statuses, getresponse = 0, [], http.client.HTTPConnection.getresponse

    def record(connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        response = getresponse(connection)
        if connection._method == "GET":  # type: ignore[attr-defined]
            statuses.append(response.status)
        return response

    monkeypatch.setattr(http.client.HTTPConnection, "getresponse", record)
    monkeypatch.setattr(_server, "monotonic", lambda: now)
    url = server.url()
    server.sql("""CREATE USER ann; CREATE USER app; CREATE TABLE staff (name STRING);
        GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; GRANT READ POLICIES ON METASTORE TO app""")
    tokens = [json.loads(server.sql(f"CREATE TOKEN FOR {name}"))[0] for name in ("admin", "app")]
    kept, revoked = (Policy.from_server(url, token=row["token"], interval=10, timeout=300) for row in tokens)

    assert "SELECT" in outcome(kept)
    server.sql("GRANT SELECT ON staff TO ann")
    assert "SELECT" in outcome(kept)
    now = 10
    assert outcome(kept) == outcome(revoked) == "allowed"
    now = 20
    assert outcome(kept) == "allowed"
    server.sql("REVOKE READ POLICIES ON METASTORE FROM app")
    assert "refused the token with status 403" in outcome(revoked)
    assert "refused the token with status 401" in outcome(Policy.from_server(url, token="lwt_unknown"))
    assert statuses == [200, 200, 200, 304, 403, 401]

    server.stop()
    now = 80
    assert outcome(kept) == "allowed"
    assert "unreachable" in outcome(revoked)
    now = 81
    assert "last confirmed over 60 seconds ago, and the policy server is unreachable" in outcome(kept)
    assert tokens[0]["token"] not in outcome(kept) + repr(kept) + repr(vars(kept))


def test_a_real_server_signs_gives_rows_and_records_decisions(server: Lakewarden) -> None:
    url = server.url()
    server.sql("""CREATE USER ann; CREATE USER app;
        CREATE TABLE readers AS SELECT * FROM VALUES ('ann', 'EU'), ('ann', NULL), ('bob', 'US') AS t(reader, area);
        CREATE TABLE staff AS SELECT * FROM VALUES ('Ada', 'EU'), ('Chen', 'US') AS t(name, region);
        CREATE TABLE teams AS SELECT 'R&D' AS team;
        CREATE FUNCTION is_listed(region STRING)
          RETURN EXISTS (SELECT 1 FROM readers WHERE reader = current_user() AND area = region);
        ALTER TABLE staff SET ROW FILTER is_listed ON (region);
        GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;
        GRANT READ POLICIES ON METASTORE TO app""")
    token = json.loads(server.sql("CREATE TOKEN FOR app"))[0]["token"]
    policy = Policy.from_server(url, token=token, key=server.run("policy", "key"), interval=60, timeout=300)

    staff = pl.DataFrame({"name": ["Ada", "Chen"], "region": ["EU", "US"]})
    governed = lakewarden.polars.govern(staff, policy, principal="ann", table="main.default.staff")
    assert governed.rows() == [("Ada", "EU")]

    attached = lakewarden.duckdb.attach(duckdb.connect(), policy, principal="ann")
    assert attached.sql("SELECT * FROM main.default.teams").fetchall() == [("R&D",)]
    # The filter restricts the token's own principal too, so the server keeps the raw rows.
    assert list(attached.left_out) == ["main.default.staff"]
    assert "status 403" in attached.left_out["main.default.staff"]

    assert not policy.decide("ann", "modify", "main.default.staff")
    query = "SELECT action_name, count(*) AS n FROM system.access.audit WHERE action_name LIKE 'adapter%' GROUP BY 1"
    counts = {row["action_name"]: row["n"] for row in json.loads(server.sql(query))}
    # One for `govern`, and for `attach` one for the list and one for each table.
    assert counts == {"adapterAllow": 5, "adapterDeny": 1}


def test_the_token_follows_no_redirect_and_shows_in_no_reason() -> None:
    module = stubs.module(stubs.allow())
    good = b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(module), module)
    steps = [
        (b"Bearer secret\r\n", "the policy server gave a broken reply: BadStatusLine"),
        (good, "allowed"),
        (b"HTTP/1.0 503 secret\r\n\r\n", "allowed"),
        (good[:-1], "allowed"),
        (b"HTTP/1.0 307 secret\r\nLocation: /elsewhere\r\n\r\n", "the policy server answered with status 307"),
        (b"HTTP/1.0 304 secret\r\n\r\n", "the policy server answered with status 304"),
        (good, "allowed"),
    ]
    paths: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            paths.append(self.path)
            self.wfile.write(steps[len(paths) - 1][0])

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as stub:
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        policy = Policy.from_server(f"http://127.0.0.1:{stub.server_port}{ROUTE}", token="secret\n", interval=0)
        outcomes = [outcome(policy) for _ in steps]
        stub.shutdown()
    assert outcomes == [expected for _, expected in steps]
    assert paths == [ROUTE] * len(steps)


@pytest.mark.parametrize(
    "wrong", [{"token": "secret\nmore"}, {"url": "secret"}, {"interval": 61}, {"max_staleness": float("nan")}]
)
def test_bad_arguments_are_refused_without_being_quoted(wrong: dict[str, Any]) -> None:
    arguments: dict[str, Any] = {"url": "http://127.0.0.1:0", "token": "secret", **wrong}
    with pytest.raises(ValueError, match=next(iter(wrong))) as raised:
        Policy.from_server(**arguments)
    assert "secret" not in str(raised.value)

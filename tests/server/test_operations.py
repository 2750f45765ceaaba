"""Running a server: its settings, limits, metrics, log and stop."""

import http.client
import json
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import psycopg
import pytest
import requests

from http_sql import ENDLESS, SQL, Refused, bearer, rows_in, sql, wait_until
from served import Served

ONLY_HTTP = ["--http", "127.0.0.1:0", "--flight", "off", "--postgres", "off"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("operations")) as served:
        served.admin("CREATE USER ann; CREATE SERVICE PRINCIPAL monitor; GRANT READ METRICS ON METASTORE TO monitor")
        yield served


def metrics(server, principal="admin"):
    reply = server.http(principal, "GET", "/metrics")
    assert reply.status_code == 200, reply.text
    pairs = (line.rsplit(" ", 1) for line in reply.text.splitlines() if not line.startswith("#"))
    return {name.removeprefix("lakewarden_"): float(value) for name, value in pairs}


def wait_for_running(server, count):
    wait_until(lambda: metrics(server)["running_statements"] == count)


def start(server, principal, statement):
    """A statement whose answer is not read yet."""
    connection = http.client.HTTPConnection("127.0.0.1", server.ports["http"], timeout=120)
    connection.request("POST", SQL, json.dumps({"statements": [statement]}), bearer(server.token(principal)))
    return closing(connection)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_environment_wins_over_the_file_and_flags_over_both(shared, tmp_path):
    file, log = tmp_path / "server.toml", tmp_path / "server.log"
    file.write_text('http = "off"\nflight = "127.0.0.1:0"\nrequest_limit = "1KB"\nupload_limit = "2KB"\n')
    variables = {"LAKEWARDEN_POSTGRES": "127.0.0.1:0", "LAKEWARDEN_UPLOAD_LIMIT": "3 KiB"}
    command = [shared.binary, "--home", shared.home, "serve", "--config", file, "--http", "0", *ONLY_HTTP[2:]]
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=shared.environment | variables, stderr=output) as process,
    ):
        try:
            wait_until(lambda: log.read_text().endswith("\n"))
            url = "http://" + json.loads(log.read_text().splitlines()[0])["address"]
            assert url.startswith("http://127.0.0.1:")
            for path, limit in [(SQL, "1024"), ("/api/lakewarden/v1/import", "3072")]:
                reply = requests.post(url + path, b" " * 4000, headers=bearer(shared.token("admin")), timeout=60)
                assert limit in reply.json()["message"]
        finally:
            process.terminate()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["protocol"] for line in lines if line["message"] == "listening"] == ["http"]


@pytest.mark.parametrize(
    ("text", "variables", "cause"),
    [
        ("conections = 5", {}, "conections"),
        ("connections = ", {}, "server.toml"),
        ("connections = -1", {}, "connections"),
        ("connections = 0", {}, "1 or more"),
        ('memory_limit = "plenty"', {}, "plenty"),
        ('log_level = "loud"', {}, "log_level"),
        ('oidc_audience = "lakewarden"', {}, "oidc_issuer"),
        ('oidc_audience = "lakewarden"\noidc_issuer = "no URL"', {}, "https://"),
        ("", {"LAKEWARDEN_CONNECTIONS": "many"}, "LAKEWARDEN_CONNECTIONS"),
        ("", {"LAKEWARDEN_ALLOW_PLAINTEXT": "perhaps"}, "LAKEWARDEN_ALLOW_PLAINTEXT"),
    ],
)
def test_a_wrong_setting_stops_the_start(shared, tmp_path, text, variables, cause):
    (tmp_path / "server.toml").write_text(text)
    done = shared.call("serve", "--config", tmp_path / "server.toml", *ONLY_HTTP, **variables)
    assert done.returncode in (1, 2)
    assert cause in done.stderr


def test_a_port_that_cannot_be_had_stops_the_start(shared):
    for address, cause in [(f"127.0.0.1:{shared.ports['http']}", "Cannot listen"), ("off", "are off")]:
        done = shared.call("serve", "--http", address, *ONLY_HTTP[2:])
        assert (done.returncode, cause in done.stderr) == (1, True)


def test_a_statement_ends_at_the_time_limit(tmp_path):
    with Served(tmp_path, statement_seconds=3) as server:
        server.admin("CREATE TABLE t (total BIGINT)")
        for statement in [ENDLESS, f"INSERT INTO t {ENDLESS}"]:
            with pytest.raises(Refused, match="CANCELLED.*time limit"):
                sql(server, "admin", statement)
        assert sql(server, "admin", "SELECT count(*) FROM t") == [(0,)]


def test_a_statement_ends_at_the_memory_limit(tmp_path):
    with Served(tmp_path, memory_limit="8MB") as server:
        with pytest.raises(Refused, match="LIMIT_EXCEEDED"):
            sql(server, "admin", "SELECT size(array_agg(id)) FROM range(20000000)")
        assert sql(server, "admin", "SELECT size(array_agg(id)) FROM range(1000)") == [(1000,)]


def test_connections_are_limited_and_strangers_take_none(tmp_path):
    with Served(tmp_path, connections=2) as server, ExitStack() as stack:
        server.admin("CREATE USER ann; CREATE USER bob; CREATE USER carl")
        for port in server.ports.values():
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        first, second = (stack.enter_context(server.postgres(name)) for name in ["ann", "bob"])
        with pytest.raises(psycopg.OperationalError, match="LIMIT_EXCEEDED"):
            server.postgres("carl")
        assert server.http("carl", "POST", SQL, json={"statements": []}).status_code == 503
        assert server.http(None, "GET", "/health").ok
        assert second.execute("SELECT 1").fetchone() == (1,)
        first.close()
        wait_until(lambda: server.http("carl", "POST", SQL, json={"statements": []}).ok)


def test_a_short_query_passes_while_long_ones_hold_or_await_every_turn(tmp_path):
    """The budget leaves room for a short query of an unoptimized build on a busy machine."""
    with Served(tmp_path, concurrent_queries=2, express_milliseconds=1000) as server, ExitStack() as stack:
        server.admin("CREATE USER ann; CREATE USER bob; CREATE TABLE t AS SELECT 1 AS id")
        for principal in ["ann", "bob", "admin"]:
            stack.enter_context(start(server, principal, ENDLESS))
        wait_for_running(server, 3)
        # By then each has used its budget.
        time.sleep(4)
        assert sql(server, "admin", "SELECT id FROM t") == [(1,)]
        assert sql(server, "ann", "SELECT 2") == [(2,)]
        assert metrics(server)["running_statements"] == 3


def test_a_long_query_waits_for_its_turn(tmp_path):
    with Served(tmp_path, concurrent_queries=1, express_milliseconds=0) as server, ThreadPoolExecutor() as pool:
        server.admin("CREATE USER ann")
        # It works on after its first rows. One that waited for its reader would give its turn up.
        script = {"statements": ["SELECT id FROM range(1000000000000000) WHERE id < 40000 OR id % 7 = 8"]}
        server.token("admin")
        with server.http("ann", "POST", SQL, json=script, stream=True) as holder:
            # With no budget, rows come only from a query that has its turn.
            lines = holder.iter_lines(1 << 16)
            assert all(b"batch" in next(lines) for _ in range(2))
            waiter = pool.submit(sql, server, "admin", "SELECT count(DISTINCT id) FROM range(100000)")
            assert not wait([waiter], timeout=3).done
        assert waiter.result() == [(100000,)]


def test_a_client_that_leaves_cancels_its_query(shared):
    with start(shared, "ann", ENDLESS):
        wait_for_running(shared, 1)
    wait_for_running(shared, 0)
    assert metrics(shared)['statements_total{outcome="CANCELLED"}'] >= 1


def test_atomic_scripts_of_others_cannot_hold_off_a_revoke(server):
    server.admin("CREATE USER ann; GRANT USE CATALOG ON CATALOG main TO ann")
    server.token("admin")
    server.token("ann")
    is_over = threading.Event()

    def repeat():
        while not is_over.wait(0.01):
            server.http("ann", "POST", SQL, json={"statements": [ENDLESS], "atomic": True})

    with ThreadPoolExecutor() as pool:
        for _ in range(6):
            pool.submit(repeat)
        try:
            wait_until(lambda: metrics(server)["running_statements"] >= 1)
            for statement in ["REVOKE USE CATALOG ON CATALOG main FROM ann", "ALTER USER ann DEACTIVATE"]:
                sql(server, "admin", statement)
        finally:
            is_over.set()
    assert server.http("ann", "POST", SQL, json={"statements": []}).status_code == 401


def test_metrics_count_statements_rows_connections_and_refusals(shared):
    shared.token("ann")
    before = metrics(shared, "monitor")
    sql(shared, "ann", "SELECT * FROM range(1234)")
    with pytest.raises(Refused):
        sql(shared, "ann", "CREATE USER new")
    shared.http(None, "GET", "/metrics", bearer("lwt_wrong"))
    with shared.postgres("ann"):
        after = metrics(shared, "monitor")
    grown = {name: value - before.get(name, 0) for name, value in after.items()}
    assert grown["rows_total"] == 1234
    assert grown['statements_total{outcome="OK"}'] >= 1
    assert grown['refused_sign_ins_total{protocol="http"}'] == 1
    assert grown["statement_seconds_count"] >= 2
    assert grown['statements_total{outcome="PERMISSION_DENIED"}'] >= 1
    assert after['connections{protocol="postgres"}'] == 1
    wait_until(lambda: metrics(shared)['connections{protocol="postgres"}'] == 0)
    assert shared.http("ann", "GET", "/metrics").status_code == 403


def test_the_log_is_json_and_holds_no_sql_or_value(shared):
    with pytest.raises(Refused, match="personal"):
        sql(shared, "ann", "SELECT CAST('personal' AS INT)")
    shared.http("admin", "GET", '/scim/v2/Users?filter=userName eq "personal"')
    shared.http("admin", "GET", "/personal")
    wait_until(lambda: any(line.get("status") == 404 for line in shared.log()))
    lines = [json.loads(line) for line in shared.log_file.read_text().splitlines()]
    decided = [line for line in lines if line["message"] == "decided" and line["principal"] == "ann"][-1]
    (finished,) = [
        line for line in lines if line["message"] == "finished" and line["statement"] == decided["statement"]
    ]
    assert finished["outcome"] != "OK"
    assert "personal" not in shared.log_file.read_text()


def test_a_stop_lets_a_running_statement_end(server):
    # More than the buffers hold, so that it runs until it is read.
    script = {"statements": ["SELECT repeat('x', 1000) FROM range(50000)"]}
    with (
        server.postgres("admin"),
        server.flight("admin"),
        socket.create_connection(("127.0.0.1", server.ports["http"])),
    ):
        reply = server.http("admin", "POST", SQL, json=script, stream=True)
        wait_for_running(server, 1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not any(is_listening(port) for port in server.ports.values()))
        assert server.process.poll() is None
        assert len(rows_in(reply)) == 50000
        assert server.process.wait(60) == 0
    assert (server.log()[-1]["message"], server.log()[-1]["finished"]) == ("stopped", True)


def test_a_stop_gives_up_on_a_statement_and_its_client_is_told(tmp_path):
    with Served(tmp_path, stop_seconds=1) as server, ThreadPoolExecutor() as pool:
        server.admin("CREATE TABLE t (total BIGINT)")
        arguments = ["sql", "--url", server.url, f"INSERT INTO t {ENDLESS}"]
        client = pool.submit(server.call, *arguments, LAKEWARDEN_TOKEN=server.token("admin"))
        wait_for_running(server, 1)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert client.result().returncode == 1
        assert server.admin("SELECT count(*) AS n FROM t") == [{"n": 0}]
        assert [line["finished"] for line in server.log() if line["message"] == "stopped"] == [False]

"""One principal cannot take the server from the others, and the server says when it is ill."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import psycopg
import pytest

from served import Served
from sql_clients import ENDLESS_ROWS, wait_until

SQL = "/api/lakewarden/v1/explorer/query"
# Each works inside one operator, and gives no row.
SILENT = [
    "SELECT count(*) FROM range(1000000) a, range(1000000) b WHERE a.id + b.id = -1",
    "SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.id % 2 = b.id % 2 AND a.id > b.id + 1000000",
]


def is_idle(server):
    def ticks():
        return sum(map(int, Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")")[-1].split()[11:13]))

    before = ticks()
    threading.Event().wait(0.5)
    return ticks() - before < 5


@pytest.mark.parametrize("text", SILENT)
@pytest.mark.parametrize("how", ["cancel", "deactivate", "time limit"])
def test_work_inside_a_join_stops(server, text, how):
    server.admin("CREATE USER ann")
    ann, admin, errors = server.postgres("ann"), server.postgres("admin"), []
    if how == "time limit":
        ann.execute("SET statement_timeout = '2s'")

    def run():
        try:
            ann.execute(text)
        except psycopg.Error as error:
            errors.append(error)

    def running():
        return [row[0] for row in admin.execute("SHOW STATEMENTS") if row[1] == "ann" and float(row[4]) > 1]

    thread = threading.Thread(target=run)
    thread.start()
    if how != "time limit":
        wait_until(running)
        admin.execute(f"CANCEL STATEMENT '{running()[0]}'" if how == "cancel" else "ALTER USER ann DEACTIVATE")
    thread.join(60)
    assert [error.sqlstate for error in errors] == ["42501" if how == "deactivate" else "57014"]
    wait_until(lambda: is_idle(server))


def test_a_principal_leaves_connections_for_others(tmp_path):
    with Served(tmp_path, connections=12) as server:
        server.admin("CREATE USER ann; CREATE USER bob")
        held = []
        with pytest.raises(psycopg.OperationalError, match="all the connections"):
            while len(held) < 12:
                held.append(server.postgres("ann"))
        assert len(held) == 9
        assert server.postgres("bob").execute("SELECT 1").fetchall() == [(1,)]


def test_a_stalled_reader_gives_up_its_slot(tmp_path):
    with Served(tmp_path, concurrent_queries=1, express_milliseconds=0) as server:
        server.admin("CREATE USER ann; CREATE USER bob")
        stalled = server.postgres("ann")
        stalled.pgconn.send_query(ENDLESS_ROWS.encode())
        bob = server.postgres("bob", options="-c statement_timeout=60s")
        wait_until(lambda: is_idle(server))
        assert bob.execute("SELECT count(*) FROM range(100000) WHERE id % 2 = 0").fetchall() == [(50000,)]


def test_a_request_with_a_key_runs_once(server):
    server.admin("CREATE USER ann; CREATE TABLE t (n INT)")

    def send(who, key):
        return server.http(who, "POST", SQL, {"Idempotency-Key": key}, json={"sql": "INSERT INTO t VALUES (1)"})

    first, again = send("admin", "k"), send("admin", "k")
    assert (first.status_code, again.status_code, again.json()["error_code"]) == (200, 409, "REQUEST_ALREADY_EXISTS")
    assert "status 200" in again.json()["message"]
    assert (send("ann", "k").status_code, send("admin", "other").status_code) == (403, 200)
    assert server.admin("SELECT count(*) AS n FROM t") == [{"n": 2}]


def on_a_full_disk(folder):
    with Served(folder) as server:
        server.admin("CREATE USER ann; GRANT USE CATALOG ON CATALOG main TO ann")
        ann, admin = server.postgres("ann"), server.postgres("admin")
        wait_until((server.home / "reserve").exists)
        with contextlib.suppress(OSError), (folder / "home" / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 16))
        wait_until(lambda: server.http(None, "GET", "/health").status_code == 503)
        assert any("disk is full" in line.get("error", "") for line in server.log())
        with pytest.raises(psycopg.Error, match="only admins"):
            ann.execute("SELECT 1")
        admin.execute("REVOKE USE CATALOG ON CATALOG main FROM ann")
        admin.execute("ALTER USER ann DEACTIVATE")
        (folder / "home" / "filler").unlink()
        wait_until(lambda: server.http(None, "GET", "/health").ok)


def test_on_a_full_disk_the_server_says_so_and_an_admin_can_revoke(tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode:
        pytest.skip("This machine allows no mount of a small disk.")
    (tmp_path / "home").mkdir()
    script = 'mount -t tmpfs -o size=64m,mode=700 none "$1/home" && exec "$0" "$2" "$1"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, tmp_path, __file__]
    subprocess.run(command, check=True, env=os.environ, timeout=300)


if __name__ == "__main__":
    on_a_full_disk(Path(sys.argv[1]))

@pytest.mark.parametrize("text", SILENT)
def test_joins_that_give_no_row_leave_threads_for_another_long_query(tmp_path, text):
    with Served(tmp_path, express_milliseconds=0) as server:
        server.admin("CREATE USER ann")
        admin = server.postgres("admin")
        admin.execute("SET statement_timeout = '120s'")
        busy = [server.postgres("ann") for _ in range(3)]
        for connection in busy:
            connection.pgconn.send_query(text.replace("range(1000000) a", "range(50000) a").encode())
        wait_until(lambda: [row[1] for row in admin.execute("SHOW STATEMENTS") if float(row[4]) > 2].count("ann") == 3)
        pairs = "range(300) a LEFT JOIN range(200) b ON a.id % 2 = b.id % 2 AND a.id < b.id"
        assert admin.execute(f"SELECT count(*), count(b.id) FROM {pairs}").fetchall() == [(9900 + 102, 9900)]

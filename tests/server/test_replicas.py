"""What one replica begins, and another goes on with."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import requests

from http_sql import ENDLESS, SQL, Refused, rows_in, sql, wait_until
from replicas import Program, Replica, activate, shared_rows

WORLD = """
CREATE USER ann; CREATE USER bob; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;
CREATE SCHEMA shop; CREATE TABLE shop.orders AS SELECT * FROM VALUES (1, 'EU'), (2, 'US') AS v (id, region);
"""


@pytest.fixture(scope="module")
def pair(database_server, tmp_path_factory):
    folder, database = tmp_path_factory.mktemp("pair"), database_server.new_database()
    shared = Program(folder / "shared", metastore=database)
    shared.output("sql", WORLD)
    tokens = {name: shared.token(name) for name in ["admin", "ann", "bob"]}
    with Replica(folder / "a", database, tokens) as a, Replica(folder / "b", database, tokens) as b:
        yield a, b


def test_servers_that_start_at_once_on_an_empty_database_share_one_metastore(database, tmp_path):
    with ExitStack() as stack:
        with ThreadPoolExecutor() as threads:
            a, b = threads.map(lambda name: stack.enter_context(Replica(tmp_path / name, database)), "ab")
        b.tokens = a.tokens
        sql(a, "admin", "CREATE TABLE t AS SELECT 1 AS n")
        sql(b, "admin", "INSERT INTO t VALUES (2)")
        assert sql(a, "admin", "SELECT sum(n) FROM t") == [(3,)]
        assert sorted((server.home / "secrets.key").exists() for server in (a, b)) == [False, True]
        assert b.call("audit", "verify").returncode == 0
        # The operator must learn which home is the shared one.
        is_announced = ["Created a new" in server.log_file.read_text() for server in (a, b)]
        assert is_announced == [(server.home / "secrets.key").exists() for server in (a, b)]


def test_a_request_with_a_key_runs_on_one_server(pair):
    def send(server, key, principal="admin"):
        script = {"statements": ["INSERT INTO once VALUES (1)"]}
        return server.http(principal, "POST", SQL, {"Idempotency-Key": key}, json=script)

    a, b = pair
    sql(a, "admin", "CREATE TABLE once (n INT)")
    first, again = send(a, "k"), send(b, "k")
    assert (first.status_code, again.status_code, again.json()["error_code"]) == (200, 409, "REQUEST_ALREADY_EXISTS")
    assert "status 200" in again.json()["message"]
    assert "PERMISSION_DENIED" in send(b, "k", "ann").text
    with ThreadPoolExecutor() as threads:
        for key in "xyz":
            assert sorted(reply.status_code for reply in threads.map(send, pair * 2, key * 4)) == [200, 409, 409, 409]
    assert sql(b, "admin", "SELECT count(*) FROM once") == [(4,)]


def in_session(server, principal, session, *statements):
    return server.http(principal, "POST", SQL, json={"statements": statements, "session": session})


def new_session(server, principal, *statements):
    reply = in_session(server, principal, None, *statements)
    rows_in(reply)
    return json.loads(reply.text.splitlines()[-1])["end"]["session"]


def test_a_session_goes_on_at_another_server_for_its_own_principal(pair):
    a, b = pair
    session = new_session(a, "ann", "USE shop", "PREPARE `by id` (INT) AS SELECT region FROM orders WHERE id = ?")
    assert rows_in(in_session(b, "ann", session, "EXECUTE `by id` (2)", "SELECT count(*) FROM orders")) == [
        ("US",),
        (2,),
    ]
    for server in pair:
        for other in ["bob", "admin"]:
            with pytest.raises(Refused, match="SESSION"):
                rows_in(in_session(server, other, session, "DEALLOCATE ALL"))
    rows_in(in_session(b, "ann", session, "DEALLOCATE `by id`"))
    with pytest.raises(Refused, match="by id"):
        rows_in(in_session(a, "ann", session, "EXECUTE `by id` (2)"))


@pytest.mark.parametrize(
    "kind, value",
    [
        ("TINYINT", "'7'"),
        ("FLOAT", "0.1"),
        ("DECIMAL(5, 2)", "1.239"),
        ("STRING", "7"),
        ("BINARY", "'ab'"),
        ("DATE", "'2026-02-03'"),
        ("TIMESTAMP", "'2026-02-03 04:05:06'"),
        ("TIMESTAMP_NTZ", "'2026-02-03 04:05:06'"),
        ("ARRAY<BIGINT>", "NULL"),
        ("MAP<STRING, INT>", "NULL"),
        ("ARRAY<MAP<STRING, INT>>", "NULL"),
        ("ARRAY<ARRAY<INT>>", "NULL"),
        ("VARCHAR(3)", "'abc'"),
        ("STRUCT<`a b`: INT, c: ARRAY<DATE>>", "NULL"),
    ],
)
def test_a_parameter_keeps_its_type_at_another_server(pair, kind, value):
    a, b = pair
    prepare, execute = f"PREPARE p ({kind}) AS SELECT $1 AS v, typeof($1) AS t -- the end", f"EXECUTE p ({value})"
    assert rows_in(in_session(b, "ann", new_session(a, "ann", prepare), execute)) == sql(a, "ann", prepare, execute)


def test_a_large_session_works_only_where_it_was_last_changed(pair):
    a, b = pair
    session = new_session(a, "ann", "USE shop")
    rows_in(in_session(b, "ann", session, f"PREPARE p AS SELECT length('{'x' * 300_000}')"))
    assert rows_in(in_session(b, "ann", session, "EXECUTE p")) == [(300_000,)]
    with pytest.raises(Refused, match="SESSION"):
        rows_in(in_session(a, "ann", session, "SELECT 1"))


def endless_ids(server, principal):
    return [row[0] for row in sql(server, principal, "SHOW STATEMENTS") if "range(" in row[-1]]


@pytest.mark.parametrize("canceller", ["ann", "admin"])
def test_a_statement_is_shown_and_cancelled_at_another_server(pair, canceller):
    a, b = pair
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sql, a, "ann", ENDLESS)
        try:
            wait_until(lambda: endless_ids(b, canceller))
            [found] = endless_ids(b, canceller)
            assert endless_ids(b, "bob") == []
            with pytest.raises(Refused, match="No statement that you may cancel"):
                sql(b, "bob", f"CANCEL STATEMENT '{found}'")
            with pytest.raises(TimeoutError):
                running.result(1)
            sql(b, canceller, f"CANCEL STATEMENT '{found}'")
            with pytest.raises(Refused, match=f"CANCELLED.*{canceller}"):
                running.result(10)
        finally:
            for left in endless_ids(a, "admin"):
                sql(a, "admin", f"CANCEL STATEMENT '{left}'")
    wait_until(lambda: not endless_ids(b, "admin"))


def test_the_urls_and_page_tokens_of_a_share_work_on_another_server(pair):
    a, b = pair
    link = a.admin(
        """CREATE VIEW shop.eu AS SELECT * FROM shop.orders WHERE region = 'EU';
        CREATE SHARE sales; ALTER SHARE sales ADD TABLE shop.orders; ALTER SHARE sales ADD VIEW shop.eu;
        CREATE RECIPIENT acme; GRANT SELECT ON SHARE sales TO RECIPIENT acme"""
    )[0]["activation_link"]
    token = activate(b, link)
    assert shared_rows(a, b, token, "sales.shop.orders") == [(1, "EU"), (2, "US")]
    assert shared_rows(b, a, token, "sales.shop.eu") == [(1, "EU")]

    def page(server, **query):
        path, headers = "/delta-sharing/shares/sales/all-tables", {"Authorization": f"Bearer {token}"}
        return server.http(None, "GET", path, headers, params={"maxResults": 1} | query).json()

    first = page(a)
    tables = first["items"] + page(b, pageToken=first["nextPageToken"])["items"]
    assert sorted(table["name"] for table in tables) == ["eu", "orders"]


def test_what_a_killed_create_leaves_is_closed_and_then_cleared_by_another_server(database, tmp_path):
    shared, folder = Program(tmp_path / "shared", metastore=database), tmp_path / "lake" / "t"
    folder.parent.mkdir()
    shared.output("sql", f"CREATE EXTERNAL LOCATION lake URL '{folder.parent}'")
    tokens = {"admin": shared.token("admin")}

    def files():
        return [file for file in folder.rglob("*") if file.is_file()]

    def assert_closed():
        for path in [folder, next(folder.glob("*.parquet"))]:
            with pytest.raises(Refused, match="LOCATION_OVERLAP"):
                sql(b, "admin", f"SELECT * FROM read_files('{path}', format => 'parquet')")

    with ThreadPoolExecutor() as threads, Replica(tmp_path / "b", database, tokens) as b:
        with Replica(tmp_path / "a", database, tokens) as a:
            rows = "TBLPROPERTIES (delta.targetFileSize = 1000) AS SELECT id FROM range(1000000000000)"
            creating = threads.submit(sql, a, "admin", f"CREATE TABLE t LOCATION '{folder}' {rows}")
            wait_until(lambda: creating.result() if creating.done() else list(folder.glob("*.parquet")))
            assert_closed()
            assert sql(b, "admin", "VACUUM DROPPED TABLES") == [] and files()
        assert isinstance(creating.exception(), requests.RequestException)
        assert_closed()
        wait_until(lambda: sql(b, "admin", "VACUUM DROPPED TABLES"), 15)
        assert files() == []
        assert sql(b, "admin", f"CREATE TABLE t LOCATION '{folder}' AS SELECT 1 AS id", "SELECT * FROM t") == [(1,)]

"""The catalog's listings, refusals, audit and quota."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError, NoSuchNamespaceError, NoSuchTableError, RESTError, UnauthorizedError

from audit_log import audited
from http_sql import sql, wait_until
from iceberg_clients import PLANNERS, ROOT, catalog, connect, copies, data_path, fetch, ids, load
from served import Served

SCHEMAS = f"{ROOT}/v1/catalogs/main/namespaces"
ORDERS = f"{SCHEMAS}/default/tables/orders"
WORLD = """
CREATE USER ann; CREATE USER bob; CREATE USER cy; CREATE CATALOG vault; CREATE SCHEMA private;
CREATE TABLE private.plans AS SELECT 1 AS id; CREATE TABLE salaries AS SELECT 1 AS id;
CREATE TABLE orders AS SELECT 1 AS id; CREATE VIEW recent AS SELECT * FROM orders;
CREATE VIEW failing AS SELECT id / (id - 1) AS id FROM orders;
GRANT USE CATALOG ON CATALOG main TO `account users`; GRANT USE SCHEMA ON SCHEMA default TO `account users`;
GRANT SELECT ON TABLE orders TO ann, cy; GRANT SELECT ON VIEW recent TO ann
"""
LIMIT = 400_000
# A row takes about 70 bytes, so a copy of `a` or `b` takes a third of the limit.
LARGE = """
CREATE USER ann; CREATE USER bob; CREATE USER cy;
GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;
CREATE TABLE huge AS SELECT id, sha2(CAST(id AS STRING), 256) AS noise FROM range(5000);
CREATE VIEW a AS SELECT * FROM huge WHERE id < 2000; CREATE VIEW b AS SELECT * FROM huge WHERE id >= 3000
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("catalog")) as served:
        served.admin(WORLD)
        yield served


def test_listings_show_only_what_the_principal_can_see(server):
    ann, bob = catalog(server, "ann"), catalog(server, "bob")
    assert ("private",) in catalog(server, "admin").list_namespaces()
    assert ann.list_namespaces() == [("default",)] and ann.list_namespaces("default") == []
    assert (ann.list_tables("default"), bob.list_tables("default")) == (
        [("default", "orders"), ("default", "recent")],
        [],
    )
    assert ann.table_exists("default.orders") and ann.namespace_exists("default")


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", f"{ROOT}/v1/config?warehouse=vault"),
        ("GET", f"{ROOT}/v1/catalogs/vault/namespaces"),
        ("GET", f"{SCHEMAS}?parent=private"),
        ("GET", f"{SCHEMAS}/private"),
        ("HEAD", f"{SCHEMAS}/private"),
        ("GET", f"{SCHEMAS}/private/tables"),
        ("GET", f"{SCHEMAS}/default/tables/salaries"),
        ("HEAD", f"{SCHEMAS}/default/tables/salaries"),
        ("POST", f"{SCHEMAS}/default/tables/salaries/plan"),
    ],
)
def test_a_route_needs_a_token_and_a_grant(server, method, path):
    body = {} if method == "POST" else None
    statuses = [server.http(who, method, path, json=body).status_code for who in [None, "ann", "admin"]]
    assert statuses == [401, 403, 204 if method == "HEAD" else 200]


@pytest.mark.parametrize(("method", "tail"), [("GET", ""), ("HEAD", ""), ("POST", "/plan")])
def test_a_table_in_a_closed_schema_is_refused_like_a_missing_one(server, method, tail):
    body = {} if method == "POST" else None
    there, absent = (
        server.http("ann", method, f"{SCHEMAS}/private/tables/{name}{tail}", json=body) for name in ["plans", "absent"]
    )
    assert (there.status_code, there.text) == (absent.status_code, absent.text) and there.status_code == 403


def test_clients_raise_their_own_exceptions(server):
    with pytest.raises(UnauthorizedError):
        connect(server.url, "lwt_wrong")
    with pytest.raises(NoSuchTableError):
        load(server, "admin", "absent")
    with pytest.raises(NoSuchNamespaceError):
        catalog(server, "admin").list_tables("absent")
    with pytest.raises(ForbiddenError):
        load(server, "ann", "salaries")


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", SCHEMAS),
        ("DELETE", f"{SCHEMAS}/private"),
        ("POST", f"{SCHEMAS}/default/properties"),
        ("POST", f"{SCHEMAS}/default/tables"),
        ("POST", f"{SCHEMAS}/default/register"),
        ("POST", ORDERS),
        ("DELETE", ORDERS),
        ("POST", f"{ROOT}/v1/catalogs/main/tables/rename"),
        ("POST", f"{ROOT}/v1/catalogs/main/transactions/commit"),
    ],
)
def test_a_write_is_refused_with_what_to_do(server, method, path):
    reply = server.http("admin", method, path, json={})
    assert (reply.status_code, reply.json()["error"]["type"]) == (406, "UnsupportedOperationException")
    assert "Change them in SQL" in reply.json()["error"]["message"]


def test_pyiceberg_cannot_write(server):
    admin = catalog(server, "admin")
    with pytest.raises(NotImplementedError, match="does not support"):
        admin.drop_table("default.orders")
    with pytest.raises(OSError):
        admin.load_table("default.orders").append(pa.table({"id": pa.array([2], pa.int32())}))
    assert sql(server, "admin", "SELECT * FROM orders") == [(1,)]


@pytest.mark.parametrize(
    "body", ["{", "[]", '{"snapshot-id": "x"}', '{"snapshot-id": -1}', '{"start-snapshot-id": 1, "end-snapshot-id": 2}']
)
def test_a_bad_request_for_a_plan_is_refused(server, body):
    reply = server.http("ann", "POST", f"{ORDERS}/plan", {"Content-Type": "application/json"}, data=body)
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "BadRequestException")


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_query_that_fails_leaves_no_copy(server, planner):
    before = copies(server)
    with pytest.raises((RESTError, OSError)):
        ids(load(server, "admin", "failing", planner))
    assert copies(server) == before


def test_first_reads_at_once_get_one_copy(server):
    tables = [load(server, "admin", "recent") for _ in range(4)]
    with ThreadPoolExecutor() as threads:
        [path] = set(threads.map(data_path, tables))
    assert fetch(server, tables[0].config, path).status == 200


def test_loads_plans_and_refusals_are_in_the_audit(server):
    def actions():
        return audited(server, "action status", "user_identity['email'] = 'cy' AND action_name LIKE '%Iceberg%'")

    for _ in range(2):
        table = load(server, "cy", "orders")
        path = data_path(table)
        assert fetch(server, table.config, path).status == 200
    sql(server, "admin", "REVOKE SELECT ON TABLE orders FROM cy")
    assert fetch(server, table.config, path).status == 403
    with pytest.raises(ForbiddenError):
        load(server, "cy", "orders")
    wait_until(lambda: len(actions()) >= 6)
    allowed = [("loadIcebergTable", True), ("planIcebergScan", True)] * 2
    refused = [("readIcebergFile", False), ("loadIcebergTable", False)]
    assert [(action, status == 200) for action, status in actions()] == allowed + refused
    objects = audited(server, "objects", "user_identity['email'] = 'cy' AND action_name = 'loadIcebergTable'")
    assert "main.default.orders" in repr(objects[0])


@pytest.fixture
def small(tmp_path):
    with Served(tmp_path, iceberg_limit=f"{LIMIT}B") as served:
        served.admin(LARGE)
        yield served
        assert sum(file.stat().st_size for copy in copies(served) for file in copy.iterdir()) <= LIMIT


def test_a_principal_gets_half_of_the_quota(small):
    huge = load(small, "ann", "huge")
    assert copies(small) == []
    with pytest.raises(RESTError, match="no room.*iceberg_limit"):
        ids(huge)
    with pytest.raises(OSError):
        ids(load(small, "ann", "huge", "client"))
    assert copies(small) == []
    assert ids(huge, row_filter="id < 3") == [0, 1, 2]
    # Each pushes out the one before.
    assert [len(ids(load(small, "ann", name, planner))) for planner in PLANNERS for name in "ab"] == [2000] * 4
    assert len(copies(small)) == 1


def test_only_idle_copies_of_others_are_pushed_out(small):
    assert [len(ids(load(small, name, "a"))) for name in ["ann", "bob"]] == [2000] * 2
    with pytest.raises(RESTError, match="no room"):
        ids(load(small, "cy", "a"))
    idle, busy = copies(small)
    os.utime(idle, (time.time() - 600,) * 2)
    assert len(ids(load(small, "cy", "a"))) == 2000
    assert (idle.exists(), busy.exists()) == (False, True)


def test_a_copy_that_was_unused_for_an_hour_is_removed(tmp_path):
    with Served(tmp_path) as server:
        server.admin(WORLD)
        assert [ids(load(server, "ann", name)) for name in ["orders", "recent"]] == [[1], [1]]
    unused, used = copies(server)
    os.utime(unused, (time.time() - 3700,) * 2)
    with Served(tmp_path) as server:
        wait_until(lambda: not unused.exists())
        assert copies(server) == [used]

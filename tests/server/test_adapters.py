"""What an adapter sends and fetches beside the module: reports of its decisions, and the raw rows of mapping tables."""

import uuid

import pyarrow.ipc
import pytest
import requests

from http_sql import sql
from served import Served

REPORTS, ROWS = "/api/lakewarden/v1/decisions", "/api/lakewarden/v1/rows"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
WORLD = """
CREATE USER ann; CREATE USER nobody; CREATE SERVICE PRINCIPAL adapter; GRANT READ POLICIES ON METASTORE TO adapter;
CREATE WORKSPACE prod; ALTER WORKSPACE prod ADD SERVICE PRINCIPAL adapter;
CREATE FUNCTION eu_only(region STRING) RETURN current_user() = 'adapter' OR region = 'EU';
CREATE FUNCTION hide(note STRING) RETURN IF(current_user() = 'adapter', note, '***');
CREATE TABLE regions (reader STRING, region STRING);
INSERT INTO regions VALUES ('ann', 'EU'), ('ann', 'EU'), ('bob', NULL);
CREATE TABLE filtered AS SELECT * FROM VALUES ('EU', 'open'), ('US', 'secret') AS t(region, note);
CREATE TABLE masked AS SELECT * FROM VALUES ('EU', 'open'), ('US', 'secret') AS t(region, note);
ALTER TABLE filtered SET ROW FILTER eu_only ON (region); ALTER TABLE masked ALTER COLUMN note SET MASK hide;
CREATE VIEW over_filtered AS SELECT * FROM filtered;
CREATE FUNCTION notes() RETURN (SELECT count(*) FROM filtered);
GRANT USE CATALOG, USE SCHEMA, SELECT, MODIFY, EXECUTE, CREATE TABLE ON CATALOG main TO ann, adapter;
CREATE CATALOG live; CREATE SCHEMA live.s; CREATE TABLE live.s.t AS SELECT 1 AS one;
GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG live TO adapter; ALTER CATALOG live BIND WORKSPACE prod;
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("adapters")) as served:
        served.admin(WORLD)
        yield served


def decision(resource, **more):
    asked = {"principal": "ann", "action": "select", "resource": resource}
    return asked | {"allow": True, "restricted": False, "time": 1798790400} | more


def report(server, *decisions, caller="adapter"):
    return server.http(caller, "POST", REPORTS, json={"decisions": decisions})


def recorded(server, resource):
    query = f"""SELECT action_name, user_identity.email, request_params['statement'] FROM system.access.audit
        WHERE action_name LIKE 'adapter%' AND contains(request_params['statement'], '{resource}') ORDER BY sequence"""
    return sql(server, "admin", query)


def fetch(server, caller, query, headers=None):
    return server.http(caller, "POST", ROWS, headers, json={"query": query})


def table_in(reply):
    assert (reply.status_code, reply.content[-8:]) == (200, END_OF_STREAM), reply.text
    assert reply.headers["Content-Type"] == "application/vnd.apache.arrow.stream"
    return pyarrow.ipc.open_stream(reply.content).read_all()


def test_a_reported_decision_is_in_the_audit_under_the_reporters_name(server):
    allowed = decision("main.hr.staff", restricted=True, dialect="duckdb", workspace="prod")
    reply = report(server, allowed, decision("main.hr.staff", principal="bob", allow=False))
    assert (reply.status_code, reply.json()) == (200, {})
    time = "2027-01-01 08:00:00 UTC"
    assert recorded(server, "main.hr.staff") == [
        (
            "adapterAllow",
            "adapter",
            f'-- "select" by "ann" on "main.hr.staff" in "prod" for "duckdb" at {time}, restricted',
        ),
        ("adapterDeny", "adapter", f'-- "select" by "bob" on "main.hr.staff" in "default" for "" at {time}'),
    ]


def test_a_reported_name_stays_on_its_line(server):
    assert report(server, decision("odd.name", principal='ann"\nGRANT ALL\0')).ok
    [(_, _, text)] = recorded(server, "odd.name")
    assert r'"ann\"\nGRANT ALL\0"' in text


def test_a_report_needs_read_policies(server):
    assert report(server, decision("unvouched"), caller="ann").status_code == 403
    assert recorded(server, "unvouched") == []


@pytest.mark.parametrize("fault", [{"allow": "yes"}, {"time": None}, {"time": 1 << 62}, {"rows": 3}], ids=str)
def test_a_refused_report_leaves_none_of_its_decisions(server, fault):
    """An adapter sends a refused batch again, so a part of it would be recorded each time."""
    name = uuid.uuid4().hex
    assert report(server, decision(name), decision(name, **fault)).status_code == 400
    assert recorded(server, name) == []


def test_a_report_holds_at_most_a_thousand_decisions(server):
    assert report(server).ok
    assert report(server, *[decision("many")] * 1_001).status_code == 413
    assert recorded(server, "many") == []
    assert report(server, *[decision("many")] * 1_000).ok
    assert len(recorded(server, "many")) == 1_000


def test_rows_keep_their_duplicates_and_nulls(server):
    rows = table_in(fetch(server, "ann", "SELECT `reader`, `region` FROM `main`.`default`.`regions` ORDER BY 1"))
    assert rows.to_pydict() == {"reader": ["ann", "ann", "bob"], "region": ["EU", "EU", None]}
    none = table_in(fetch(server, "ann", "SELECT reader, region FROM regions WHERE reader = 'nobody'"))
    assert (none.num_rows, none.schema) == (0, rows.schema)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM filtered",
        "SELECT * FROM masked",
        "SELECT region FROM masked",
        "SELECT * FROM over_filtered",
        "SELECT notes()",
        "SELECT * FROM (SELECT * FROM filtered) AS fetched LIMIT 0",
        "SELECT reader FROM regions WHERE region NOT IN (SELECT region FROM filtered)",
    ],
)
def test_rows_are_raw_or_refused(server, query):
    refused = fetch(server, "ann", query)
    assert (refused.status_code, refused.json()["error_code"]) == (403, "POLICY_RESTRICTS_OPERATION")
    assert "secret" not in refused.text
    assert table_in(fetch(server, "adapter", query)).num_rows == len(sql(server, "adapter", query))


def test_an_exempt_principal_gets_the_raw_values(server):
    for table in ["filtered", "masked"]:
        rows = table_in(fetch(server, "adapter", f"SELECT note FROM {table} ORDER BY 1"))
        assert rows.to_pydict() == {"note": ["open", "secret"]}


def test_fetching_needs_select_and_is_audited(server):
    query = "SELECT reader AS audited FROM main.default.regions"
    assert [fetch(server, caller, query).status_code for caller in ["nobody", "ann"]] == [403, 200]
    audit = f"""SELECT user_identity.email, response.status_code FROM system.access.audit
        WHERE request_params['statement'] = '{query}' ORDER BY sequence"""
    assert sql(server, "admin", audit) == [("nobody", 403), ("ann", 200)]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO regions VALUES ('ann', 'US')",
        "DELETE FROM regions",
        "CREATE TABLE made AS SELECT 1 AS one",
        "SELECT 1; DELETE FROM regions",
        "EXECUTE IMMEDIATE 'DELETE FROM regions'",
        "USE CATALOG main",
        "SELEKT 1",
        "",
    ],
)
def test_fetching_takes_one_query_and_changes_nothing(server, statement):
    assert fetch(server, "adapter", statement).status_code == 400
    assert sql(server, "admin", "SELECT count(*) FROM regions", "SHOW TABLES LIKE 'made'") == [(3,)]


def test_a_header_names_the_workspace_of_a_fetch(server):
    query = "SELECT one FROM live.s.t"
    assert not fetch(server, "adapter", query).ok
    assert table_in(fetch(server, "adapter", query, {"x-lakewarden-workspace": "prod"})).to_pydict() == {"one": [1]}


def test_a_query_that_fails_on_its_way_gives_no_whole_stream(server):
    with pytest.raises((requests.exceptions.ChunkedEncodingError, requests.ConnectionError)):
        fetch(server, "ann", "SELECT 1 / (200000 - id) FROM range(200001)")
    assert table_in(fetch(server, "ann", "SELECT 1")).num_rows == 1

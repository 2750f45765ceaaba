"""Every HTTP route: without a token, without grants, and with bad input."""

import base64
import http.client
import json
import re
import socket
from contextlib import ExitStack, closing

import pytest

from http_sql import SQL, Refused, bearer, sql, wait_until
from served import Served
from unity_clients import ROOT as UNITY

OWN = "/api/lakewarden/v1"
EXPLORER = f"{OWN}/explorer"
REQUEST_LIMIT = 64 << 10
WORLD = """
CREATE USER nobody; CREATE USER secret_user; CREATE GROUP secret_group; CREATE WORKSPACE prod;
CREATE CATALOG c COMMENT 'secret'; CREATE CATALOG secret_catalog; CREATE SCHEMA c.s COMMENT 'secret';
CREATE TABLE c.s.t COMMENT 'secret' AS SELECT 'secret' AS secret_column;
CREATE FUNCTION c.s.f() RETURNS STRING RETURN 'secret';
GRANT SELECT ON CATALOG c TO secret_user;
"""


def upload(files, **options):
    listed = {"root": "here", "files": [[name, len(text)] for name, text in files.items()], "options": options}
    return (json.dumps(listed) + "\n" + "".join(files.values())).encode()


def import_of(files, **options):
    return upload(files, **{"table": "c.s.new", "mode": "create", "options": []} | options)


NEW = {"name": "new", "catalog_name": "c", "schema_name": "s"}
NEW_FUNCTION = NEW | {"routine_body": "SQL", "routine_definition": "1", "full_data_type": "int"}
GRANT = {"changes": [{"principal": "nobody", "add": ["SELECT"]}]}
QUESTION = {"input": {"context": {"identity": {"user": "admin"}}, "action": {"operation": "ExecuteQuery"}}}
PATCH = {"Operations": [{"op": "replace", "path": "active", "value": False}]}
POLICY = upload({"a.toml": "[users.new]\n"}, variables=[], replace=True, all=False)

# Each with a body that would do for an admin, and the status for a principal without grants.
ROUTES = [
    ("GET", "/metrics", None, 403),
    ("GET", f"{OWN}/policy.wasm", None, 403),
    ("GET", f"{OWN}/policy.wasm?catalog=c&principal=nobody", None, 403),
    ("POST", f"{OWN}/decisions", {"decisions": []}, 403),
    ("POST", f"{OWN}/rows", {"query": "SELECT * FROM c.s.t"}, 403),
    ("GET", f"{OWN}/policy/contents", None, 403),
    ("POST", f"{OWN}/policy/apply", POLICY, 403),
    ("POST", f"{OWN}/import", import_of({"a.csv": "id\n1\n"}), 403),
    ("GET", f"{OWN}/names", None, 200),
    ("POST", SQL, {"statements": ["SELECT * FROM c.s.t"]}, 200),
    ("GET", f"{EXPLORER}/me", None, 200),
    ("GET", f"{EXPLORER}/children", None, 200),
    ("GET", f"{EXPLORER}/children?parent=c.s", None, 403),
    ("GET", f"{EXPLORER}/search?q=secret", None, 200),
    ("GET", f"{EXPLORER}/object?kind=table&name=c.s.t", None, 403),
    ("GET", f"{EXPLORER}/readers?name=c.s.t", None, 403),
    ("GET", f"{EXPLORER}/view-as?name=c.s.t&principal=admin", None, 403),
    ("GET", f"{EXPLORER}/lineage?name=c.s.t", None, 403),
    ("GET", f"{EXPLORER}/usage?kind=table&name=c.s.t", None, 403),
    ("POST", f"{EXPLORER}/preview", {"sql": "GRANT SELECT ON c.s.t TO nobody"}, 403),
    ("POST", f"{EXPLORER}/query", {"sql": "SELECT * FROM c.s.t"}, 403),
    ("GET", f"{UNITY}/catalogs", None, 200),
    ("POST", f"{UNITY}/catalogs", {"name": "new"}, 403),
    ("GET", f"{UNITY}/schemas?catalog_name=c", None, 403),
    ("POST", f"{UNITY}/schemas", {"name": "new", "catalog_name": "c"}, 403),
    ("GET", f"{UNITY}/tables?catalog_name=c&schema_name=s", None, 403),
    ("POST", f"{UNITY}/tables", NEW | {"table_type": "MANAGED", "columns": [{"name": "a", "type_text": "int"}]}, 403),
    ("GET", f"{UNITY}/functions?catalog_name=c&schema_name=s", None, 403),
    ("POST", f"{UNITY}/functions", {"function_info": NEW_FUNCTION}, 403),
    *(
        (method, f"{UNITY}/{path}", None, 403)
        for path in ["catalogs/c", "schemas/c.s", "tables/c.s.t", "functions/c.s.f"]
        for method in ["GET", "DELETE"]
    ),
    *(("PATCH", f"{UNITY}/{path}", {"owner": "nobody"}, 403) for path in ["catalogs/c", "schemas/c.s"]),
    *(
        (method, f"{UNITY}/permissions/{path}", body, 403)
        for path in ["catalog/c", "schema/c.s", "table/c.s.t"]
        for method, body in [("GET", None), ("PATCH", GRANT)]
    ),
    ("GET", f"{UNITY}/delta/v1/catalogs/c/schemas/s/tables/t", None, 403),
    ("POST", f"{UNITY}/temporary-table-credentials", {"table_id": "0" * 31 + "9", "operation": "READ"}, 404),
    *(
        ("POST", f"/v1/data/trino/{rule}", QUESTION, 403)
        for rule in ["allow", "batch", "rowFilters", "columnMask", "batchColumnMasks"]
    ),
    *(
        ("GET", f"/scim/v2/{path}", None, 403)
        for path in ["ServiceProviderConfig", "ResourceTypes", "Schemas", "Users", "Groups"]
    ),
    *(
        (method, f"/scim/v2/{kind}{item}", body, 403)
        for kind, named in [("Users", {"userName": "new"}), ("Groups", {"displayName": "new"})]
        for method, item, body in [
            ("POST", "", named),
            ("GET", "/1", None),
            ("PUT", "/1", named),
            ("PATCH", "/1", PATCH),
            ("DELETE", "/1", None),
        ]
    ),
]
WITH_BODY = [(method, path) for method, path, body, _ in ROUTES if body is not None]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("routes"), request_limit="64KB", upload_limit="1MB") as served:
        served.admin(WORLD)
        yield served


def send(server, principal, method, path, body, headers=None):
    return server.http(principal, method, path, headers, data=json.dumps(body) if isinstance(body, dict) else body)


def is_error(reply):
    """In the form of its protocol."""
    return set(reply.json()) >= ({"status", "detail"} if "/scim/" in reply.url else {"error_code", "message"})


def begin(server, principal, path, length, start=b""):
    """A POST that has sent only the start of its body."""
    connection = http.client.HTTPConnection("127.0.0.1", server.ports["http"], timeout=90)
    headers = bearer(server.token(principal)) | {"Content-Length": str(length)}
    connection.request("POST", path, start, headers)
    return closing(connection)


def test_only_health_and_the_explorers_files_need_no_token(server):
    assert server.http(None, "GET", "/health").json() == {"status": "ok"}
    others = [("GET", path, None) for path in ["/health/more", "/explorer", "/explorer/main.js/more", EXPLORER]]
    others += [("PUT", SQL, None), ("OPTIONS", SQL, None)]
    for method, path, body in [route[:3] for route in ROUTES] + others:
        for headers in [None, bearer("lwt_" + "0" * 64)]:
            reply = send(server, None, method, path, body, headers)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)
            assert is_error(reply)


def test_the_explorers_files_are_the_same_for_everyone(server):
    page = server.http(None, "GET", "/")
    assert page.headers["Content-Type"].startswith("text/html")
    files = re.findall(r'(?:src|href)="/?(explorer/[^"]+)"', page.text)
    assert files
    for path in ["", *files]:
        reply = server.http(None, "GET", f"/{path}")
        assert (reply.status_code, reply.text) == (200, server.http("admin", "GET", f"/{path}").text), path
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
    for name in ["missing.js", "..%2Fpackage.json", "%00"]:
        assert server.http(None, "GET", f"/explorer/{name}").status_code == 404, name


def test_a_principal_without_grants_learns_and_changes_nothing(server):
    server.token("nobody")
    before = server.http("admin", "GET", f"{OWN}/policy/contents").json()
    assert "secret" in json.dumps(before)
    replies = {(method, path): send(server, "nobody", method, path, body) for method, path, body, _ in ROUTES}
    assert {route: reply.status_code for route, reply in replies.items()} == {row[:2]: row[3] for row in ROUTES}
    assert not [reply.text for reply in replies.values() if "secret" in reply.text]
    assert "PERMISSION_DENIED" in replies["POST", SQL].text
    assert all(reply.headers["Cache-Control"] == "no-store" for reply in replies.values())
    assert server.http("admin", "GET", f"{OWN}/policy/contents").json() == before


def test_the_ways_to_send_a_token(server):
    token, path = server.token("nobody"), f"{UNITY}/catalogs"
    basic = base64.b64encode(f"token:{token}".encode()).decode()
    for header in [f"bearer {token}", f"Basic {basic}"]:
        assert server.http(None, "GET", path, {"Authorization": header}).status_code == 200
    for header in [token, "Bearer", f"Bearer {token[:-1]}", f"Other {token}", "Basic ?", "Bearer \xe9"]:
        assert server.http(None, "GET", path, {"Authorization": header}).status_code == 401
    assert server.http(None, "GET", path, params={"token": token}).status_code == 401


def test_a_workspace_admits_only_its_members(server):
    for principal, status in [("admin", 200), ("nobody", 403)]:
        reply = server.http(principal, "GET", f"{UNITY}/catalogs", {"x-lakewarden-workspace": "prod"})
        assert reply.status_code == status


def test_a_session_is_only_for_the_principal_who_began_it(server):
    session = server.http("admin", "POST", SQL, json={"statements": ["USE c.s"]}).json()["end"]["session"]
    script = {"statements": ["SELECT * FROM t"], "session": session}
    assert "batch" in server.http("admin", "POST", SQL, json=script).text
    assert server.http("nobody", "POST", SQL, json=script).status_code == 404
    assert server.http("nobody", "GET", f"{OWN}/names", params={"session": session}).status_code == 404


def test_unknown_routes_methods_and_parameters(server):
    for method, path, status in [
        ("GET", "/missing", 404),
        ("GET", f"{UNITY}/volumes", 404),
        ("PUT", SQL, 405),
        ("GET", f"{UNITY}/schemas", 400),
        ("GET", f"{UNITY}/catalogs?max_results=many", 400),
        ("GET", f"{UNITY}/tables/c.s", 400),
        ("GET", f"{UNITY}/catalogs/%00", 400),
        ("GET", f"{UNITY}/catalogs/%FF", 400),
        ("GET", f"{UNITY}/permissions/volume/c.s.v", 400),
        ("GET", "/scim/v2/Users?count=many", 400),
        ("GET", f"{EXPLORER}/missing", 404),
        ("GET", f"{EXPLORER}/query", 405),
        ("GET", f"{EXPLORER}/children?after=nonsense", 400),
        ("GET", f"{EXPLORER}/object?kind=volume&name=c.s.t", 400),
        ("GET", f"{EXPLORER}/object?kind=table&name=c.s.missing", 404),
        ("GET", f"{EXPLORER}/lineage", 400),
        ("GET", f"{EXPLORER}/search?q=a&q=b", 400),
        ("GET", f"{EXPLORER}/search?q={'a' * 1_001}", 413),
    ]:
        reply = server.http("admin", method, path)
        assert (reply.status_code, is_error(reply)) == (status, True), path


@pytest.mark.parametrize(
    "body", [b"", b'{"name": ', b"null", b"7", b'{"\xff": 1}', b"[" * 50_000], ids=lambda body: str(body[:12])
)
def test_malformed_json(server, body):
    for method, path in WITH_BODY:
        reply = send(server, "admin", method, path, body)
        assert (reply.status_code, is_error(reply)) == (400, True), (method, path)


def test_deeply_nested_sql_and_types_fail_alone(server):
    with pytest.raises(Refused):
        sql(server, "nobody", "SELECT " + "(" * 30_000 + "1" + ")" * 30_000)
    deep = [{"name": "a", "type_text": "array<" * 8_000 + "int" + ">" * 8_000}]
    reply = send(server, "nobody", "POST", f"{UNITY}/tables", NEW | {"table_type": "MANAGED", "columns": deep})
    assert 400 <= reply.status_code < 500
    assert sql(server, "nobody", "SELECT 1") == [(1,)]


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    for path, length in [(SQL, REQUEST_LIMIT + 1), ("/scim/v2/Users", 1 << 40), (f"{OWN}/import", (1 << 20) + 1)]:
        with begin(server, "admin", path, length) as connection:
            reply = connection.getresponse()
            assert (reply.status, b"LIMIT_EXCEEDED" in reply.read()) == (413, True)


def test_the_limit_holds_for_a_body_of_undeclared_length(server):
    body = b'{"statements": []}'.ljust(REQUEST_LIMIT)
    assert server.http("nobody", "POST", SQL, data=iter([body])).status_code == 200
    assert server.http("nobody", "POST", SQL, data=iter([body + b" "])).status_code == 413
    listed = json.dumps({"root": "", "files": [["a.csv", 2 << 20]], "options": json.loads(import_of({}))["options"]})
    assert server.http("admin", "POST", f"{OWN}/import", data=iter([listed.encode() + b"\n"])).status_code == 413


def test_an_upload_reaches_no_file_of_the_server(server):
    private, planted = server.data / "private.csv", server.data / "planted.csv"
    private.write_text("word\nsecret\n")
    bodies = [import_of({name: "id\n1\n"}) for name in [str(planted), "../" * 9 + str(planted), "", "."]]
    bodies += [import_of({}, url=url) for url in [str(private), private.as_uri(), f"{server.url}/health"]]
    whole = import_of({"a.csv": "id\n1\n"})
    for body in [*bodies, whole[:-1], whole + b"2\n"]:
        assert send(server, "admin", "POST", f"{OWN}/import", body).status_code == 400, body
    assert not planted.exists()
    assert sql(server, "admin", "SHOW TABLES IN c.s LIKE 'new'") == []


def test_an_import_is_refused_before_its_files_are_taken(server):
    body = import_of({"a.csv": "id\n" + "1\n" * 1_000})
    with begin(server, "nobody", f"{OWN}/import", len(body), body[:-100]) as connection:
        assert connection.getresponse().status == 403


@pytest.mark.parametrize(
    "start", [b"\x00\xff\x13 nonsense\r\n\r\n", b"GET /health HTTP/1.1\r\nA: " + b"a" * (1 << 20)], ids=len
)
def test_what_is_not_http_ends_only_its_connection(server, start):
    with socket.create_connection(("127.0.0.1", server.ports["http"]), timeout=60) as client:
        try:
            client.sendall(start)
            assert client.recv(12) in (b"HTTP/1.1 400", b"HTTP/1.1 431", b"")
        except ConnectionError:
            pass
    assert server.http(None, "GET", "/health").ok


def test_stalled_clients_hold_up_nobody_and_are_dropped(server):
    """It takes as long as the server's patience, which is 30 seconds."""
    with ExitStack() as stack:
        strangers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=90))
            for port in server.ports.values()
            for _ in range(10)
        ]
        for stranger in strangers[::2]:
            stranger.sendall(b"GET /")
        in_body = stack.enter_context(begin(server, "nobody", SQL, 100, b"{"))
        body = import_of({"a.csv": "id\n1\n2\n"})
        in_upload = stack.enter_context(begin(server, "admin", f"{OWN}/import", len(body), body[:-2]))

        assert sql(server, "nobody", "SELECT 1") == [(1,)]
        for stranger in strangers:
            wait_until(lambda stranger=stranger: stranger.recv(4096) == b"")
        assert (in_body.getresponse().status, in_upload.getresponse().status) == (504, 504)
    assert sql(server, "admin", "SHOW TABLES IN c.s LIKE 'new'") == []

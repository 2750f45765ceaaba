"""What the keys of a loaded table open, and how everything else is refused."""

import time

import pytest

from http_sql import bearer, holder_of, sql, wait_until
from iceberg_clients import PLANNERS, connect, copies, data_path, fetch, ids, load, path_of, send, signed
from replicas import Program, Replica
from served import Served

WORLD = """
CREATE USER ann; CREATE USER bob; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;
CREATE TABLE orders AS SELECT 1 AS id; CREATE TABLE salaries AS SELECT 2 AS id
"""
REFUSAL = (
    403,
    (
        b'<?xml version="1.0" encoding="UTF-8"?><Error><Code>AccessDenied</Code>'
        b"<Message>These keys do not open this file now. Load the table again.</Message></Error>"
    ),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("keys")) as served:
        served.admin(WORLD)
        yield served


@pytest.fixture(scope="module")
def keys(server):
    return load(server, "ann", "orders").config


@pytest.fixture(scope="module")
def path(server):
    return data_path(load(server, "ann", "orders"))


def changed(text, at):
    return text[:at] + ("1" if text[at] == "0" else "0") + text[at:][1:]


def test_keys_open_a_file_whole_and_in_ranges(server, keys, path):
    status, body = fetch(server, keys, path)
    assert (status, body[:4]) == (200, b"PAR1")
    assert fetch(server, keys, path, "HEAD") == (200, b"")
    for span, part in {"2-9": body[2:10], "-8": body[-8:], "5-": body[5:], "5-999999": body[5:]}.items():
        assert fetch(server, keys, path, headers={"Range": f"bytes={span}"}) == (206, part)
    assert fetch(server, keys, path, headers={"Range": "bytes=999999-"}).status == 416


@pytest.mark.parametrize(("principal", "table"), [("bob", "orders"), ("admin", "orders"), ("ann", "salaries")])
def test_keys_open_nothing_of_another_principal_or_table(server, keys, principal, table):
    other = load(server, principal, table)
    file = data_path(other)
    assert fetch(server, other.config, file).status == 200
    for path in [
        file,
        changed(file, -9),
        path_of(other.metadata_location),
        path_of(other.current_snapshot().manifest_list),
    ]:
        assert fetch(server, keys, path) == REFUSAL


@pytest.mark.parametrize("part", ["s3.access-key-id", "s3.secret-access-key", "s3.session-token"])
def test_a_changed_or_borrowed_part_of_the_keys_is_refused(server, keys, path, part):
    for value in changed(keys[part], 20), keys[part][:-4], load(server, "ann", "orders").config[part]:
        assert fetch(server, keys | {part: value}, path) == REFUSAL


def test_a_changed_or_missing_signature_is_refused(server, keys, path):
    good = signed(server.url + path, keys)
    assert send(server, path, good).status == 200
    wrong = [
        good | {"Authorization": changed(good["Authorization"], -1)},
        good | {"X-Amz-Date": "20200101T000000Z"},
        good | {"Host": "localhost"},
        {name: value for name, value in good.items() if name != "Authorization"},
        signed(server.url + changed(path, -9), keys),
        signed(server.url + path, keys, "HEAD"),
        bearer(server.token("ann")),
        {},
    ]
    assert [send(server, path, headers) for headers in wrong] == [REFUSAL] * len(wrong)


def test_a_path_outside_the_snapshot_is_refused(server, keys, path):
    folder, name = path.rsplit("/", 1)
    other = data_path(load(server, "bob", "orders")).split("/", 2)[2]
    tails = [f"../{other}", f"..%2F{other}", f"%2e%2e/{other}", "../../../secrets.key", "..%2f..%2f..%2fsecrets.key"]
    tails += ["..", ".", "", f"/{name}", f"./{name}", f"{name}/", f"{name}%00", "..%5Csecrets.key"]
    paths = [f"{folder}/{tail}" for tail in tails]
    paths += [folder, f"{folder}%2F..%2F{other}", "/lakewarden-iceberg/../secrets.key"]
    assert {each: fetch(server, keys, each) for each in paths} == dict.fromkeys(paths, REFUSAL)


def test_a_file_that_the_snapshot_lacks_is_not_found(server, keys, path):
    status, body = fetch(server, keys, changed(path, -9))
    assert status == 404 and b"NoSuchKey" in body and str(server.home).encode() not in body


def test_keys_neither_list_nor_write(server, keys, path):
    before = fetch(server, keys, path)
    for bucket in "/lakewarden-iceberg?list-type=2", "/lakewarden-iceberg/?list-type=2":
        status, body = fetch(server, keys, bucket)
        assert 400 <= status < 500 and path.split("/")[2].encode() not in body
    assert [fetch(server, keys, path, method).status for method in ["PUT", "POST", "DELETE"]] == [405] * 3
    assert fetch(server, keys, path) == before


def test_keys_are_no_token_and_are_in_no_log(server, keys, path):
    assert fetch(server, keys, path).status == 200
    assert holder_of(server, keys["s3.session-token"]) is None
    kept = server.log_file.read_text() + repr(sql(server, "admin", "SELECT * FROM system.access.audit"))
    assert keys["s3.secret-access-key"] not in kept and keys["s3.session-token"] not in kept


def test_expired_keys_are_refused_and_a_new_load_gives_new_ones(tmp_path):
    with Served(tmp_path, iceberg_key_seconds=3) as server:
        server.admin(WORLD)
        path = data_path(load(server, "ann", "orders"))
        keys = load(server, "ann", "orders").config
        expires_at = int(keys["s3.session-token-expires-at-ms"]) / 1000
        assert expires_at <= time.time() + 3
        wait_until(lambda: time.time() > expires_at)
        assert fetch(server, keys, path) == REFUSAL
        assert fetch(server, load(server, "ann", "orders").config, path).status == 200


def test_the_public_url_is_the_endpoint(tmp_path):
    with Served(tmp_path, public_url="http://127.0.0.1:1") as server:
        server.admin(WORLD)
        assert load(server, "ann", "orders").config["s3.endpoint"] == "http://127.0.0.1:1"


def test_replicas_serve_each_others_keys_and_copies(database, tmp_path):
    shared = Program(tmp_path / "shared", metastore=database)
    shared.output("sql", WORLD)
    tokens = {name: shared.token(name) for name in ["admin", "ann"]}
    with Replica(tmp_path / "a", database, tokens) as a, Replica(tmp_path / "b", database, tokens) as b:
        for name, planner, rows in zip(["orders", "salaries"], PLANNERS, [[1], [2]], strict=True):
            table = connect(a.url, tokens["ann"], planner).load_table(("default", name))
            table.io.properties["s3.endpoint"] = b.url
            assert ids(table) == rows
        path = data_path(table)
        assert path == data_path(load(b, "ann", "salaries")) and len(copies(shared)) == 2
        assert fetch(a, table.config, path) == fetch(b, table.config, path) != REFUSAL
        sql(a, "admin", "REVOKE SELECT ON CATALOG main FROM `account users`")
        assert fetch(b, table.config, path) == REFUSAL

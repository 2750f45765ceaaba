"""The download of `policy.wasm`. The tests are few and long, since each compilation is slow in an unoptimized build."""

import hashlib
import json

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

MODULE = "/api/lakewarden/v1/policy.wasm"
SIGNATURE_HEADER = b"\x00\x55\x14lakewarden.signature"
TWO_CATALOGS = """
CREATE USER ann; CREATE USER bob; CREATE USER unasked_user;
CREATE CATALOG other; CREATE SCHEMA other.s; CREATE TABLE other.s.faraway_table (id INT);
CREATE TABLE anns_table (id INT); CREATE TABLE bobs_table (id INT); CREATE TABLE ungranted_table (id INT);
GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann, bob, unasked_user;
GRANT SELECT ON anns_table TO ann, unasked_user; GRANT SELECT ON bobs_table TO bob;
GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG other TO ann;
"""


def manifest_of(server, reply):
    file = server.folder / "policy.wasm"
    file.write_bytes(reply.content)
    return json.loads(server.call("policy", "inspect", file, "--format", "json").stdout)


def verify(module, key):
    """As docs/module-interface.md says to."""
    signed, header, signature = module[:-87], module[-87:-64], module[-64:]
    assert header == SIGNATURE_HEADER
    message = b"lakewarden policy module 1:" + hashlib.sha256(signed).digest()
    Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, message)


def test_the_module_goes_to_those_named_and_follows_the_policies(server):
    server.admin("CREATE USER ann; CREATE SERVICE PRINCIPAL adapter")
    assert server.http("adapter", "GET", MODULE).status_code == 403
    server.admin("GRANT READ POLICIES ON METASTORE TO adapter")

    first = server.http("adapter", "GET", MODULE)
    assert first.status_code == 200, first.text
    assert (first.headers["Content-Type"], first.content[:4]) == ("application/wasm", b"\0asm")
    assert "private" in first.headers["Cache-Control"]
    assert server.token("adapter").encode() not in first.content
    tag = first.headers["ETag"]
    for held in [tag, f"W/{tag}", f'"other", {tag}']:
        same = server.http("adapter", "GET", MODULE, {"If-None-Match": held})
        assert (same.status_code, same.headers["ETag"], same.content) == (304, tag, b"")

    server.admin("CREATE USER newcomer; REVOKE READ POLICIES ON METASTORE FROM adapter")
    assert server.http("adapter", "GET", MODULE, {"If-None-Match": tag}).status_code == 403
    second = server.http("admin", "GET", MODULE, {"If-None-Match": tag})
    assert second.status_code == 200
    assert second.headers["ETag"] != tag

    manifest, key = manifest_of(server, second), server.call("policy", "key").stdout.strip()
    assert manifest["principals"] == manifest_of(server, first)["principals"] + 1
    assert (manifest["signed_by"], manifest["slice"], manifest["wasm_functions"]) == (key, None, False)
    verify(second.content, key)
    with pytest.raises(InvalidSignature):
        verify(second.content[:-87] + first.content[-87:], key)


def test_parameters_ask_for_a_slice(server):
    server.admin(TWO_CATALOGS)
    key = server.call("policy", "key").stdout.strip()
    names = {"anns_table", "bobs_table", "ungranted_table", "faraway_table", "unasked_user"}
    tags = {}
    for query, catalogs, principals, held in [
        ("catalog=main", ["main"], [], names - {"faraway_table"}),
        ("principal=ann", [], ["ann"], {"anns_table", "faraway_table"}),
        ("catalog=main&principal=ann&principal=bob", ["main"], ["ann", "bob"], {"anns_table", "bobs_table"}),
    ]:
        reply = server.http("admin", "GET", f"{MODULE}?{query}", {"If-None-Match": ", ".join(tags.values())})
        assert reply.status_code == 200, reply.text
        assert manifest_of(server, reply)["slice"] == {"catalogs": catalogs, "principals": principals}
        assert {name for name in names if name.encode() in reply.content} == held
        verify(reply.content, key)
        tags[query] = reply.headers["ETag"]
    for query, tag in tags.items():
        assert server.http("admin", "GET", f"{MODULE}?{query}", {"If-None-Match": tag}).status_code == 304


def test_a_slice_that_cannot_be_given(server):
    server.admin("CREATE USER ann")
    for caller, query, status in [
        ("admin", "catalog=missing", 404),
        ("admin", "principal=missing", 404),
        ("admin", "catalog=", 400),
        ("admin", "catalogs=main", 400),
        ("admin", "wasm_functions=true", 400),
        # Even her own slice holds the bodies of her masks.
        ("ann", "principal=ann", 403),
        ("ann", "catalog=missing", 403),
    ]:
        reply = server.http(caller, "GET", f"{MODULE}?{query}")
        assert (reply.status_code, "error_code" in reply.json()) == (status, True), query

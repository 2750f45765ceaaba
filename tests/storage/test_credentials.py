"""Which identity reaches the store, and what it may do there."""

import re
from urllib.parse import parse_qs

from azurite import Azurite, sas_token
from lake import Lake, azure_credential, credential
from s3 import KEYS, OTHER_KEYS, Keys, Minio, Proxy, Reply, Request
from sts import ROLE

ROUND_TRIP = "CREATE TABLE t AS SELECT 1 AS id; INSERT INTO t VALUES (2); SELECT * FROM t"
OPERATIONS = ["LIST", "READ", "WRITE", "CONDITIONAL WRITE", "DELETE"]


def signer(request: Request) -> str:
    return request.headers.get("authorization", "").partition("Credential=")[2].partition("/")[0]


def validate(lake: Lake, what: str = "EXTERNAL LOCATION lake") -> dict[str, str]:
    return {operation: result for operation, result, _ in lake.rows(f"VALIDATE {what}")}


def set_ambient(lake: Lake, keys: Keys, proxy: Proxy) -> None:
    """A client that looks further for an identity asks the proxy, and not the machine's metadata service."""
    lake.environment |= {
        "AWS_ACCESS_KEY_ID": keys.id,
        "AWS_SECRET_ACCESS_KEY": keys.secret,
        "AWS_METADATA_ENDPOINT": proxy.endpoint,
    }


def test_an_assumed_role_signs_every_request(s3_lake: Lake, proxy: Proxy) -> None:
    s3_lake.register(credential(proxy.endpoint, role_arn=ROLE, external_id="tenant-7"))
    assert s3_lake.rows(ROUND_TRIP) == [(1,), (2,)]
    (asked, granted), *others = proxy.seen
    form = parse_qs(asked.body.decode())
    assert (form["Action"], form["RoleArn"], form["ExternalId"]) == (["AssumeRole"], [ROLE], ["tenant-7"])
    assert signer(asked) == KEYS.id and granted
    keys = dict(re.findall(r"<(AccessKeyId|SecretAccessKey|SessionToken)>([^<]+)", granted.body.decode()))
    used = {(signer(request), request.headers.get("x-amz-security-token")) for request, _ in others}
    assert used == {(keys["AccessKeyId"], keys["SessionToken"])}
    s3_lake.secrets += keys.values()
    s3_lake.assert_keeps_secrets()


def test_a_refused_role_does_not_fall_back_on_the_keys(s3_lake: Lake, proxy: Proxy) -> None:
    s3_lake.register(credential(proxy.endpoint, role_arn=ROLE))
    proxy.answer = lambda request: Reply.error(403, "AccessDenied", request.headers["authorization"])
    assert f"the role {ROLE} cannot be assumed: AccessDenied" in s3_lake.error(ROUND_TRIP)
    assert all(b"Action=AssumeRole" in request.body for request, _ in proxy.seen)


def test_a_session_token(s3_lake: Lake, minio: Minio) -> None:
    granted = minio.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    keys, token = Keys(granted["AccessKeyId"], granted["SecretAccessKey"]), granted["SessionToken"]
    s3_lake.secrets += [keys.id, keys.secret, token]
    s3_lake.register(credential(minio.endpoint, keys, session_token=token))
    assert s3_lake.rows(ROUND_TRIP) == [(1,), (2,)]
    s3_lake.assert_keeps_secrets()


def test_a_sas_token_does_what_it_permits(azure_lake: Lake, azurite: Azurite) -> None:
    writing, reading = sas_token(), sas_token("rl")
    azure_lake.secrets += [token.partition("sig=")[2] for token in (writing, reading)]
    azure_lake.register(azure_credential(azurite.endpoint, sas_token=writing))
    assert azure_lake.rows(ROUND_TRIP) == [(1,), (2,)]
    assert validate(azure_lake) == dict.fromkeys(OPERATIONS, "PASS")

    azure_lake.sql(f"ALTER STORAGE CREDENTIAL lake_key {azure_credential(azurite.endpoint, sas_token=reading)}")
    assert "refused the credential" in azure_lake.error("INSERT INTO t VALUES (3)")
    assert azure_lake.rows("SELECT * FROM t") == [(1,), (2,)]
    assert validate(azure_lake) == dict(zip(OPERATIONS, ["PASS", "PASS", "FAIL", "SKIP", "SKIP"], strict=True))
    azure_lake.assert_keeps_secrets()


def test_new_keys_hold_from_the_next_statement(s3_lake: Lake, minio: Minio) -> None:
    s3_lake.register()
    rotate = f"ALTER STORAGE CREDENTIAL lake_key {credential(minio.endpoint, OTHER_KEYS)}"
    assert "refused the credential" in s3_lake.error(f"{ROUND_TRIP}; {rotate}; INSERT INTO t VALUES (3)")
    back = f"ALTER STORAGE CREDENTIAL lake_key {credential(minio.endpoint)}"
    # The first query keeps its snapshot, with the keys of that time.
    assert "refused the credential" in s3_lake.error(f"{back}; SELECT * FROM t; {rotate}; SELECT * FROM t")
    assert s3_lake.rows(f"{back}; SELECT * FROM t") == [(1,), (2,)]
    s3_lake.assert_keeps_secrets()


def test_a_credential_with_keys_ignores_the_environment(s3_lake: Lake, minio: Minio, proxy: Proxy) -> None:
    set_ambient(s3_lake, OTHER_KEYS, proxy)
    s3_lake.environment |= {"AWS_SESSION_TOKEN": "ambient-token", "AWS_ENDPOINT_URL_S3": proxy.endpoint}
    s3_lake.register()
    assert s3_lake.rows(ROUND_TRIP) == [(1,), (2,)]

    # Nor does the environment help out when the keys are wrong.
    set_ambient(s3_lake, KEYS, proxy)
    del s3_lake.environment["AWS_SESSION_TOKEN"]
    rotate = f"ALTER STORAGE CREDENTIAL lake_key {credential(minio.endpoint, OTHER_KEYS)}"
    assert "refused the credential" in s3_lake.error(f"{rotate}; SELECT * FROM t")
    assert proxy.seen == []


def test_the_machine_identity_is_used_when_asked_for(s3_lake: Lake, proxy: Proxy) -> None:
    set_ambient(s3_lake, KEYS, proxy)
    s3_lake.register(credential(proxy.endpoint, None, use_machine_identity="true"))
    assert s3_lake.rows(ROUND_TRIP) == [(1,), (2,)]
    assert {signer(request) for request, _ in proxy.seen} == {KEYS.id}
    set_ambient(s3_lake, OTHER_KEYS, proxy)
    assert "refused the credential" in s3_lake.error("SELECT * FROM t")
    s3_lake.assert_keeps_secrets()


def test_validate_passes_and_leaves_no_file(lake: Lake) -> None:
    assert validate(lake) == dict.fromkeys(OPERATIONS, "PASS")
    assert lake.files(lake.root) == []


def test_validate_tells_what_does_not_work(s3_lake: Lake, proxy: Proxy) -> None:
    s3_lake.register(credential(proxy.endpoint), managed=False)
    s3_lake.put("a.csv", "id\n1\n")
    denied = Reply.error(403, "AccessDenied")
    proxy.answer = lambda request: proxy.forward(request) if request.method in ("GET", "HEAD") else denied
    expected = dict(zip(OPERATIONS, ["PASS", "PASS", "FAIL", "SKIP", "SKIP"], strict=True))
    assert validate(s3_lake) == expected
    assert validate(s3_lake, "STORAGE CREDENTIAL lake_key ON '$LAKE'") == expected

    # A store that ignores the condition of a write.
    proxy.answer = lambda request: (
        Reply(200, [("ETag", '"1"')], b"") if "if-none-match" in request.headers else proxy.forward(request)
    )
    assert validate(s3_lake) == dict.fromkeys(OPERATIONS, "PASS") | {"CONDITIONAL WRITE": "FAIL"}


def test_a_read_only_location_is_never_written(lake: Lake) -> None:
    lake.sql(f"{ROUND_TRIP}; CREATE TABLE e LOCATION '$LAKE/e' AS SELECT 1 AS id")
    before = lake.files(lake.root)
    assert lake.rows("ALTER EXTERNAL LOCATION lake SET READ ONLY; SELECT * FROM t") == [(1,), (2,)]
    for statement in [
        "INSERT INTO t VALUES (3)",
        "DELETE FROM e",
        "OPTIMIZE t",
        "VACUUM e",
        "ALTER TABLE e ADD COLUMN note STRING",
        "CREATE TABLE u AS SELECT 1 AS id",
        "CREATE TABLE u (id INT) LOCATION '$LAKE/u'",
        "COPY t TO '$LAKE/out.csv'",
    ]:
        error = lake.error(statement)
        assert error.startswith("[PERMISSION_DENIED]") and "read-only" in error, f"{statement}\n=> {error}"
    assert validate(lake) == dict(zip(OPERATIONS, ["PASS", "PASS", "SKIP", "SKIP", "SKIP"], strict=True))
    assert lake.files(lake.root) == before
    assert lake.rows("ALTER EXTERNAL LOCATION lake SET READ WRITE; DELETE FROM e; SELECT * FROM e") == []

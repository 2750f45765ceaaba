"""A fault gives a clear error and leaves the table whole. `Lake.run` looks for secrets in every output."""

import os
import sys
from pathlib import Path

import pytest

from azurite import OTHER_ACCOUNT_KEY, Azurite, sas_token
from lake import Lake, azure_credential, credential
from s3 import KEYS, OTHER_KEYS, Keys, Minio, Proxy, Reply, Request

CREATE = "CREATE TABLE t AS SELECT 1 AS id, 0 AS n"
UPDATE = "UPDATE t SET n = n + 1"

# Runs its arguments as a program whose files cannot grow beyond 512 KiB.
FULL_DISK = """
import os, resource, signal, sys
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (512 << 10, 512 << 10))
os.execvp(sys.argv[1], sys.argv[1:])
"""


def assert_is_refused(lake: Lake, code: str) -> None:
    for statement in CREATE, "SELECT * FROM read_files('$LAKE/in/')", "COPY (SELECT 1) TO '$LAKE/out.csv'":
        error = lake.error(statement)
        assert error.startswith("[IO_ERROR]") and "refused the credential" in error, error
    assert code in str(lake.rows("VALIDATE EXTERNAL LOCATION lake"))
    assert lake.rows("SHOW TABLES") == []
    lake.assert_keeps_secrets()


@pytest.mark.parametrize(
    ("keys", "code"),
    [(Keys(KEYS.id, OTHER_KEYS.secret), "SignatureDoesNotMatch"), (OTHER_KEYS, "InvalidAccessKeyId")],
    ids=["secret", "id"],
)
def test_a_wrong_key(s3_lake: Lake, minio: Minio, keys: Keys, code: str) -> None:
    s3_lake.register(credential(minio.endpoint, keys))
    assert_is_refused(s3_lake, code)


@pytest.mark.parametrize(
    "secret",
    [{"account_key": OTHER_ACCOUNT_KEY}, {"sas_token": sas_token(expiry="2020-01-01T00:00:00Z")}],
    ids=["account_key", "expired_sas_token"],
)
def test_a_wrong_key_to_azure(azure_lake: Lake, azurite: Azurite, secret: dict[str, str]) -> None:
    azure_lake.secrets += [value.rpartition("sig=")[2] for value in secret.values()]
    azure_lake.register(azure_credential(azurite.endpoint, **secret))
    assert_is_refused(azure_lake, "AuthorizationFailure")


def test_a_missing_bucket(cloud_lake: Lake) -> None:
    bucket = cloud_lake.root.rpartition("/")[0].replace("//lake", "//no-such-bucket")
    cloud_lake.root = f"{bucket}/lake"
    cloud_lake.register()
    for statement in CREATE, "CREATE TABLE t LOCATION '$LAKE/t'", "SELECT * FROM read_files('$LAKE/a.csv')":
        error = cloud_lake.error(statement)
        assert error.startswith(f"[IO_ERROR] {bucket}") and "bucket does not exist" in error, error
    assert cloud_lake.rows("SHOW TABLES") == []
    cloud_lake.assert_keeps_secrets()


def test_a_store_that_repeats_the_request_in_its_error(s3_lake: Lake, proxy: Proxy) -> None:
    s3_lake.register(credential(proxy.endpoint))
    s3_lake.sql(CREATE)
    proxy.answer = lambda request: Reply.error(400, "AuthorizationHeaderMalformed", request.headers["authorization"])
    assert "AuthorizationHeaderMalformed" in s3_lake.error("SELECT * FROM t")
    assert KEYS.id in proxy.seen[-1][0].headers["authorization"]


@pytest.mark.parametrize("moment", [".parquet", ".json"], ids=["at_the_data", "at_the_commit"])
def test_a_store_that_goes_away_mid_write(cloud_lake: Lake, cloud_proxy: Proxy, moment: str) -> None:
    cloud_lake.sql(CREATE)
    is_gone = False

    def go_away(request: Request) -> Reply | None:
        nonlocal is_gone
        is_gone |= request.method == "PUT" and request.path.endswith(moment)
        return None if is_gone else cloud_proxy.forward(request)

    cloud_proxy.answer = go_away
    error = cloud_lake.error(UPDATE)
    assert error.startswith(f"[IO_ERROR] {cloud_lake.root}") and "cannot be reached" in error, error
    assert ("may have landed" in error) == (moment == ".json")
    cloud_proxy.answer = cloud_proxy.forward
    assert cloud_lake.rows(f"{UPDATE}; SELECT * FROM t") == [(1, 1)]
    cloud_lake.assert_keeps_secrets()


@pytest.mark.parametrize("instead", [Reply.error(500, "InternalError"), None], ids=["500", "cut"])
@pytest.mark.parametrize(
    ("statement", "table", "expected"),
    [
        (UPDATE, "t", [(1, 1)]),
        ("INSERT INTO t VALUES (2, 0)", "t", [(1, 0), (2, 0)]),
        ("CREATE TABLE u AS SELECT * FROM t", "u", [(1, 0)]),
    ],
    ids=["update", "insert", "create"],
)
def test_a_commit_whose_reply_is_lost_applies_once(
    cloud_lake: Lake,
    cloud_proxy: Proxy,
    instead: Reply | None,
    statement: str,
    table: str,
    expected: list[tuple[int, int]],
) -> None:
    cloud_lake.sql(CREATE)
    lost: list[Reply | None] = []

    def lose_one(request: Request) -> Reply | None:
        reply = cloud_proxy.forward(request)
        if lost or not request.is_commit:
            return reply
        lost.append(reply)
        return instead

    cloud_proxy.answer = lose_one
    done = cloud_lake.run(cloud_lake.sql_command(statement))
    assert [reply and reply.status for reply in lost] in ([200], [201])
    if instead is None and done.returncode == 1:
        # A request that got no reply need not be sent again, but then the doubt must be told.
        assert "may have landed" in done.stderr
        if table == "u":
            assert [dict(row)["tableName"] for row in cloud_lake.sql("SHOW TABLES")[0]] == ["t"]
            return
    else:
        assert done.returncode == 0, done.stderr
    assert cloud_lake.rows(f"SELECT * FROM {table}") == expected


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
@pytest.mark.parametrize(
    "statement",
    ["INSERT INTO t {}", "INSERT OVERWRITE t {}", "CREATE TABLE u AS {}", "COPY ({}) TO '$LAKE/out.csv'"],
    ids=["insert", "overwrite", "create", "copy_to"],
)
def test_a_full_disk(lake: Lake, statement: str) -> None:
    lake.sql("CREATE TABLE t AS SELECT 'first' AS text")
    before = lake.files(lake.root)
    big = statement.format("SELECT md5(CAST(id AS STRING)) AS text FROM range(60000)")
    done = lake.run([sys.executable, "-c", FULL_DISK, *lake.sql_command(big)])
    assert done.returncode == 1
    assert done.stderr.startswith("[IO_ERROR]") and "File too large" in done.stderr, done.stderr
    tables, rows = lake.sql("SHOW TABLES; SELECT * FROM t")
    assert [dict(row)["tableName"] for row in tables] == ["t"]
    assert [row.values() for row in rows] == [("first",)]
    assert lake.files(lake.root) == before


@pytest.mark.parametrize("is_default", [True, False], ids=["in_the_home", "named"])
def test_a_missing_or_different_key_file(s3_lake: Lake, tmp_path: Path, is_default: bool) -> None:
    file = s3_lake.home / "secrets.key" if is_default else tmp_path / "elsewhere.key"
    if not is_default:
        s3_lake.environment["LAKEWARDEN_KEY_FILE"] = str(file)
    s3_lake.register()
    s3_lake.sql(CREATE)
    key, other = file.read_text(), "5a" * 32
    assert file.stat().st_mode & 0o077 == 0
    assert (s3_lake.home / "secrets.key").exists() == is_default
    s3_lake.secrets += [key.strip(), other]

    file.unlink()
    error = s3_lake.error("SELECT * FROM t")
    assert file.name in error and "cannot be read" in error, error
    assert not file.exists()
    s3_lake.assert_keeps_secrets()

    file.write_text(other)
    error = s3_lake.error("SELECT * FROM t")
    assert file.name in error and "does not open the storage credential" in error, error

    file.write_text(key)
    assert s3_lake.rows("SELECT * FROM t") == [(1, 0)]


def test_a_store_that_is_stopped_and_comes_back_with_new_keys(own_minio: Minio, tmp_path: Path) -> None:
    lake = Lake(os.environ["LAKEWARDEN"], tmp_path, own_minio)
    lake.register()
    lake.sql(CREATE)
    own_minio.stop()
    error = lake.error(UPDATE)
    assert error.startswith("[IO_ERROR] s3://") and "cannot be reached" in error, error

    own_minio.start(OTHER_KEYS)
    assert "refused the credential" in lake.error(UPDATE)
    rotate = f"ALTER STORAGE CREDENTIAL lake_key {credential(own_minio.endpoint, OTHER_KEYS)}"
    assert lake.rows(f"{rotate}; {UPDATE}; SELECT * FROM t") == [(1, 1)]
    lake.assert_keeps_secrets()

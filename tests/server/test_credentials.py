"""The secrets that the server hands out: tokens, and temporary keys to a table's folder on S3."""

import datetime
import os
import time

import boto3
import polars as pl
import psycopg
import pytest
from botocore.exceptions import ClientError
from s3 import BUCKET, KEYS, REGION, Minio
from sts import PASSING_FAULTS, REFUSAL, TRIES, Sts
from unitycatalog import client as uc

from http_sql import SQL, Refused, bearer, holder_of, sql, wait_until
from served import Served
from unity_clients import ROOT, Official, polars_catalog, status_of

LAKE = """
CREATE USER reader; CREATE USER writer;
CREATE STORAGE CREDENTIAL key WITH (
    type = 'aws', region = '{region}', endpoint = '{endpoint}', access_key_id = '{id}', secret_access_key = '{secret}');
CREATE EXTERNAL LOCATION lake URL 's3://{bucket}/zone' WITH (STORAGE CREDENTIAL key);
CREATE CATALOG cloud MANAGED LOCATION 's3://{bucket}/zone/managed'; CREATE SCHEMA cloud.s; USE cloud.s;
CREATE TABLE sales LOCATION 's3://{bucket}/zone/sales' AS SELECT 1 AS id;
CREATE TABLE sales_private LOCATION 's3://{bucket}/zone/sales_private' AS SELECT 2 AS id;
CREATE TABLE spaced LOCATION 's3://{bucket}/zone/año 1' AS SELECT 3 AS id;
CREATE TABLE managed AS SELECT 4 AS id;
GRANT USE CATALOG, USE SCHEMA, EXTERNAL USE SCHEMA, SELECT ON CATALOG cloud TO reader, writer;
GRANT MODIFY ON CATALOG cloud TO writer;
"""
FIRST_COMMIT = "_delta_log/00000000000000000000.json"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("credentials")) as served:
        served.admin("CREATE USER ann; CREATE USER bob; CREATE GROUP staff")
        yield served


@pytest.fixture(scope="module")
def minio(server, tmp_path_factory):
    minio = Minio(os.environ["MINIO"], tmp_path_factory.mktemp("minio"))
    try:
        server.admin(LAKE.format(region=REGION, endpoint=minio.endpoint, bucket=BUCKET, id=KEYS.id, secret=KEYS.secret))
        yield minio
    finally:
        minio.stop()


@pytest.fixture
def sts(server, minio):
    """For one test, the location's credential asks this for temporary keys."""
    mock = Sts(minio)
    options = f"type = 'aws', region = '{REGION}', endpoint = '{minio.endpoint}'"
    options += f", access_key_id = '{KEYS.id}', secret_access_key = '{KEYS.secret}'"
    try:
        server.admin(f"ALTER STORAGE CREDENTIAL key WITH ({options}, sts_endpoint = '{mock.endpoint}')")
        yield mock
    finally:
        mock.stop()
        server.admin(f"ALTER STORAGE CREDENTIAL key WITH ({options})")


@pytest.fixture
def storage_options(minio, monkeypatch):
    """A client that got no keys falls back on these wrong ones, and so never looks for a cloud identity."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", minio.endpoint)
    return {"aws_endpoint_url": minio.endpoint, "aws_region": REGION, "aws_allow_http": "true"}


def new_token(server, principal, clauses=""):
    """Its secret and its id."""
    return sql(server, principal, f"CREATE TOKEN {clauses}")[0][:2]


def lend(server, principal, table, operation):
    client = Official(server, principal)
    table_id = client.get_table(f"cloud.s.{table}").table_id
    wanted = uc.GenerateTemporaryTableCredential(table_id=table_id, operation=operation)
    return client.generate_temporary_table_credentials(wanted)


def s3_with(minio, lent):
    keys = lent.aws_temp_credentials
    return boto3.client(
        "s3",
        endpoint_url=minio.endpoint,
        region_name=REGION,
        aws_access_key_id=keys.access_key_id,
        aws_secret_access_key=keys.secret_access_key,
        aws_session_token=keys.session_token,
    )


def assert_denied(call, **arguments):
    with pytest.raises(ClientError, match="AccessDenied"):
        call(Bucket=BUCKET, **arguments)


def test_a_token_is_in_no_file_of_the_home_and_in_no_log(server):
    token = server.token("ann")
    assert holder_of(server, token) == "ann"
    assert holder_of(server, token + "0") is None
    with server.postgres("ann") as connection:
        made = connection.execute("CREATE TOKEN").fetchone()[0]
    with server.flight("ann") as connection, connection.cursor() as cursor:
        assert cursor.execute(f"SELECT '{made}'").fetchone() == (made,)
    server.http(None, "POST", f"/v1/data/trino/allow?token={token}", json={})
    wait_until(lambda: any("trino" in line.get("route", "") for line in server.log()))

    files = [server.log_file, *(file for file in server.home.rglob("*") if file.is_file())]
    assert server.home / "metastore.db" in files
    for secret in [token.removeprefix("lwt_"), made.removeprefix("lwt_")]:
        assert not [file for file in files if secret.encode() in file.read_bytes()]
        assert not [file for file in files if bytes.fromhex(secret) in file.read_bytes()]


def test_tokens_are_listed_to_their_holder_and_to_admins(server):
    token, token_id = new_token(server, "ann", "COMMENT 'laptop' LIFETIME 2 DAYS")
    server.token("bob")
    listed = sql(server, "ann", "SHOW TOKENS")
    ((_, holder, created, expires, comment),) = [row for row in listed if row[0] == token_id]
    assert (holder, comment) == ("ann", "laptop")
    assert (datetime.datetime.fromisoformat(expires) - datetime.datetime.fromisoformat(created)).days == 2
    assert {row[1] for row in listed} == {"ann"}
    assert token not in str(listed)
    assert {row[1] for row in sql(server, "admin", "SHOW TOKENS")} >= {"admin", "ann", "bob"}
    assert sql(server, "admin", "SHOW TOKENS FOR ann") == listed


@pytest.mark.parametrize("statement", ["CREATE TOKEN FOR admin", "CREATE TOKEN FOR missing", "SHOW TOKENS FOR bob"])
def test_the_tokens_of_others_are_for_admins(server, statement):
    with pytest.raises(Refused, match="PERMISSION_DENIED"):
        sql(server, "ann", statement)


@pytest.mark.parametrize("clauses", ["FOR staff", "LIFETIME 0 DAYS", "LIFETIME 731 DAYS", f"LIFETIME {2**62} DAYS"])
def test_a_token_is_for_one_principal_and_a_bounded_time(server, clauses):
    with pytest.raises(Refused, match="INVALID_ARGUMENT"):
        new_token(server, "admin", clauses)


def test_a_token_is_revoked_by_its_holder_or_an_admin(server):
    for revoker in ["ann", "admin"]:
        token, token_id = new_token(server, "ann")
        with pytest.raises(Refused, match="TOKEN_NOT_FOUND"):
            sql(server, "bob", f"DROP TOKEN {token_id}")
        assert holder_of(server, token) == "ann"
        sql(server, revoker, f"DROP TOKEN {token_id}")
        assert holder_of(server, token) is None


def test_a_revoke_reaches_an_open_connection(server):
    token, token_id = new_token(server, "ann")
    with server.postgres("ann", password=token) as connection:
        assert connection.execute("SELECT 1", prepare=True).fetchone() == (1,)
        server.admin(f"DROP TOKEN {token_id}")
        with pytest.raises(psycopg.Error, match="revoked"):
            connection.execute("SELECT 1", prepare=True)


def test_a_token_expires_even_on_an_open_connection(server):
    token, token_id = new_token(server, "ann", "LIFETIME 5 SECONDS")
    with server.postgres("ann", password=token) as connection:
        wait_until(lambda: holder_of(server, token) is None)
        with pytest.raises(psycopg.Error, match="expired"):
            connection.execute("SELECT 1")
    assert token_id not in [row[0] for row in sql(server, "ann", "SHOW TOKENS")]


def test_a_token_ends_with_its_principal_and_tells_no_cause(server):
    sql(server, "admin", "CREATE USER paused", "CREATE USER again")
    tokens = [new_token(server, "admin", f"FOR {name}")[0] for name in ["paused", "again"]]
    sql(server, "admin", "ALTER USER paused DEACTIVATE", "DROP USER again", "CREATE USER again")
    replies = [server.http(None, "POST", SQL, bearer(token)) for token in [*tokens, "lwt_" + "0" * 64]]
    assert {(reply.status_code, reply.text) for reply in replies} == {(401, replies[0].text)}


def test_keys_to_read_open_only_the_folder_of_their_table(server, minio):
    lent = lend(server, "reader", "sales", "READ")
    assert lent.url == f"s3://{BUCKET}/zone/sales"
    assert 0 < lent.expiration_time / 1000 - time.time() <= 3600
    s3 = s3_with(minio, lent)
    assert b"metaData" in s3.get_object(Bucket=BUCKET, Key=f"zone/sales/{FIRST_COMMIT}")["Body"].read()
    assert s3.list_objects_v2(Bucket=BUCKET, Prefix="zone/sales/")["KeyCount"] >= 2

    assert_denied(s3.get_object, Key=f"zone/sales_private/{FIRST_COMMIT}")
    for prefix in ["", "zone/", "zone/sales", "zone/sales_private/"]:
        assert_denied(s3.list_objects_v2, Prefix=prefix)
    assert_denied(s3.put_object, Key="zone/sales/new", Body=b"")
    assert_denied(s3.delete_object, Key=f"zone/sales/{FIRST_COMMIT}")


def test_keys_to_write_need_modify_and_an_external_table(server, minio):
    assert status_of(lend, server, "reader", "sales", "READ_WRITE") == 403
    assert status_of(lend, server, "writer", "managed", "READ_WRITE") == 403
    s3 = s3_with(minio, lend(server, "writer", "sales", "READ_WRITE"))
    s3.put_object(Bucket=BUCKET, Key="zone/sales/new", Body=b"")
    s3.delete_object(Bucket=BUCKET, Key="zone/sales/new")
    assert_denied(s3.put_object, Key="zone/sales_private/new", Body=b"")


def test_keys_open_a_folder_whose_url_is_escaped(server, minio):
    s3 = s3_with(minio, lend(server, "reader", "spaced", "READ"))
    assert b"metaData" in s3.get_object(Bucket=BUCKET, Key=f"zone/año 1/{FIRST_COMMIT}")["Body"].read()


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_keys_are_lent_after_a_passing_fault_of_sts(server, minio, sts, fault):
    sts.faults = [PASSING_FAULTS[fault]] * (TRIES - 1)
    lent = lend(server, "reader", "sales", "READ")
    assert len(sts.seen) == TRIES
    assert lent.expiration_time / 1000 <= sts.ends[lent.aws_temp_credentials.access_key_id]
    s3 = s3_with(minio, lent)
    assert s3.list_objects_v2(Bucket=BUCKET, Prefix="zone/sales/")["KeyCount"] >= 2
    assert_denied(s3.list_objects_v2, Prefix="zone/")


def test_a_refusal_of_sts_is_not_retried(server, sts):
    sts.faults = [REFUSAL]
    with pytest.raises(uc.ApiException, match="no temporary keys can be had: AccessDenied"):
        lend(server, "reader", "sales", "READ")
    assert len(sts.seen) == 1


def test_no_keys_are_lent_for_a_folder_that_reads_as_a_pattern(server, minio):
    server.admin(f"CREATE TABLE cloud.s.star (id INT) LOCATION 's3://{BUCKET}/zone/sales%2A'")
    server.admin("GRANT SELECT ON cloud.s.star TO reader")
    assert status_of(lend, server, "reader", "star", "READ") == 400


def test_the_keys_of_the_location_are_never_shown_and_lent_ones_never_logged(server, minio):
    lent = lend(server, "reader", "managed", "READ")
    listing = server.http("reader", "GET", f"{ROOT}/tables?catalog_name=cloud&schema_name=s").text
    log = server.log_file.read_text()
    assert not [key for key in (KEYS.id, KEYS.secret) if key in lent.to_json() + listing + log]
    assert lent.aws_temp_credentials.secret_access_key not in log


@pytest.mark.parametrize(("table", "value"), [("sales_private", 2), ("managed", 4)])
def test_polars_scans_with_lent_keys(server, storage_options, table, value):
    frame = polars_catalog(server, "reader").scan_table("cloud", "s", table, storage_options=storage_options)
    assert frame.collect().rows() == [(value,)]


def test_polars_appends_with_lent_keys(server, storage_options):
    frame = pl.DataFrame({"id": [5]}, {"id": pl.Int32})
    catalog = polars_catalog(server, "writer")
    catalog.write_table(frame, "cloud", "s", "sales", delta_mode="append", storage_options=storage_options)
    assert sql(server, "reader", "SELECT id FROM cloud.s.sales ORDER BY id") == [(1,), (5,)]


def test_a_new_mask_ends_the_lending(server, minio):
    server.admin("CREATE TABLE cloud.s.later (id INT); CREATE FUNCTION cloud.s.zero(id INT) RETURNS INT RETURN 0")
    assert status_of(lend, server, "reader", "later", "READ") == 200
    server.admin("ALTER TABLE cloud.s.later ALTER COLUMN id SET MASK cloud.s.zero")
    assert status_of(lend, server, "reader", "later", "READ") == 403


def test_an_import_from_the_cloud_needs_read_files(server, minio):
    minio.client().put_object(Bucket=BUCKET, Key="zone/in/rows.csv", Body=b"id\n6\n")
    server.admin("GRANT CREATE TABLE ON SCHEMA cloud.s TO writer")
    arguments = ["import", f"s3://{BUCKET}/zone/in/rows.csv", "cloud.s.loaded", "--url", server.url]
    assert "READ FILES" in server.call(*arguments, LAKEWARDEN_TOKEN=server.token("writer")).stderr
    server.admin("GRANT READ FILES ON EXTERNAL LOCATION lake TO writer")
    assert server.call(*arguments, LAKEWARDEN_TOKEN=server.token("writer")).returncode == 0
    assert sql(server, "writer", "SELECT id FROM cloud.s.loaded") == [(6,)]

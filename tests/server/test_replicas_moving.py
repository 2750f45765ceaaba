"""`move-metastore`, the way back through a backup, and homes that do not belong to a database."""

import os
import random
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest
from s3 import KEYS, REGION, Minio

from http_sql import Refused, holder_of, sql
from replicas import Program, Replica, activate, shared_rows
from served import Served

# A Wasm module whose handler `echo` gives its one argument back. `tests/wasm_functions.rs` has it as text.
ECHO = (
    b"\0asm\1\0\0\0\1\x0a\2\x60\0\1\x7f\x60\1\x7f\1\x7f\3\4\3\0\1\1\5\3\1\0\4"
    b"\7\x3f\4\6memory\2\0\x17lw_function_abi_version\0\0\x09lw_buffer\0\1\x0clw_call_echo\0\2"
    b"\x0a\x12\3\4\0\x41\1\x0b\5\0\x41\x80\x08\x0b\5\0\x41\x88\x08\x0b"
)
WORLD = f"""
CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann;
CREATE FUNCTION hide(text STRING) RETURNS STRING RETURN '***';
CREATE FUNCTION echo(n INT) RETURNS INT LANGUAGE WASM AS X'{ECHO.hex()}';
CREATE TABLE staff (name STRING, ssn STRING MASK hide); INSERT INTO staff VALUES ('Ida', '123');
GRANT SELECT ON staff TO ann;
CREATE TABLE names AS SELECT name FROM staff;
CREATE TABLE dropped AS SELECT 2 AS id; DROP TABLE dropped;
CREATE SHARE people; ALTER SHARE people ADD TABLE names;
"""
LINEAGE = "SELECT source_table_name, source_column_name, target_table_name FROM system.access.column_lineage"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A home on SQLite that is no longer in use. Tests move copies of it."""
    minio = Minio(os.environ["MINIO"], tmp_path_factory.mktemp("minio"))
    try:
        minio.put("files/rows.csv", b"id\n7\n")
        with Served(tmp_path_factory.mktemp("original")) as server:
            link = server.admin(
                f"""{WORLD}
                CREATE STORAGE CREDENTIAL key WITH (type = 'aws', region = '{REGION}', endpoint = '{minio.endpoint}',
                    access_key_id = '{KEYS.id}', secret_access_key = '{KEYS.secret}');
                CREATE EXTERNAL LOCATION bucket URL '{minio.url}/files' WITH (STORAGE CREDENTIAL key);
                CREATE RECIPIENT acme; GRANT SELECT ON SHARE people TO RECIPIENT acme"""
            )[0]["activation_link"]
            recipient, tokens = activate(server, link), {name: server.token(name) for name in ["admin", "ann"]}
        program = Program(server.home)
        audit, head = program.output("audit", "export"), program.output("audit", "head").strip()
        yield SimpleNamespace(home=server.home, tokens=tokens, recipient=recipient, audit=audit, head=head)
    finally:
        minio.stop()


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original.home, tmp_path / "old", ignore=shutil.ignore_patterns("reserve", "compiled"))


def assert_has_the_audit(program, original):
    assert program.output("audit", "export").startswith(original.audit)
    program.output("audit", "verify", "--head", original.head)


def assert_has_everything(server, original):
    assert holder_of(server, original.tokens["ann"]) == "ann"
    assert sql(server, "ann", "SELECT * FROM staff") == [("Ida", "***")]
    with pytest.raises(Refused, match="PERMISSION_DENIED"):
        sql(server, "ann", "SELECT * FROM names")
    assert sql(server, "admin", "SELECT echo(41)") == [(41,)]
    assert sql(server, "admin", f"SELECT id FROM read_files('{Minio.url}/files/rows.csv')") == [(7,)]
    assert sql(server, "admin", "UNDROP TABLE dropped", "SELECT * FROM dropped", "DROP TABLE dropped") == [(2,)]
    assert shared_rows(server, server, original.recipient, "people.default.names") == [("Ida",)]
    assert ("staff", "name", "names") in sql(server, "admin", LINEAGE)


def test_everything_moves_to_the_database_and_comes_back_through_a_backup(original, home, database, tmp_path):
    Program(home, metastore=database).output("move-metastore")
    assert not list(home.glob("*.db"))
    for name in ["metastore.db.moved", "audit.db.moved"]:
        (home / name).unlink()
    with Replica(tmp_path / "replica", database, original.tokens) as server:
        assert_has_everything(server, original)
        sql(server, "admin", "CREATE TABLE later AS SELECT name FROM names")
        program = Program(server.home, metastore=database)
        assert_has_the_audit(program, original)
        head = program.output("audit", "head").strip()
        program.output("backup", tmp_path / "backup")

    restored = Program(tmp_path / "home")
    restored.output("restore", tmp_path / "backup")
    restored.output("sql", "ALTER METASTORE TAKE OVER WITH TOKENS")
    shutil.rmtree(home)
    with Served(tmp_path) as server:
        assert_has_everything(server, original)
        assert sql(server, "admin", "SELECT * FROM later") == [("Ida",)]
        assert ("names", "name", "later") in sql(server, "admin", LINEAGE)
    assert_has_the_audit(restored, original)
    restored.output("audit", "verify", "--head", head)


def test_a_move_that_is_killed_can_be_run_again(original, home, database_server, tmp_path):
    def start(folder):
        program = Program(shutil.copytree(home, tmp_path / folder), metastore=database_server.new_database())
        return program, subprocess.Popen(program.command("move-metastore"), env=program.environment)

    _, whole = start("whole")
    started = time.monotonic()
    assert whole.wait() == 0
    seconds, rounds, interrupted = time.monotonic() - started, 6, 0
    for number in range(rounds):
        program, move = start(f"killed-{number}")
        time.sleep(seconds * (number + random.random()) / rounds)
        move.kill()
        move.wait()
        # Whatever the home still accepts on SQLite must move too.
        is_added = Program(program.home).call("sql", "CREATE USER meanwhile").returncode == 0
        again = program.call("move-metastore")
        assert again.returncode == 0 or (not is_added and "holds a metastore already" in again.stderr), again.stderr
        interrupted += again.returncode == 0
        assert ("meanwhile" in program.output("sql", "SHOW USERS")) == is_added
        assert program.rows("SELECT * FROM names") == [("Ida",)]
        assert_has_the_audit(program, original)
        assert "LAKEWARDEN_METASTORE" in Program(program.home).refusal()
    assert interrupted


def test_a_home_in_use_does_not_move(server, database):
    program = Program(server.home, metastore=database)
    assert "is in use" in program.refusal("move-metastore")
    assert sql(server, "admin", "CREATE USER ann", "SELECT 1") == [(1,)]
    assert "holds no metastore" in program.refusal("audit", "head")


def test_a_move_needs_a_home_its_key_and_an_empty_database(home, database, tmp_path):
    assert "Set LAKEWARDEN_METASTORE" in Program(home).refusal("move-metastore")
    assert "no home" in Program(tmp_path / "mistyped", metastore=database).refusal("move-metastore")
    (home / "secrets.key").rename(tmp_path / "key")
    assert "LAKEWARDEN_KEY_FILE" in Program(home, metastore=database).refusal("move-metastore")
    (tmp_path / "key").rename(home / "secrets.key")
    other = Program(tmp_path / "other", metastore=database)
    other.output("sql", "CREATE TABLE t AS SELECT 1 AS n")
    assert "holds a metastore already" in Program(home, metastore=database).refusal("move-metastore")
    assert (Program(home).rows("SELECT * FROM names"), other.rows("SELECT * FROM t")) == ([("Ida",)], [(1,)])


def test_a_move_needs_the_key_of_a_providers_token(database, tmp_path):
    home = tmp_path / "home"
    profile = '{"shareCredentialsVersion": 1, "endpoint": "http://127.0.0.1:1/sharing", "bearerToken": "t"}'
    Program(home).output("sql", f"CREATE PROVIDER acme USING PROFILE '{profile}'")
    (home / "secrets.key").unlink()
    assert "LAKEWARDEN_KEY_FILE" in Program(home, metastore=database).refusal("move-metastore")
    assert not (home / "secrets.key").exists()


def test_a_home_on_sqlite_does_not_set_up_an_empty_database(home, database):
    assert "move-metastore" in Program(home, metastore=database).refusal()
    assert Program(home).rows("SELECT * FROM names") == [("Ida",)]


def test_a_home_on_sqlite_is_not_passed_over_for_the_metastore_of_a_database(home, database, tmp_path):
    Program(tmp_path / "shared", metastore=database).output("sql", "SELECT 1")
    assert "metastore of its own" in Program(home, metastore=database).refusal()


def test_a_moved_home_opens_only_with_its_own_database(home, database, database_server, tmp_path):
    Program(home, metastore=database).output("move-metastore")
    for command in [["sql", "SELECT 1"], ["audit", "verify"], ["backup", tmp_path / "backup"]]:
        assert "LAKEWARDEN_METASTORE" in Program(home).refusal(*command)
    stranger = Program(home, metastore=database_server.new_database())
    assert "another database" in stranger.refusal()
    assert "another database" in stranger.refusal("move-metastore")
    Program(tmp_path / "other", metastore=stranger.environment["LAKEWARDEN_METASTORE"]).output("sql", "SELECT 1")
    assert "another database" in stranger.refusal()
    assert str(home) in Program(shutil.copytree(home, tmp_path / "copy"), metastore=database).refusal()
    assert Program(home, metastore=database).rows("SELECT * FROM names") == [("Ida",)]

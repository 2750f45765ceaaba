"""`backup` of a live home, and `restore`."""

import itertools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from http_sql import Refused, holder_of, sql, wait_until
from served import Served

WORLD = """
CREATE USER ann; CREATE EXTERNAL LOCATION data URL '$DATA';
CREATE STORAGE CREDENTIAL key WITH (
    type = 'aws', endpoint = 'http://127.0.0.1:0', access_key_id = 'id', secret_access_key = 'secret');
CREATE FUNCTION hide(text STRING) RETURNS STRING RETURN '***';
CREATE TABLE staff (name STRING, ssn STRING MASK hide, place STRING) PARTITIONED BY (place);
INSERT INTO staff VALUES ('Ida', '123-45', 'a b/ü%41');
CREATE TABLE outside LOCATION '$DATA/outside' AS SELECT 1 AS id;
CREATE TABLE dropped AS SELECT 2 AS id; DROP TABLE dropped;
GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; GRANT SELECT ON staff TO ann;
"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("live")) as served:
        served.admin(WORLD)
        served.token("ann")
        served.token("admin")
        yield served


@pytest.fixture(scope="module")
def backup(live):
    done = live.call("backup", live.folder / "backup")
    assert done.returncode == 0, done.stderr
    assert "1 table(s) are outside the home" in done.stderr and "damaged" not in done.stderr
    return live.folder / "backup"


def restore(live, backup, home):
    return live.call("--home", home, "restore", backup)


def data_file(backup):
    return next(backup.rglob("*.parquet"))


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def edit_manifest(backup, edit):
    manifest = json.loads((backup / "backup.json").read_text())
    edit(manifest)
    (backup / "backup.json").write_text(json.dumps(manifest))


def list_a_file_outside(backup):
    shutil.copy(backup / "secrets.key", backup.parent / "outside")
    edit_manifest(backup, lambda manifest: manifest["files"].update({"../outside": manifest["files"]["secrets.key"]}))


DAMAGES = {
    "data changed": lambda backup: flip_a_byte(data_file(backup)),
    "data missing": lambda backup: data_file(backup).unlink(),
    "metastore changed": lambda backup: flip_a_byte(backup / "metastore.copy"),
    "metastore unlisted": lambda backup: edit_manifest(backup, lambda all: all["files"].pop("metastore.copy")),
    "manifest missing": lambda backup: (backup / "backup.json").unlink(),
    "manifest cut short": lambda backup: (backup / "backup.json").write_text('{"format": 1, "files": {'),
    "newer format": lambda backup: edit_manifest(backup, lambda manifest: manifest.update(format=999)),
    "file outside": list_a_file_outside,
}


def test_a_restored_home_serves_as_the_old_one_did(live, backup, tmp_path):
    assert restore(live, backup, tmp_path / "home").returncode == 0
    assert (tmp_path / "home" / "secrets.key").read_bytes() == (live.home / "secrets.key").read_bytes()
    assert [folder.stat().st_mode & 0o077 for folder in (backup, tmp_path / "home")] == [0, 0]
    with Served(tmp_path) as restored:
        assert holder_of(restored, live.token("ann")) is None
        sql(restored, "admin", "ALTER METASTORE TAKE OVER WITH TOKENS")
        assert holder_of(restored, live.token("ann")) == "ann"
        assert sql(restored, "ann", "SELECT * FROM staff") == [("Ida", "***", "a b/ü%41")]
        with pytest.raises(Refused, match="PERMISSION_DENIED"):
            sql(restored, "ann", "SELECT * FROM outside")
        assert sql(restored, "admin", "UNDROP TABLE dropped", "SELECT * FROM outside", "SELECT * FROM dropped") == [
            (1,),
            (2,),
        ]
        sql(restored, "admin", "INSERT INTO staff VALUES ('Kai', '678-90', 'c')")
        assert sql(restored, "ann", "SELECT count(*) FROM staff") == [(2,)]
    assert sql(live, "ann", "SELECT count(*) FROM staff") == [(1,)]


def test_a_backup_of_a_home_in_use_shows_one_moment(live, tmp_path):
    sql(live, "admin", "CREATE TABLE earlier (step INT)", "CREATE TABLE later (step INT)")
    is_over, steps = threading.Event(), []

    def write():
        for step in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
            first, last = (f"INSERT INTO {table} VALUES ({step})" for table in ("earlier", "later"))
            sql(live, "admin", first, f"CREATE USER step_{step}", last)
            steps.append(step)

    with ThreadPoolExecutor() as pool:
        writer, floors = pool.submit(write), []
        try:
            for number in range(3):
                wait_until(lambda: len(steps) > max(floors, default=1) or writer.done())
                floors.append(len(steps))
                done = live.call("backup", tmp_path / f"backup {number}")
                assert done.returncode == 0 and "damaged" not in done.stderr, done.stderr
        finally:
            is_over.set()
        writer.result()

    for number, floor in enumerate(floors):
        home = tmp_path / f"home {number}"
        assert restore(live, tmp_path / f"backup {number}", home).returncode == 0
        script = "SELECT 'earlier' AS t, step FROM earlier; SHOW USERS; SELECT 'later' AS t, step FROM later"
        lines = live.call("--home", home, "sql", "--format", "csv", script).stdout.splitlines()
        earlier, users, later = (
            sum(line.startswith(word) for line in lines) for word in ("earlier,", "step_", "later,")
        )
        assert floor <= later <= users <= earlier <= later + 1


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_backup_is_refused(live, backup, tmp_path, damage):
    copy = shutil.copytree(backup, tmp_path / "from" / "backup")
    DAMAGES[damage](copy)
    (tmp_path / "to").mkdir()
    done = restore(live, copy, tmp_path / "to" / "home")
    assert (done.returncode, done.stderr[:1]) == (1, "[")
    assert list((tmp_path / "to").iterdir()) == []


def test_nothing_is_overwritten(live, backup):
    manifest = (backup / "backup.json").read_text()
    for done in [live.call("backup", backup), restore(live, backup, live.home)]:
        assert (done.returncode, "not empty" in done.stderr) == (1, True)
    assert (backup / "backup.json").read_text() == manifest


def test_a_backup_stays_out_of_the_home_and_of_locations(live):
    """In a location, `READ FILES` would reach the metastore and the key to its secrets."""
    for folder in [live.home / "copy", live.data / "copy"]:
        assert (live.call("backup", folder).returncode, folder.exists()) == (1, False)


def test_a_mistyped_home_is_not_backed_up_as_an_empty_one(live, tmp_path):
    assert live.call("--home", tmp_path / "typo", "backup", tmp_path / "backup").returncode == 1
    assert list(tmp_path.iterdir()) == []


def test_a_table_that_is_damaged_in_the_home_is_reported(server):
    server.admin("CREATE TABLE t AS SELECT 1 AS id")
    data_file(server.home).unlink()
    assert "is damaged" in server.call("backup", server.folder / "backup").stderr

"""What a change of grants, policies or data does to a table that a client has loaded."""

import itertools

import pytest
from pyiceberg.exceptions import NoSuchTableError, RESTError

from http_sql import sql
from iceberg_clients import PLANNERS, READERS, connect, data_path, fetch, ids, path_of
from served import Served

WORLD = """
CREATE USER {user}; CREATE GROUP {user}_team; ALTER GROUP {user}_team ADD USER {user};
CREATE SCHEMA {user}; USE main.{user};
GRANT USE CATALOG ON CATALOG main TO {user}; GRANT USE SCHEMA ON SCHEMA {user} TO {user};
CREATE TABLE t AS SELECT * FROM VALUES (1, 'EU'), (2, 'US'), (3, 'UK') AS v (id, region);
CREATE TABLE direct AS SELECT 'EU' AS area; CREATE TABLE behind AS SELECT 'US' AS area;
CREATE VIEW areas AS SELECT area FROM behind;
CREATE FUNCTION mapped(r STRING) RETURN current_user() = 'admin' OR is_account_group_member('{user}_team')
  AND (r IN (SELECT area FROM direct) OR r IN (SELECT area FROM areas));
CREATE FUNCTION zero(n INT) RETURN 0; CREATE FUNCTION never() RETURN false;
ALTER TABLE t SET ROW FILTER mapped ON (region);
CREATE POLICY hide ON SCHEMA {user} COLUMN MASK zero TO `account users`
  FOR TABLES MATCH COLUMNS has_tag('secret') AS col ON COLUMN col;
CREATE VIEW v AS SELECT * FROM t; GRANT SELECT ON TABLE t TO {user}; GRANT SELECT ON VIEW v TO {user}
"""
# What is read, the change, and the ids that a new load gives. None is a refusal.
CHANGES = {
    "revoke": ("t", "REVOKE SELECT ON TABLE t FROM {user}", None),
    "revoke of the schema": ("t", "REVOKE USE SCHEMA ON SCHEMA {user} FROM {user}", None),
    "revoked token": ("t", "REVOKE TOKEN {token}", None),
    "deactivation": ("t", "ALTER USER {user} DEACTIVATE", None),
    "drop": ("t", "DROP TABLE t", None),
    "mask": ("t", "ALTER TABLE t ALTER COLUMN id SET MASK zero", [0, 0]),
    "mask behind a view": ("v", "ALTER TABLE t ALTER COLUMN id SET MASK zero", [0, 0]),
    "tag": ("t", "ALTER TABLE t ALTER COLUMN id SET TAGS ('secret')", [0, 0]),
    "filter": ("t", "ALTER TABLE t SET ROW FILTER never ON ()", []),
    "function": ("t", "CREATE OR REPLACE FUNCTION mapped(r STRING) RETURN r = 'UK'", [3]),
    "group": ("t", "ALTER GROUP {user}_team DROP USER {user}", []),
    "mapping table": ("t", "DELETE FROM direct", [2]),
    "mapping table behind a view": ("t", "DELETE FROM behind", [1]),
    "mapping table of a view's table": ("v", "DELETE FROM direct", [2]),
    "view": ("v", "ALTER VIEW v AS SELECT * FROM t WHERE id = 1", [1]),
}
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("changes")) as served:
        yield served


class World:
    """A user with a schema of the same name."""

    def __init__(self, server):
        self.server, self.user = server, f"user{next(NUMBERS)}"
        sql(server, "admin", *WORLD.format(user=self.user).split(";"))
        self.token, self.token_id = sql(server, "admin", f"CREATE TOKEN FOR {self.user}")[0][:2]

    def change(self, statement):
        sql(self.server, "admin", f"USE main.{self.user}", statement.format(user=self.user, token=self.token_id))

    def load(self, name="t", planner="server"):
        return connect(self.server.url, self.token, planner).load_table((self.user, name))


@pytest.fixture
def world(server):
    return World(server)


@pytest.mark.parametrize(("name", "change", "after"), CHANGES.values(), ids=CHANGES)
def test_a_change_stops_the_next_read(server, world, name, change, after):
    tables = [world.load(name, planner) for planner in PLANNERS]
    assert [ids(table) for table in tables] == [[1, 2]] * 2
    old = tables[0]
    paths = [data_path(old), path_of(old.metadata_location), path_of(old.current_snapshot().manifest_list)]
    world.change(change)

    assert [fetch(server, old.config, path).status for path in paths] == [403] * 3
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        ids(tables[1])
    # The server plans anew. It gives no file, or files that the old keys do not open.
    if after == []:
        assert ids(old) == []
    else:
        with pytest.raises(
            (OSError, RESTError, NoSuchTableError), match="ACCESS_DENIED|PERMISSION_DENIED|UNAUTHENTICATED|NOT_FOUND"
        ):
            ids(old)

    if after is None:
        with pytest.raises((RESTError, NoSuchTableError)):
            world.load(name)
    else:
        new = world.load(name)
        assert ids(new) == after
        assert [fetch(server, new.config, path).status for path in paths] == [403] * 3
        with pytest.raises(RESTError, match="Load the table again"):
            ids(old, snapshot_id=old.current_snapshot().snapshot_id)


@pytest.mark.parametrize("reader", READERS)
def test_a_revoke_stops_every_reader(world, reader):
    table = world.load()
    assert len(READERS[reader](table)) == 2
    world.change(CHANGES["revoke"][1])
    with pytest.raises(Exception, match="PERMISSION_DENIED"):
        READERS[reader](table)


def test_a_new_load_sees_new_rows_and_a_snapshot_that_was_read_keeps_its_own(world):
    planned, fixed = (world.load("t", planner) for planner in PLANNERS)
    assert ids(planned) == ids(fixed) == [1, 2]
    world.change("INSERT INTO t VALUES (4, 'EU'), (5, 'UK')")
    assert [ids(world.load(name, planner)) for name in "tv" for planner in PLANNERS] == [[1, 2, 4]] * 4
    assert ids(fixed) == ids(planned, snapshot_id=planned.current_snapshot().snapshot_id) == [1, 2]
    # Such a scan names no snapshot.
    assert ids(planned) == [1, 2, 4]


def test_a_snapshot_gets_its_rows_at_its_first_read(world):
    table = world.load("t", "client")
    world.change("DELETE FROM t WHERE id = 1")
    assert ids(table) == [2]


def test_a_second_load_reuses_the_files(world):
    assert data_path(world.load()) == data_path(world.load()) == data_path(world.load("t", "client"))


def test_a_grant_to_someone_else_stops_no_read(world):
    table = world.load("t", "client")
    assert ids(table) == [1, 2]
    world.change("GRANT SELECT ON TABLE direct TO admins")
    assert ids(table) == [1, 2]


def test_a_new_column_needs_a_new_load(world):
    table = world.load()
    world.change("ALTER TABLE t ADD COLUMN note STRING FIRST")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        ids(table)
    assert table.refresh().schema().column_names == ["note", "id", "region"]
    assert ids(world.load()) == [1, 2]

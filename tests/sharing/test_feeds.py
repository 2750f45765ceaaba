"""Changes over versions in which a table's definition changes."""

import json

from partner import actions_in, assert_refused, invite, path_of, run


def shared(server, name, script):
    run(
        server,
        f"""CREATE SCHEMA {name}; USE {name}; CREATE SHARE {name}; {script};
        ALTER SHARE {name} ADD TABLE t AS s.t WITH HISTORY""",
    )
    return invite(server, name, name), f"{name}.s.t"


def outline(reply):
    """For each line after the protocol its version, and for a definition also its columns."""
    assert reply.status_code == 200, reply.text
    found = []
    for line in actions_in(reply)[1:]:
        ((kind, action),) = line.items()
        schema = json.loads(action.get("deltaMetadata", action)["schemaString"]) if kind == "metaData" else {}
        found.append((action["version"], *(field["name"] for field in schema.get("fields", []))))
    return found


def test_each_schema_comes_under_its_own_version(server, name, form):
    partner, table = shared(
        server,
        name,
        """CREATE TABLE t TBLPROPERTIES (delta.enableChangeDataFeed = true) AS SELECT 1 AS a;
        ALTER TABLE t ADD COLUMN b INT; INSERT INTO t VALUES (2, 2); ALTER TABLE t ADD COLUMN c INT""",
    )

    def changes(**parameters):
        return partner.get(f"{path_of(table)}/changes", form, startingVersion=0, **parameters)

    history = [(0, "a"), (0,), (1, "a", "b"), (2,), (3, "a", "b", "c")]
    assert outline(partner.query(table, form, startingVersion=0)) == history
    assert outline(changes(includeHistoricalMetadata="True")) == history
    assert outline(changes(endingVersion=2)) == [(1, "a", "b"), (0,), (2,)]
    assert changes().headers["Delta-Table-Version"] == "0"
    assert_refused(changes(includeHistoricalMetadata="perhaps"), 400)


def test_a_feed_fails_over_versions_that_recorded_none(server, name, form):
    switch = "ALTER TABLE t SET TBLPROPERTIES (delta.enableChangeDataFeed = true)"
    partner, table = shared(
        server, name, f"CREATE TABLE t AS SELECT 1 AS a; DELETE FROM t; {switch}; INSERT INTO t VALUES (2)"
    )
    assert_refused(partner.get(f"{path_of(table)}/changes", form, startingVersion=1), 400)
    assert outline(partner.get(f"{path_of(table)}/changes", form, startingVersion=2)) == [(2, "a"), (3,)]

"""The official client reads tables whose columns have changed, and deletion vectors that Lakewarden wrote."""

import pytest

from partner import assert_refused, everything_in, invite, run

# What a recipient may not see holds "hidden", and what is gone from a table holds "erased".
RENAMED = """
CREATE TABLE {table} (id INT, mail STRING, fax STRING, point STRUCT<x: INT, z: STRING>, region STRING)
    PARTITIONED BY (region);
INSERT INTO {table} VALUES (1, 'hidden 1', 'erased 1', named_struct('x', 1, 'z', 'erased z'), 'EU');
ALTER TABLE {table} SET TBLPROPERTIES (delta.columnMapping.mode = 'name');
INSERT INTO {table} VALUES (2, 'hidden 2', 'erased 2', named_struct('x', 2, 'z', 'erased z'), 'US');
{protect};
ALTER TABLE {table} RENAME COLUMN mail TO email; ALTER TABLE {table} RENAME COLUMN region TO area;
ALTER TABLE {table} RENAME COLUMN point.x TO y; ALTER TABLE {table} DROP COLUMNS (fax, point.z);
ALTER TABLE {table} ADD COLUMNS (mail STRING, fax STRING);
INSERT INTO {table} VALUES (3, 'hidden 3', named_struct('y', 3), 'EU', 'new mail', 'new fax')
"""
RENAMED_COLUMNS = ["id", "email", "point", "area", "mail", "fax"]
RENAMED_ROWS = [
    (1, "hidden 1", {"y": 1}, "EU", None, None),
    (2, "hidden 2", {"y": 2}, "US", None, None),
    (3, "hidden 3", {"y": 3}, "EU", "new mail", "new fax"),
]
# Each partition's first file gets a vector, which later statements extend.
THINNED = """
CREATE TABLE {table} (id BIGINT, mail STRING, note STRING, area STRING) PARTITIONED BY (area)
    TBLPROPERTIES (delta.enableDeletionVectors = true, delta.enableChangeDataFeed = true);
INSERT INTO {table} SELECT id, concat('hidden ', id), if(id IN (1, 2, 3, 12, 15), 'erased', 'kept'),
    if(id < 10, 'EU', 'US') FROM range(20);
DELETE FROM {table} WHERE id IN (1, 12);
UPDATE {table} SET note = 'updated' WHERE id = 2;
MERGE INTO {table} t USING (SELECT explode(array(3, 15)) AS id) s ON t.id = s.id
    WHEN MATCHED AND t.id = 3 THEN DELETE WHEN MATCHED THEN UPDATE SET note = 'merged';
{protect}
"""


def thinned_rows(deleted, **notes):
    note_of = {each: note for note, ids in notes.items() for each in ids}
    ids = [each for each in range(20) if each not in deleted]
    return [(each, f"hidden {each}", note_of.get(each, "kept"), "EU" if each < 10 else "US") for each in ids]


ROWS = {"renamed": RENAMED_ROWS, "thinned": thinned_rows({1, 3, 12}, updated=[2], merged=[15])}


@pytest.fixture(scope="module", params=["folder", "bucket"])
def reader(request, server):
    """A recipient, and its shares by what they give. Each table has a twin whose column `mail` was given a mask."""
    store = request.getfixturevalue(request.param).name
    shares = {kind: f"{store}_evolved_{kind}" for kind in ("history", "now", "eu")}
    script = f"CREATE SCHEMA {store}.evolved; USE {store}.evolved;"
    script += "".join(f"CREATE SHARE {share};" for share in shares.values())
    for table, steps in ("renamed", RENAMED), ("thinned", THINNED):
        mask = f"ALTER TABLE masked_{table} ALTER COLUMN mail SET MASK {store}.s.stars"
        script += f"{steps.format(table=table, protect='')}; {steps.format(table=f'masked_{table}', protect=mask)};"
        script += f"ALTER SHARE {shares['eu']} ADD TABLE {table} PARTITION (area = 'EU') WITH HISTORY;"
    script += f"ALTER SHARE {shares['history']} ADD SCHEMA evolved WITH HISTORY;"
    run(server, f"{script} ALTER SHARE {shares['now']} ADD SCHEMA evolved")
    partner = invite(server, f"{store}_evolved", *shares.values())
    return partner, {kind: f"{share}.evolved" for kind, share in shares.items()}


@pytest.mark.parametrize("table", ROWS)
def test_the_rows_with_and_without_history_and_in_part(reader, table, form):
    partner, schemas = reader
    assert partner.rows(f"{schemas['history']}.{table}", form) == ROWS[table]
    assert partner.rows(f"{schemas['now']}.{table}", form) == ROWS[table]
    assert partner.rows(f"{schemas['eu']}.{table}", form) == [row for row in ROWS[table] if row[3] == "EU"]


@pytest.mark.parametrize("table", ROWS)
def test_a_mask_holds(reader, table, form):
    partner, schemas = reader
    for schema in schemas["history"], schemas["now"]:
        masked = f"{schema}.masked_{table}"
        assert partner.rows(masked, form) == [(each, "***", *rest) for each, _, *rest in ROWS[table]]
        sent = everything_in(partner.query(masked, form))
        assert "***" in sent and "hidden" not in sent and "erased" not in sent
        assert_refused(partner.query(masked, form, version=1), 403)


@pytest.mark.parametrize("table", ROWS)
def test_what_is_gone_is_sent_only_with_the_whole_history(reader, table, form):
    partner, schemas = reader
    for schema in schemas["now"], schemas["eu"]:
        sent = everything_in(partner.query(f"{schema}.{table}", form))
        assert "hidden" in sent and "erased" not in sent
    assert_refused(partner.query(f"{schemas['now']}.{table}", form, version=1), 403)


def test_the_client_itself_applies_the_mapping_and_the_vectors(reader):
    partner, schemas = reader
    assert "erased" in everything_in(partner.query(f"{schemas['history']}.renamed", "delta"))
    vectors = [file.action.get("deletionVector") for file in partner.files(f"{schemas['history']}.thinned", "delta")]
    assert sorted(vector["cardinality"] for vector in vectors if vector) == [2, 3]


def test_each_version_has_its_own_columns(reader, form):
    partner, schemas = reader
    for table in f"{schemas['history']}.renamed", f"{schemas['now']}.renamed", f"{schemas['now']}.masked_renamed":
        assert list(partner.frame(table, form).columns) == RENAMED_COLUMNS
    table = f"{schemas['history']}.renamed"
    before = [
        (1, "hidden 1", "erased 1", {"x": 1, "z": "erased z"}, "EU"),
        (2, "hidden 2", "erased 2", {"x": 2, "z": "erased z"}, "US"),
    ]
    assert list(partner.frame(table, form, version=3).columns) == ["id", "mail", "fax", "point", "region"]
    assert partner.rows(table, form, version=3) == before
    assert partner.rows(table, form, version=1) == before[:1]


def test_each_version_has_its_own_vectors(reader, form):
    partner, schemas = reader
    for version, rows in [
        (1, thinned_rows(set(), erased=[1, 2, 3, 12, 15])),
        (2, thinned_rows({1, 12}, erased=[2, 3, 15])),
        (3, thinned_rows({1, 12}, erased=[3, 15], updated=[2])),
    ]:
        assert partner.rows(f"{schemas['history']}.thinned", form, version=version) == rows, version


def test_the_change_feed_of_vectors(reader):
    partner, schemas = reader
    changes = partner.changes(f"{schemas['history']}.thinned", "delta", starting_version=2)
    assert [(each, note, change, version) for each, _, note, _, change, version in changes] == [
        (1, "erased", "delete", 2),
        (2, "erased", "update_preimage", 3),
        (2, "updated", "update_postimage", 3),
        (3, "erased", "delete", 4),
        (12, "erased", "delete", 2),
        (15, "erased", "update_preimage", 4),
        (15, "merged", "update_postimage", 4),
    ]

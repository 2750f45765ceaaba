-- The token with which a token was made. Revoking it revokes this one too.
ALTER TABLE tokens ADD COLUMN parent INTEGER REFERENCES tokens ON DELETE CASCADE;
CREATE INDEX tokens_by_parent ON tokens (parent) WHERE parent IS NOT NULL;

-- It has one row in a restored home that has not taken over. The ids up to `last_id` came from the backup.
CREATE TABLE restored (last_id INTEGER NOT NULL) STRICT;

-- From this format on, a table's record can hold inherited filters and masks, and its columns' ids.

-- The tables that have left each name, by a drop or a rename. A later one has a higher turn.
CREATE TABLE former_names (
    catalog TEXT NOT NULL,
    schema TEXT NOT NULL,
    name TEXT NOT NULL,
    object INTEGER NOT NULL,
    left_at INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (catalog, schema, name, object)
) STRICT;
CREATE INDEX former_names_by_object ON former_names (object);
CREATE INDEX former_names_by_time ON former_names (left_at);
INSERT OR REPLACE INTO former_names
SELECT catalogs.name, schemas.name, dropped.record ->> 'name', dropped.id, dropped_at,
    row_number() OVER (ORDER BY dropped_at, dropped.id), dropped.record
FROM dropped JOIN objects schemas ON schemas.id = dropped.record ->> 'parent' JOIN objects catalogs ON catalogs.id = schemas.parent;

-- The change log. For each recent version, the JSON of the keys of the records that it changed and that decisions read.
CREATE TABLE changes (version INTEGER PRIMARY KEY, keys TEXT NOT NULL) STRICT;

-- For each table, the last transaction that changed it together with something else, by the version that it made here.
-- `pending` holds the JSON of its Delta commit, until that is known to be in the table's log.
CREATE TABLE table_commits (object INTEGER PRIMARY KEY, version INTEGER NOT NULL, pending TEXT) STRICT;

CREATE INDEX pending_commits ON table_commits (object) WHERE pending IS NOT NULL;

-- Grants and memberships can end, at a time in Unix seconds. For a grant, which has it in its key, -1 stands for no end.
ALTER TABLE members ADD COLUMN until INTEGER;
ALTER TABLE grants RENAME TO endless_grants;
CREATE TABLE grants (
    object INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
    privilege TEXT NOT NULL,
    denied INTEGER NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (object, principal, privilege, denied, until)
) STRICT, WITHOUT ROWID;
INSERT INTO grants SELECT *, -1 FROM endless_grants;
DROP TABLE endless_grants;
CREATE INDEX grants_by_principal ON grants (principal);

-- `record` holds the JSON of an access request. Its principal and its object may have been dropped.
CREATE TABLE access_requests (number INTEGER PRIMARY KEY, record TEXT NOT NULL) STRICT;

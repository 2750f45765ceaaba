-- From this format on, `objects.url` also holds managed locations, and the folders of managed tables outside the home.

-- The secret options of storage credentials, encrypted with a key that is not in this file.
CREATE TABLE secrets (
    object INTEGER PRIMARY KEY REFERENCES objects ON DELETE CASCADE,
    sealed BLOB NOT NULL
) STRICT;

-- When to try next to remove what is left of a dropped table.
ALTER TABLE dropped ADD COLUMN purge_at INTEGER NOT NULL DEFAULT 0;
UPDATE dropped SET purge_at = dropped_at + 7 * 86400;
CREATE INDEX dropped_by_purge_at ON dropped (purge_at);
CREATE INDEX dropped_by_parent ON dropped (record ->> 'parent');

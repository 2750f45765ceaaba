-- `record` holds the JSON of a Principal or an Object. The other columns repeat parts of it, for indexes.
CREATE TABLE principals (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE members (
    member INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
    group_id INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
    PRIMARY KEY (member, group_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX members_by_group ON members (group_id);

CREATE TABLE objects (
    id INTEGER PRIMARY KEY,
    parent INTEGER REFERENCES objects,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    owner INTEGER NOT NULL REFERENCES principals,
    -- The URL of an external table or location. It ends in a slash, so prefixes match whole segments.
    url TEXT,
    record TEXT NOT NULL,
    UNIQUE (parent, namespace, name)
) STRICT;
CREATE INDEX objects_by_owner ON objects (owner);
CREATE INDEX objects_by_url ON objects (url) WHERE url IS NOT NULL;

CREATE TABLE grants (
    object INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
    privilege TEXT NOT NULL,
    denied INTEGER NOT NULL,
    PRIMARY KEY (object, principal, privilege, denied)
) STRICT, WITHOUT ROWID;
CREATE INDEX grants_by_principal ON grants (principal);

-- What each object refers to, derived from its record, so that a drop finds its dependents by key.
CREATE TABLE uses (
    target TEXT NOT NULL,
    object INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    PRIMARY KEY (target, object)
) STRICT, WITHOUT ROWID;
CREATE INDEX uses_by_object ON uses (object);

-- Dropped tables, whose files are kept. `record` and `grants` are the JSON of what the table had.
CREATE TABLE dropped (
    id INTEGER PRIMARY KEY,
    url TEXT,
    dropped_at INTEGER NOT NULL,
    record TEXT NOT NULL,
    grants TEXT NOT NULL
) STRICT;
CREATE INDEX dropped_by_url ON dropped (url) WHERE url IS NOT NULL;

CREATE TABLE rules (
    id TEXT PRIMARY KEY,
    anchor TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX rules_by_anchor ON rules (anchor);

-- What policy files manage: the JSON of each item, and the file and line that declare it.
CREATE TABLE managed (
    item TEXT PRIMARY KEY,
    place TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The code of Wasm functions, by its SHA-256.
CREATE TABLE modules (
    hash TEXT PRIMARY KEY,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE counters (
    last_id INTEGER NOT NULL,
    -- Grows with each committed change.
    version INTEGER NOT NULL
) STRICT;
INSERT INTO counters VALUES (2, 0);

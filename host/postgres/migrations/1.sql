-- Small things that replicas tell each other. A note with no end stays until it is removed.
CREATE TABLE notes (
    key bytea PRIMARY KEY,
    value text NOT NULL,
    ends_at timestamptz
);
CREATE INDEX notes_by_end ON notes (ends_at) WHERE ends_at IS NOT NULL;

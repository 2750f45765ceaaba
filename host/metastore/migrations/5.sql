-- The token with which a token was made. Revoking it revokes this one too.
ALTER TABLE tokens ADD COLUMN parent INTEGER REFERENCES tokens ON DELETE CASCADE;
CREATE INDEX tokens_by_parent ON tokens (parent) WHERE parent IS NOT NULL;

-- It has one row in a restored home that has not taken over. The ids up to `last_id` came from the backup.
CREATE TABLE restored (last_id INTEGER NOT NULL) STRICT;

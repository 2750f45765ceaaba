-- A record is seen by the versions from `since` up to, but not including, `until`. So a snapshot is only a number, and
-- holds no connection. `object` and `parent` repeat an object's ids. 9223372036854775807 stands for no end.
CREATE TABLE metastore_records (
    key bytea NOT NULL,
    since bigint NOT NULL,
    until bigint NOT NULL DEFAULT 9223372036854775807,
    object bigint,
    parent bigint,
    record text NOT NULL,
    PRIMARY KEY (key, until)
);
CREATE INDEX metastore_ended_records ON metastore_records (until) WHERE until < 9223372036854775807;

-- The other ways to find a record. Only one record at a time can have a term that starts with `!`.
CREATE TABLE metastore_terms (
    term bytea NOT NULL,
    key bytea NOT NULL,
    since bigint NOT NULL,
    until bigint NOT NULL DEFAULT 9223372036854775807
);
CREATE INDEX metastore_terms_by_term ON metastore_terms (term, until);
CREATE INDEX metastore_terms_by_key ON metastore_terms (key, until);
CREATE INDEX metastore_ended_terms ON metastore_terms (until) WHERE until < 9223372036854775807;
CREATE UNIQUE INDEX metastore_names ON metastore_terms (term)
    WHERE until = 9223372036854775807 AND get_byte(term, 0) = 33;

-- The versions that can still be read, with the change log. `stamp` tells a version from one that had the same number
-- before the database was restored or failed over. `keys` is NULL for a change that was too large to log.
CREATE TABLE metastore_versions (
    version bigint PRIMARY KEY,
    keys text,
    stamp uuid NOT NULL DEFAULT gen_random_uuid(),
    made_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX metastore_versions_by_time ON metastore_versions (made_at);
INSERT INTO metastore_versions VALUES (0);

-- The lock on its one row is the metastore's write lock.
CREATE TABLE metastore_counters (last_id bigint NOT NULL);
INSERT INTO metastore_counters VALUES (0);

CREATE FUNCTION metastore_holds(wanted bigint, its_stamp text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM metastore_versions WHERE version = wanted AND stamp::text = its_stamp) THEN
        RAISE serialization_failure USING MESSAGE =
            'The database no longer holds the version of the metastore that this began with. Run it again.';
    END IF;
    RETURN true;
END $$;

-- Ends a record, and those of its terms that are not among `kept`. The next record with that key has the others too.
CREATE FUNCTION metastore_end(ended bytea, version bigint, kept bytea[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM metastore_records WHERE key = ended AND until = 9223372036854775807 AND since = version;
    IF NOT FOUND THEN
        UPDATE metastore_records SET until = version WHERE key = ended AND until = 9223372036854775807;
    END IF;
    IF FOUND THEN
        UPDATE metastore_terms SET until = version
        WHERE key = ended AND until = 9223372036854775807 AND term NOT IN (SELECT unnest(kept));
    END IF;
END $$;

-- `needs` holds the keys of the records that this one refers to.
CREATE FUNCTION metastore_put(
    new_key bytea, version bigint, object bigint, parent bigint, record text, terms bytea[], needs bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    needed bytea;
BEGIN
    FOREACH needed IN ARRAY needs LOOP
        IF NOT EXISTS (SELECT FROM metastore_records WHERE key = needed AND until = 9223372036854775807) THEN
            RAISE foreign_key_violation USING MESSAGE = 'a record would refer to one that is not there';
        END IF;
    END LOOP;
    PERFORM metastore_end(new_key, version, terms);
    INSERT INTO metastore_records VALUES (new_key, version, DEFAULT, object, parent, record);
    INSERT INTO metastore_terms SELECT term, new_key, version FROM unnest(terms) term
    WHERE term NOT IN (SELECT term FROM metastore_terms WHERE key = new_key AND until = 9223372036854775807);
END $$;

-- Removes modules that no function uses, and some of what no version of the last day sees.
CREATE FUNCTION metastore_tidy(newest bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    oldest bigint := (SELECT version FROM metastore_versions WHERE made_at < now() - interval '1 day'
        ORDER BY made_at DESC LIMIT 1);
BEGIN
    PERFORM metastore_end(key, newest) FROM metastore_records module
    WHERE key > 'module/' AND key < 'module0' AND until = 9223372036854775807 AND NOT EXISTS (
        SELECT FROM metastore_terms
        WHERE term = 'uses/module ' || substr(module.key, 8) AND until = 9223372036854775807 OFFSET 0);
    DELETE FROM metastore_versions WHERE version < oldest;
    DELETE FROM metastore_records WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM metastore_records WHERE until < 9223372036854775807 AND until <= oldest LIMIT 10000));
    DELETE FROM metastore_terms WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM metastore_terms WHERE until < 9223372036854775807 AND until <= oldest LIMIT 50000));
END $$;

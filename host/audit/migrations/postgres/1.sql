-- The tables of ../1.sql, which explains them. The lock on the row of `head` makes all processes write one chain.
CREATE TABLE records (
    sequence bigint PRIMARY KEY,
    kind text NOT NULL,
    time bigint NOT NULL,
    ends bigint,
    line text NOT NULL
);
CREATE INDEX actions_by_time ON records (time, sequence) WHERE kind = 'action';
CREATE INDEX outcomes_by_action ON records (ends) WHERE ends IS NOT NULL;

-- Each commit leaves an old row of it behind, so it is vacuumed early.
CREATE TABLE head (sequence bigint NOT NULL, hash text NOT NULL)
    WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
INSERT INTO head VALUES (0, repeat('0', 64));

-- A text that is too long for the indexes stands here as its SHA-256. `record` has it whole.
CREATE TABLE flows (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source text NOT NULL,
    target text NOT NULL,
    source_column text NOT NULL,
    target_column text NOT NULL,
    direct boolean NOT NULL,
    principal text NOT NULL,
    day bigint NOT NULL,
    in_graph boolean NOT NULL,
    record text NOT NULL,
    UNIQUE (target, source, source_column, target_column, direct, principal, day)
);
CREATE UNIQUE INDEX graph_by_source ON flows (source, target, source_column, target_column) WHERE in_graph;
CREATE INDEX graph_by_target ON flows (target) WHERE in_graph;

CREATE TABLE cursors (name text PRIMARY KEY, sequence bigint NOT NULL);

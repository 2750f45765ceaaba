-- What the expressions in cases.py read.
CREATE TABLE listed (
  id INT, s STRING, t STRING, n INT, tiny TINYINT, i INT, big BIGINT,
  real DOUBLE, money DECIMAL(10,2), born DATE, far DATE, flag BOOLEAN
);
INSERT INTO listed VALUES
  (1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
  (2, '', '', 0, 0, 0, 0, 0D, 0, DATE '1970-01-01', DATE '0001-01-01', false),
  (3, '  a b  ', NULL, 1, 127, 2147483647, 9223372036854775807, double('NaN'), 99999999.99, DATE '1969-12-31', DATE '9999-12-31', true),
  (4, 'O\'Br"ien', 'o', 2, -128, -2147483648, -9223372036854775808, double('-Infinity'), -99999999.99, DATE '2024-02-29', DATE '1582-10-10', true),
  (5, 'a\\b', 'a\\b', 3, 7, 7, 9007199254740993, double('Infinity'), 1.50, DATE '2000-12-31', DATE '1500-03-05', false),
  (6, 'a\nb\n', 'A', 40, -7, -7, 9007199254740992, 1.5D, 1.51, DATE '1900-03-01', DATE '2300-06-07', NULL),
  (7, '\ta\t', 'é', -1, 1, 49, -7, -1.5D, -7, DATE '2024-12-31', NULL, true),
  (8, '\u00A0a\u00A0', '\u3000', NULL, -1, -1000, -1000, 49D, -0.01, NULL, DATE '2024-02-29', false);
INSERT INTO listed (id, s, t, n, i, real, flag) VALUES
  (9, 'ß', 'ss', 1, 1999, 1e300, true),
  (10, 'İ', 'i', 2, 3000, 0.1D, false),
  (11, 'ΟΔΟΣ', '', 3, -1, 98D, NULL),
  (12, 'ΟΔΟΣ ΣΑΣ.Α Σ Α\u0301Σ\u0301 ΑΣΣ', 'Α', 5, 98, NULL, true),
  (13, 'ﬁ', '😀', 1, -1001, NULL, false),
  (14, '😀x👨\u200D👩\u200D👧', 'ﬁ', 3, 999, NULL, true),
  (15, 'e\u0301e\u0301x', 'é', 1, NULL, NULL, false),
  (16, 'a,b,,c', 'B', 2, 1, NULL, true),
  (17, 'aaa', 'Z', 2, 2, NULL, false),
  (18, 'a%b_c', 'a', 2, 3, NULL, true),
  (19, '${x} $1', 'a', 2, 4, NULL, false),
  (20, 'ab', 'ab ', 2, 5, NULL, true),
  (21, 'Zoë.Ünal@example.org', 'a', 4, 6, NULL, false),
  (22, '123-45-6789', NULL, 4, 8, NULL, true),
  (23, '١٢٣-٤٥', 'a', 4, 9, NULL, false),
  (24, 'a\rb\u2028', 'a', 1, 10, NULL, true),
  (25, NULL, 'a', 1, 11, NULL, false);
CREATE TABLE more (id INT, seen TIMESTAMP, rate DECIMAL(2,2), wide DECIMAL(36,18));
INSERT INTO more VALUES
  (2, TIMESTAMP '1970-01-01 00:00:00', 0, 0),
  (3, TIMESTAMP '1969-12-31 23:59:59.999999', 0.99, 999999999999999999.999999999999999999),
  (4, TIMESTAMP '0001-02-03 00:00:00.000001', -0.99, -999999999999999999.999999999999999999),
  (5, TIMESTAMP '9999-11-30 23:59:59.999999', 0.5, 2.5),
  (6, TIMESTAMP '1582-10-10 12:34:56.7', -0.5, -2.5),
  (7, TIMESTAMP '2024-02-29 23:59:59.5', 0.25, 250),
  (8, TIMESTAMP '2300-01-31 18:15:01', -0.05, -250),
  -- In New York, these are both 01:30, and the hour before the next one does not exist.
  (9, TIMESTAMP '2024-11-03 05:30:00', 0.01, 0.000000000000000001),
  (10, TIMESTAMP '2024-11-03 06:30:00', NULL, 1.005),
  (11, TIMESTAMP '2024-03-10 07:00:00', NULL, -1.004999999999999999),
  (12, TIMESTAMP '2024-01-01 01:00:00', NULL, NULL);
-- Parquet's statistics leave out NaN, so by them no ratio is above 0.75.
CREATE TABLE samples AS
  SELECT *, IF(id = 3, double('NaN'), IF(flag, 0.5D, 0.75D)) AS ratio FROM listed LEFT JOIN more USING (id);

-- The mapping tables of lookups.py. `entries` has NULLs, a repeated row, and a repeated word that no sample has.
CREATE TABLE entries (word STRING, number INT, kind STRING, active BOOLEAN, price DECIMAL(10,2), since DATE, until TIMESTAMP);
INSERT INTO entries VALUES
  ('ab', 2, 'b', true, 1.50, DATE '2000-12-31', TIMESTAMP '2024-11-03 05:30:00'),
  ('ab', 2, 'b', true, 1.50, DATE '2000-12-31', TIMESTAMP '2024-11-03 05:30:00'),
  ('ab', 7, 'a', false, -7, DATE '1500-03-05', TIMESTAMP '1969-12-31 23:59:59.999999'),
  ('', 0, 'a', false, 0, DATE '1970-01-01', NULL),
  ('a\\b', 3, 'c', true, NULL, NULL, TIMESTAMP '1582-10-10 12:34:56.7'),
  ('ß', 1, 'unknown', NULL, 0.01, DATE '2024-03-01', NULL),
  ('aaa', NULL, NULL, false, NULL, NULL, NULL),
  ('οδος', -7, 'b', true, 2, NULL, NULL),
  ('Z', 5, 'c', false, NULL, NULL, NULL),
  ('Z', 4, 'c', false, NULL, NULL, NULL),
  (NULL, 1, 'a', true, 99999999.99, DATE '2024-12-31', NULL),
  (NULL, NULL, NULL, NULL, NULL, NULL, NULL);
CREATE VIEW active_entries AS SELECT word FROM entries WHERE active;
CREATE TABLE kinds (kind STRING, rank INT, label STRING);
INSERT INTO kinds VALUES ('a', 1, 'İ'), ('b', 2, 'aaa'), ('c', 3, NULL), (NULL, NULL, 'none'), ('d', NULL, 'none');
CREATE TABLE vacant (word STRING, number INT);
-- Its columns have the names of those in `samples`.
CREATE TABLE namesakes (s STRING, t STRING, i INT);
INSERT INTO namesakes VALUES ('aaa', 'ab', 1), ('x', 'x', 2), (NULL, NULL, NULL);

-- What test_people.py reads.
CREATE TABLE records (id INT, owner STRING, team STRING, region STRING, level INT, amount DECIMAL(10,2), open BOOLEAN, ssn STRING);
INSERT INTO records VALUES
  (1, 'ann', 'eu', 'EU', 1, 10.50, true, '123-45-6789'),
  (2, 'o\'brien"\\x@example.org', 'R&D\'s \\ Lab', 'it\'s', 2, 100.00, true, 'a\\b\'c"d'),
  (3, 'zoë', 'ΟΔΟΣ', 'Ελλάδα', 3, 100.01, true, 'é😀é😀é😀'),
  (4, 'Ann', 'EU', 'eu', 1, -1, false, ''),
  (5, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
  (6, 'etl', 'Staff', 'a\\b', 3, 0, true, '12'),
  (7, 'ann ', 'οδοσ', '${x}', 0, NULL, true, '987-65-4321'),
  (8, '', 'account users', 'a%b*', NULL, 5, true, NULL);

CREATE TABLE by_owner AS SELECT * FROM records;
CREATE TABLE by_team AS SELECT * FROM records;
CREATE SCHEMA tagged;
CREATE TABLE tagged.records AS SELECT * FROM records;
CREATE TABLE by_region AS SELECT * FROM records;
CREATE TABLE by_clearance AS SELECT * FROM records;
CREATE TABLE nested AS
  SELECT id, array(owner, team) AS list, named_struct('level', level) AS pair, TIMESTAMP '2024-03-05 01:02:03' AS seen,
    CAST(ssn AS BINARY) AS bytes, CAST(level AS FLOAT) AS ratio
  FROM records;

CREATE TABLE odd_names AS
  SELECT id, owner AS `a"b`, team AS `a``b`, region AS `it's a\b`, ssn AS `a.b`, owner AS `Größe 😀`, team AS `^a.*$`,
    region AS `*`, level AS `select`
  FROM records;

CREATE TABLE variable_name AS SELECT id, owner AS `${x}` FROM records;

CREATE TABLE readers (name STRING, area STRING);
INSERT INTO readers VALUES
  ('ann', 'EU'), ('ann', 'EU'), ('ann', NULL), (NULL, 'eu'), ('Ann', 'eu'),
  ('o\'brien"\\x@example.org', 'it\'s'), ('o\'brien"\\x@example.org', 'a\\b'), ('etl', '${x}');
CREATE TABLE by_lookup AS SELECT * FROM records;

CREATE TABLE tagged.Team_Grants (Team STRING, `most level` INT);
INSERT INTO tagged.Team_Grants VALUES ('eu', 1), ('staff', 0), ('ΟΔΟΣ', 3), ('auditors', 2), (NULL, 3), ('account users', NULL);
CREATE TABLE by_grants AS SELECT * FROM records;

CREATE TABLE blocked AS SELECT owner FROM records;
CREATE TABLE by_masked_lookup AS SELECT * FROM records;

CREATE TABLE by_wasm AS SELECT * FROM records;

CREATE TABLE generated (
  id INT, salary INT, seen TIMESTAMP,
  yearly INT GENERATED ALWAYS AS (salary * 12), day DATE GENERATED ALWAYS AS (CAST(seen AS DATE))
);
INSERT INTO generated (id, salary, seen) VALUES (1, 4321, TIMESTAMP '2024-03-05 01:02:03'), (2, NULL, NULL);

-- What test_stock_masks.py reads.
CREATE TABLE stock AS
  SELECT id, s, t || '@a-1.org' || coalesce(nullif(right(s, 1), 'a'), '') AS address, born, far, seen, tiny, money, real, flag,
    array(s) AS list, named_struct('n', n) AS pair, CAST(s AS BINARY) AS bytes
  FROM samples;

CREATE CATALOG private;
CREATE SCHEMA private.hr;
CREATE TABLE private.hr.payroll AS SELECT * FROM records;

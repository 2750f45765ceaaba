//! What a join tells a governed leaf, and what the leaf tells the planner.

use std::fs::File;
use std::path::Path;

use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use lakewarden_engine::ErrorClass;

use crate::lake::Lake;

/// Four files of 500 rows, of which the odd ones are hidden, and `code` is masked to 1.
fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE facts PARTITIONED BY (part) LOCATION '$DATA/facts' AS SELECT id, id AS code, id DIV 500 AS part FROM range(2000);
         CREATE TABLE wanted AS SELECT 1L AS n;
         CREATE FUNCTION even(id BIGINT) RETURN id % 2 = 0; ALTER TABLE facts SET ROW FILTER even ON (id);
         CREATE FUNCTION one(code BIGINT) RETURN 1L; ALTER TABLE facts ALTER COLUMN code SET MASK one",
    );
    lake
}

#[test]
fn a_join_reads_only_the_files_that_its_keys_can_be_in() {
    let lake = lake();
    std::fs::remove_dir_all(lake.path("data/facts/part=3")).unwrap();
    assert!(lake.run("admin", "SELECT sum(id) FROM facts").is_err());
    assert_eq!(lake.admin("SELECT count(*), min(id) FROM facts JOIN wanted ON part = n"), ["250 500"]);
    assert_eq!(lake.admin("SELECT id FROM facts JOIN wanted ON id = n + 1"), ["2"]);
}

#[test]
fn a_join_on_a_masked_column_sees_only_masked_values() {
    let lake = lake();
    assert_eq!(lake.admin("SELECT count(*) FROM facts JOIN wanted ON code = n"), ["1000"]);
    assert_eq!(lake.admin("SELECT count(*) FROM facts JOIN wanted ON code = n + 1"), ["0"]);
}

#[test]
fn joins_that_keep_unmatched_rows_keep_them() {
    let lake = lake();
    for (query, count) in [
        ("facts LEFT JOIN wanted ON part = n", "1000"),
        ("wanted FULL JOIN facts ON part = n", "1000"),
        ("facts WHERE part NOT IN (SELECT n FROM wanted)", "750"),
        ("facts WHERE NOT EXISTS (SELECT 1 FROM wanted WHERE n = part)", "750"),
        ("(SELECT * FROM facts ORDER BY id LIMIT 300) JOIN wanted ON part = n", "50"),
    ] {
        assert_eq!(lake.admin(&format!("SELECT count(*) FROM {query}")), [count], "{query}");
    }
}

#[test]
fn each_step_of_a_recursive_query_joins_with_its_own_keys() {
    let query = "WITH RECURSIVE chain AS (
        SELECT 0L AS n UNION ALL SELECT id FROM chain JOIN facts ON id = n + 600) SELECT max(n) FROM chain";
    assert_eq!(lake().admin(query), ["1800"]);
}

#[test]
fn a_joins_keys_never_filter_another_column_of_the_same_name() {
    let lake = lake();
    lake.admin("CREATE TABLE plain PARTITIONED BY (part) AS SELECT * FROM facts");
    for table in ["facts", "plain"] {
        let semi = format!(
            "SELECT id FROM {table} a WHERE EXISTS (SELECT 1 FROM {table} b WHERE b.part = a.id AND b.id <> a.id)"
        );
        assert_eq!(lake.admin(&format!("SELECT count(*) FROM wanted JOIN ({semi}) ON id = n + 1")), ["1"], "{table}");
        let pairs = format!("{table} a JOIN {table} b ON a.id = b.id + 1000 JOIN {table} c ON c.id = a.id");
        assert_eq!(
            lake.admin(&format!("SELECT a.id, b.id FROM {pairs} JOIN wanted ON b.id = n + 1")),
            ["1002 2"],
            "{table}"
        );
    }
}

#[test]
fn one_aggregates_bound_does_not_hide_rows_from_another() {
    let rows = "SELECT 0L AS id, 0L AS part UNION ALL SELECT id, part FROM facts";
    assert_eq!(lake().admin(&format!("SELECT min(id), max(part + 1) FROM ({rows})")), ["0 4"]);
}

#[test]
fn a_mask_runs_only_if_its_column_is_read() {
    let lake = lake();
    lake.admin("CREATE OR REPLACE FUNCTION one(code BIGINT) RETURN 1L DIV (code - code)");
    assert_eq!(lake.admin("SELECT max(id) FROM (SELECT * FROM facts)"), ["1998"]);
    assert_eq!(lake.run("admin", "SELECT max(code) FROM facts").unwrap_err().class, ErrorClass::PolicyFailed);
}

/// Overwrites one column's pages, so that any read of it fails.
fn spoil_column(file: &Path, name: &str) {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(file).unwrap()).unwrap();
    let mut bytes = std::fs::read(file).unwrap();
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    for (start, length) in chunks.filter(|chunk| chunk.column_descr().name() == name).map(|chunk| chunk.byte_range()) {
        bytes[start as usize..(start + length) as usize].fill(0xff);
    }
    std::fs::write(file, bytes).unwrap();
}

#[test]
fn a_column_whose_mask_is_a_constant_is_not_read() {
    let lake = lake();
    for file in std::fs::read_dir(lake.path("data/facts/part=0")).unwrap() {
        spoil_column(&file.unwrap().path(), "code");
    }
    let query = "SELECT sum(code), max(id) FROM facts";
    assert_eq!(lake.admin(query), ["1000 1998"]);
    lake.admin("ALTER TABLE facts ALTER COLUMN code DROP MASK");
    assert!(lake.run("admin", query).is_err());
}

#[test]
fn a_joins_keys_never_reach_a_lookup_table() {
    let lake = lake();
    lake.admin(
        "CREATE TABLE blocked AS SELECT 2L AS id, 1L AS part;
         CREATE FUNCTION unblocked(key BIGINT) RETURN NOT EXISTS (SELECT 1 FROM blocked WHERE id = key);
         ALTER TABLE facts SET ROW FILTER unblocked ON (id)",
    );
    assert_eq!(lake.admin("SELECT count(*) FROM facts JOIN wanted ON part = n - 1"), ["499"]);
}

#[test]
fn a_joins_keys_follow_a_column_that_a_view_renames() {
    let lake = lake();
    lake.admin(
        "CREATE TABLE pairs AS SELECT id AS a, 100 - id AS b FROM range(100);
         CREATE VIEW swapped AS SELECT a AS b, b AS a FROM pairs WHERE a < 100;
         CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; GRANT SELECT ON swapped TO ann; GRANT SELECT ON wanted TO ann",
    );
    assert_eq!(lake.run("ann", "SELECT a, b FROM wanted JOIN swapped ON a = n").unwrap(), ["1 99"]);
}

#[test]
fn a_partitioned_join_loses_no_key_of_any_partition() {
    let lake = lake();
    // Both sides are too large for one shared hash table.
    lake.admin(
        "CREATE TABLE many AS SELECT id FROM range(300000); ALTER TABLE many SET ROW FILTER even ON (id);
         CREATE TABLE keys AS SELECT id AS n, id AS again FROM range(1000, 900000)",
    );
    for (wanted, found) in
        [("again % 3 = 0", "49833 1002 299994"), ("again + 0 IN (1000, 1001, 7000, 299998)", "3 1000 299998")]
    {
        let query = format!("SELECT count(*), min(id), max(id) FROM keys JOIN many ON id = n WHERE {wanted}");
        assert_eq!(lake.admin(&query), [found], "{wanted}");
    }
}

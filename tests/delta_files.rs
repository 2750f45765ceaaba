//! How a Delta table's columns are found in its files, and what their statistics are taken to say.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use serde_json::{Value, json};

use crate::delta_logs::commit;
use crate::delta_protocol::{actions, lake};
use crate::lake::Lake;

/// The action that adds a file of these rows to `t`.
fn file(lake: &Lake, name: &str, fields: Vec<Field>, rows: &[Value]) -> Value {
    let (schema, path) = (Arc::new(Schema::new(fields)), lake.path("data/t").join(name));
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder().unwrap();
    decoder.serialize(rows).unwrap();
    let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), schema, None).unwrap();
    writer.write(&decoder.flush().unwrap().unwrap()).unwrap();
    writer.close().unwrap();
    let (size, stats) = (path.metadata().unwrap().len(), json!({"numRecords": rows.len()}).to_string());
    json!({"add": {"path": name, "partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": true, "stats": stats}})
}

fn long(name: &str) -> Field {
    Field::new(name, DataType::Int64, true)
}

fn numbered(field: Field, id: u32) -> Field {
    field.with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
}

fn pair(name: &str, fields: [Field; 2]) -> Field {
    Field::new_struct(name, fields.to_vec(), true)
}

/// The name and the id of the column of `t` at a path of positions.
fn mapped(lake: &Lake, pointer: &str) -> (String, u32) {
    let schema: Value = serde_json::from_str(actions(lake, "metaData")[0]["schemaString"].as_str().unwrap()).unwrap();
    let metadata = &schema.pointer(pointer).unwrap()["metadata"];
    let name = metadata["delta.columnMapping.physicalName"].as_str().unwrap().to_owned();
    (name, metadata["delta.columnMapping.id"].as_u64().unwrap() as u32)
}

#[test]
fn id_mapping_finds_columns_by_their_field_ids() {
    let lake = lake(
        "CREATE TABLE t (a BIGINT, b BIGINT, absent BIGINT, s STRUCT<x BIGINT, y BIGINT>, l ARRAY<STRUCT<x BIGINT, y BIGINT>>)
         LOCATION '$DATA/t' TBLPROPERTIES (delta.columnMapping.mode = 'id')",
    );
    let [a, b, absent] = [0, 1, 2].map(|position| mapped(&lake, &format!("/fields/{position}")));
    let id = |pointer: &str| mapped(&lake, pointer).1;
    let inner = |at: &str| {
        [numbered(long("p"), id(&format!("{at}/fields/1"))), numbered(long("q"), id(&format!("{at}/fields/0")))]
    };
    let fields = vec![
        // Each of these has another column's name.
        numbered(long(&b.0), a.1),
        numbered(long(&a.0), b.1),
        numbered(long(&absent.0), 99),
        numbered(pair("one", inner("/fields/3/type")), id("/fields/3")),
        numbered(Field::new_list("many", pair("element", inner("/fields/4/type/elementType")), true), id("/fields/4")),
    ];
    let row = |n: i64| json!({&b.0: n, &a.0: 2, &absent.0: 9, "one": {"p": 4, "q": 3}, "many": [{"p": 6, "q": 5}]});
    commit(&lake, 1, file(&lake, "f.parquet", fields, &[row(1), row(7)]));
    let read = "SELECT a, b, absent, s.x, s.y, l[0].x, l[0].y FROM t WHERE a = 1 AND s.x = 3";
    assert_eq!(lake.admin(read), ["1 2 NULL 3 4 5 6"]);
    assert_eq!(lake.admin(&format!("UPDATE t SET b = 0 WHERE a = 7; {read}")), ["1 2 NULL 3 4 5 6"]);

    commit(&lake, 3, file(&lake, "g.parquet", vec![long("a")], &[json!({"a": 1})]));
    let error = lake.run("admin", "UPDATE t SET b = 1").unwrap_err();
    assert!(error.message.contains("field id"), "{error}");
}

#[test]
fn a_column_is_found_in_any_letter_case() {
    for (rewrite, properties) in [
        ("UPDATE t SET id = id", "a = 1"),
        ("OPTIMIZE t", "a = 1"),
        ("OPTIMIZE t ZORDER BY (id)", "delta.enableDeletionVectors = true"),
    ] {
        let lake = lake(&format!(
            "CREATE TABLE t (id BIGINT, s STRUCT<x BIGINT, y BIGINT>, m MAP<STRING, STRUCT<x BIGINT, y BIGINT>>)
             LOCATION '$DATA/t' TBLPROPERTIES (delta.enableChangeDataFeed = true, {properties})"
        ));
        let (inner, key) = (|| [long("Y"), long("X")], Field::new("key", DataType::Utf8, false));
        let map = Field::new_map("M", "key_value", key, pair("value", inner()), false, true);
        let fields = vec![long("ID"), pair("S", inner()), map];
        let row = |n: i64| json!({"ID": n, "S": {"X": n, "Y": 0}, "M": {"k": {"X": 5, "Y": 6}}});
        commit(&lake, 1, file(&lake, "f.parquet", fields.clone(), &[row(1), row(2)]));
        commit(&lake, 2, file(&lake, "g.parquet", fields, &[row(3)]));
        let check = |source: &str| {
            let read = |test| lake.admin(&format!("SELECT id, s.x, s.y, m['k'].x FROM {source} WHERE {test}"));
            for test in ["id = 2", "s.x = 2", "id > 1 AND s.x < 3"] {
                assert_eq!(read(test), ["2 2 0 5"], "{rewrite}: {source}: {test}");
            }
        };
        check("t");
        check("table_changes('t', 1, 2)");
        lake.admin(rewrite);
        assert_eq!(actions(&lake, "remove").len(), 2);
        check("t");
    }
}

#[test]
fn an_exact_name_wins_and_two_near_ones_are_an_error() {
    let lake = lake("CREATE TABLE t (id BIGINT) LOCATION '$DATA/t'");
    commit(&lake, 1, file(&lake, "f.parquet", vec![long("ID"), long("id")], &[json!({"ID": 1, "id": 2})]));
    assert_eq!(lake.admin("SELECT id FROM t"), ["2"]);
    commit(&lake, 2, file(&lake, "g.parquet", vec![long("ID"), long("Id")], &[json!({"ID": 1, "Id": 2})]));
    assert!(lake.run("admin", "SELECT id FROM t").unwrap_err().message.contains("two columns"));
}

#[test]
fn a_statistic_that_was_cut_short_is_neither_a_value_nor_a_reason_to_skip() {
    let lake = lake("CREATE TABLE t (s STRING, at TIMESTAMP_NTZ) LOCATION '$DATA/t'");
    let (start, second) = ("x".repeat(32), "2020-01-01T00:00:00");
    let fields = vec![
        Field::new("s", DataType::Utf8, true),
        Field::new("at", DataType::Timestamp(TimeUnit::Microsecond, None), true),
    ];
    let row = |n: u8| json!({"s": format!("{start}{n}"), "at": format!("{second}.00000{n}")});
    let (mut add, bounds) =
        (file(&lake, "f.parquet", fields, &[row(1), row(2)]), json!({"s": start, "at": format!("{second}.000")}));
    let stats = json!({"numRecords": 2, "minValues": bounds, "maxValues": bounds, "nullCount": {"s": 0, "at": 0}});
    add["add"]["stats"] = json!(stats.to_string());
    commit(&lake, 1, add);

    let time = |n: u8| format!("CAST('{second}.00000{n}' AS TIMESTAMP_NTZ)");
    let summary =
        |test: &str| lake.admin(&format!("SELECT count(s), min(s), max(s), min(at), max(at) FROM t WHERE {test}"));
    let whole = [format!("2 {start}1 {start}2 {second}.000001 {second}.000002")];
    for test in [
        "true",
        "s > 'a'",
        "s IS NOT NULL AND at IS NOT NULL",
        &format!("s <> '{start}'"),
        &format!("at <> {}", time(0)),
    ] {
        assert_eq!(summary(test), whole, "{test}");
    }
    let last = [format!("1 {start}2 {start}2 {second}.000002 {second}.000002")];
    for test in [
        format!("s = '{start}2'"),
        format!("'{start}1' < s"),
        format!("s IN ('a', 'b', 'c', 'd', '{start}2')"),
        format!("s = 'a' OR s >= '{start}2'"),
        format!("at = {}", time(2)),
        format!("at > {}", time(1)),
    ] {
        assert_eq!(summary(&test), last, "{test}");
    }
    lake.admin(&format!("DELETE FROM t WHERE s = '{start}1' AND at > {}", time(0)));
    assert_eq!(summary("true"), last);
}

#[test]
fn any_string_maximum_may_be_the_start_of_a_value() {
    let lake = lake("CREATE TABLE t (s STRING, r STRUCT<s STRING>) LOCATION '$DATA/t'");
    let text = Field::new("s", DataType::Utf8, true);
    let row = |value: &str| json!({"s": value, "r": {"s": value}});
    let fields = vec![text.clone(), Field::new_struct("r", vec![text], true)];
    let mut add = file(&lake, "f.parquet", fields, &[row("abcdzzz")]);
    add["add"]["stats"] =
        json!(json!({"numRecords": 1, "minValues": row("abcd"), "maxValues": row("abcd")}).to_string());
    commit(&lake, 1, add);
    let count = |test: &str| lake.admin(&format!("SELECT count(*) FROM t WHERE {test}"));
    for test in ["= 'abcdzzz'", "> 'abcd'", ">= 'abcdy'", "<> 'abcd'", "LIKE 'abcdz%'", "IN ('abcdzzz', 'b', 'c', 'd')"]
    {
        assert_eq!(
            (count(&format!("s {test}")), count(&format!("r.s {test}"))),
            (vec!["1".to_owned()], vec!["1".to_owned()]),
            "{test}"
        );
    }
    // These would fail if they opened the file.
    std::fs::remove_file(lake.path("data/t/f.parquet")).unwrap();
    for test in ["s = 'm'", "s = 'abce'", "s > 'abd'", "s <= 'abc'", "s IN ('b', 'c', 'd', 'e')"] {
        assert_eq!(count(test), ["0"], "{test}");
    }
}

/// The statistics in the log, and the footer, of the file that was added last.
fn newest_file(lake: &Lake) -> (Value, ParquetMetaData) {
    let add = actions(lake, "add").pop().unwrap();
    let file = File::open(lake.path("data/t").join(add["path"].as_str().unwrap())).unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    (serde_json::from_str(add["stats"].as_str().unwrap()).unwrap(), footer)
}

#[test]
fn no_statistic_hides_a_nan() {
    let lake = lake("CREATE TABLE t (id INT, x DOUBLE, s STRUCT<y FLOAT>) LOCATION '$DATA/t'");
    let insert = |x: &str, y: &str| {
        format!(
            "INSERT INTO t SELECT id, IF(id = 0, 1, double('{x}')), named_struct('y', IF(id = 0, 1, float('{y}'))) FROM range(2)"
        )
    };
    lake.admin(&insert("2", "3"));
    assert_eq!(newest_file(&lake).0["maxValues"], json!({"id": 1, "x": 2.0, "s": {"y": 3.0}}));
    for statement in
        [insert("NaN", "3"), insert("2", "NaN"), "OPTIMIZE t".to_owned(), "UPDATE t SET id = id".to_owned()]
    {
        lake.admin(&statement);
        let (stats, footer) = newest_file(&lake);
        assert_eq!(stats["maxValues"], json!({"id": 1}), "{statement}");
        let has_bounds: Vec<_> =
            footer.row_group(0).columns().iter().map(|column| column.statistics().is_some()).collect();
        assert_eq!(has_bounds, [true, false, false], "{statement}");
    }
    assert_eq!(lake.admin("SELECT count(*) FROM t WHERE x > 9 OR s.y > 9"), ["2"]);
    lake.admin("COPY (SELECT x FROM t) TO '$DATA/x.parquet'");
    let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(lake.path("data/x.parquet")).unwrap());
    assert!(footer.unwrap().row_group(0).column(0).statistics().is_none());
}

#[test]
fn files_are_written_as_the_properties_say() {
    let lake = lake(
        "CREATE TABLE t (a INT, b INT) LOCATION '$DATA/t'
         TBLPROPERTIES (delta.parquet.compression.codec = 'NONE', delta.dataSkippingStatsColumns = 'b')",
    );
    for statement in ["INSERT INTO t VALUES (1, 2); INSERT INTO t VALUES (1, 2)", "OPTIMIZE t"] {
        lake.admin(statement);
        let (stats, footer) = newest_file(&lake);
        assert_eq!(stats["minValues"], json!({"b": 2}));
        assert_eq!(footer.row_group(0).column(0).compression(), Compression::UNCOMPRESSED);
    }
}

//! CSV and JSON files as people save them.

use futures::executor::block_on;
use lakewarden_engine::{Done, ErrorClass, Import, ImportMode, Result};

use crate::lake::Lake;

const CLEAN: &str = "id,name,born,pay\n1,Zoë,1990-01-31,1234.5\n2,\"Doe, J\",1985-02-03,\n";
const ROWS: [&str; 2] = ["1 Zoë 1990-01-31 1234.5", "2 Doe, J 1985-02-03 NULL"];

fn import(lake: &Lake, name: &str, bytes: &[u8], mode: ImportMode, options: &[(&str, &str)]) -> Result<Done> {
    std::fs::write(lake.path(name), bytes).unwrap();
    let mut import = Import::new(lake.path(name).to_str().unwrap(), "t");
    import.mode = mode;
    import.options = options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    block_on(lake.engine.session("admin", "default")?.import(import))
}

#[test]
fn every_way_to_save_a_table_gives_the_same_rows_and_types() {
    let semicolons = "id;name;born;pay\n1;Zoë;31.01.1990;1.234,5\n2;Doe, J;03.02.1985;\n";
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        "id, name, born, pay\n1, Zoë, 1990-01-31, 1234.5\n2,\"Doe, J\", 1985-02-03, \n".to_owned(),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n,,,\n  \n"),
        CLEAN.replace('\n', ",,\n"),
        format!("Staff list\n{CLEAN}"),
        format!("Staff, 2026,,\nMade by,HR,,\n,,,\n{CLEAN}"),
        format!("sep=;\n{semicolons}"),
        semicolons.replace(';', "\t"),
        CLEAN.replace("1990-01-31", "1/31/1990").replace("1985-02-03", "2/3/1985").replace("1234.5", "\"1,234.5\""),
        CLEAN.replace("1990-01-31", "31-Jan-1990").replace("1985-02-03,", "03-Feb-1985,N/A"),
    ];
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let lake = Lake::new();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let shown = String::from_utf8_lossy(&bytes);
        let done =
            import(&lake, "f.CSV", &bytes, ImportMode::Replace, &[]).unwrap_or_else(|error| panic!("{shown}: {error}"));
        assert!(done.notice.unwrap().ends_with("(id bigint, name string, born date, pay double)."), "{shown}");
        assert_eq!(lake.admin("SELECT * FROM t ORDER BY id"), ROWS, "{shown}");
    }
}

#[test]
fn what_is_unclear_or_broken_is_named_with_its_line_and_loads_nothing() {
    let cases: [(&str, &[u8], &str); 12] = [
        ("f.csv", b"id,born\n1,01/02/2024\n", "line 2: '01/02/2024' in the column born can be read in two ways"),
        ("f.csv", b"id,born\n1,31/01/24\n", "has no century"),
        ("f.csv", b"id;pay\n1;1.234\n", "decimal = '.' or decimal = ','"),
        ("f.csv", b"id,name\r\n1,\"a\nb\"\r\n\r\n2,b,c\r\n", "line 5: the row has 3 cell(s)"),
        ("f.csv", b"id,name\n1,a\n2,\"b\n3,c\n", "line 3: a quote is opened"),
        ("f.csv", b"id,name\n1,a\n2,Zo\xeb\n", "line 3: this is not UTF-8"),
        ("f.csv", b"Who,,Pay,\nid,name,net,gross\n1,a,2,3\n", "which line is the header"),
        ("f.csv", b"id,ID\n1,2\n", "two columns named"),
        ("f.csv", b"\n\n", "empty"),
        ("f.json", b"{\"id\": 1}\n{\"id\": }\n", "line 2: the row is not valid JSON"),
        ("f.json", b"[{\"id\": 1},\n{\"id\": 2}", "ends before its array"),
        ("f.parquet", b"PAR1 cut short", "not a whole Parquet file"),
    ];
    let lake = Lake::new();
    for (name, bytes, cause) in cases {
        let error = import(&lake, name, bytes, ImportMode::Create, &[]).unwrap_err();
        assert!(
            error.class == ErrorClass::InvalidFile && error.message.contains(name) && error.message.contains(cause),
            "{cause}: {error}"
        );
    }
    assert!(lake.admin("SHOW TABLES").is_empty());
    import(
        &lake,
        "f.csv",
        b"born;name\n01/02/2024;Zo\xeb\n",
        ImportMode::Create,
        &[("dateFormat", "dd/MM/yyyy"), ("encoding", "latin1")],
    )
    .unwrap();
    assert_eq!(lake.admin("SELECT * FROM t"), ["2024-02-01 Zoë"]);
}

#[test]
fn a_type_never_costs_a_value_a_part_of_itself() {
    let lake = Lake::new();
    let text = "zip,phone,iban,late\n01234,+4930,12345678901234567890123,1\n12345,+4940,1,2.5\n";
    import(&lake, "f.csv", text.as_bytes(), ImportMode::Create, &[("sampleRows", "1")]).unwrap();
    assert_eq!(
        lake.admin("SELECT * FROM t ORDER BY zip"),
        ["01234 +4930 12345678901234567890123 1.0", "12345 +4940 1 2.5"]
    );
}

#[test]
fn the_cell_that_makes_a_column_text_is_named() {
    let lake = Lake::new();
    let notice = import(&lake, "f.csv", b"id,pay,name\n,EUR,\n1,5,a\nTotal,5,b\n", ImportMode::Create, &[])
        .unwrap()
        .notice
        .unwrap();
    assert!(
        notice.contains("pay is text, since line 2 holds 'EUR'") && notice.contains("id is text, since line 4"),
        "{notice}"
    );
    assert!(!notice.contains("name is text"), "{notice}");
}

#[test]
fn a_decimal_too_long_for_a_double_stays_text() {
    let lake = Lake::new();
    import(&lake, "f.csv", b"long,padded\n12345678901234567.89,1.500000000000000000\n", ImportMode::Create, &[])
        .unwrap();
    assert_eq!(lake.admin("SELECT * FROM t"), ["12345678901234567.89 1.5"]);
}

#[test]
fn rows_for_an_existing_table_are_read_as_its_types() {
    let lake = Lake::new();
    lake.admin("CREATE TABLE t (id SMALLINT, pay DECIMAL(20, 2), tags ARRAY<STRING>, CONSTRAINT paid CHECK (pay > 0))");
    let append = |name, text: &str| import(&lake, name, text.as_bytes(), ImportMode::Append, &[]);
    append("f.csv", "PAY;Id\n123456789012345678,91;007\n").unwrap();
    append("f.json", r#"[{"id": 8, "pay": 123456789012345678.92, "tags": ["a"]}]"#).unwrap();
    for (name, text, cause) in [
        ("f.csv", "id,pay\n1,1\n70000,1\n", "line 3: '70000' in the column id"),
        ("f.csv", "id,pay\n1,1\n2,-1\n", "line 3: A row breaks the constraint paid"),
        ("f.json", "{\"id\": 1, \"pay\": 1}\n{\"id\": 1.5, \"pay\": 1}", "line 2: '1.5' in the column id"),
    ] {
        assert!(append(name, text).unwrap_err().message.contains(cause), "{cause}");
    }
    assert_eq!(
        lake.admin("SELECT * FROM t ORDER BY id"),
        ["7 123456789012345678.91 NULL", "8 123456789012345678.92 [a]"]
    );
}

#[test]
fn an_import_reads_nothing_that_a_statement_could_not() {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, CREATE TABLE ON CATALOG main TO ann; CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE managed AS SELECT 1 AS n; CREATE TABLE outside LOCATION '$DATA/t' AS SELECT 1 AS n",
    );
    let class_of = |who, path| {
        let import = Import::new(lake.path(path).to_str().unwrap(), "copy");
        block_on(lake.engine.session(who, "default").unwrap().import(import)).unwrap_err().class
    };
    assert_eq!(class_of("ann", "d*/*.csv"), ErrorClass::PermissionDenied);
    assert_eq!(class_of("admin", "data/t/*.parquet"), ErrorClass::LocationOverlap);
    assert_eq!(class_of("admin", "h*/*/*/*.parquet"), ErrorClass::LocationOverlap);
}

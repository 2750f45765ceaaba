//! CSV files as people save them, and as Lakewarden writes them.

use futures::executor::block_on;
use lakewarden_engine::{Done, ErrorClass, Import, ImportMode, Outcome, Result};

use crate::files::Folder;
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
        "id, name, born, pay\n1, Zoë, 1990-01-31, 1234.5\n2, \"Doe, J\", 1985-02-03, \n".to_owned(),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n,,,\n  \n"),
        CLEAN.replace('\n', "\r\n\r\n,,,\r\n,\r\n"),
        CLEAN.replace('\n', "\n\"\",\"\",\"\",\"\"\n"),
        format!(",,,\n\n{CLEAN},,,"),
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

#[test]
fn a_backslash_escapes_a_quote_only_where_the_rows_need_it() {
    let folder = Folder::new();
    for (cell, value) in [
        (r#""say \"hi\" now""#, r#"say "hi" now"#),
        (r#""\"a\",\"b\"""#, r#""a","b""#),
        (r#""5\" in C:\\dir\\""#, r#"5" in C:\dir\"#),
        (r#""C:\dir\""#, r"C:\dir\"),
        (r#""\\server\share\""#, r"\\server\share\"),
        (r#""{""a"": ""x\""y""}""#, r#"{"a": "x\"y"}"#),
    ] {
        folder.holds(&[("a.csv", format!("id,v,w\n1,{cell},\"x\"\n2,{cell},y\n"))]);
        assert_eq!(folder.select("v", ""), [value, value]);
    }
    let only_backslashes = "id,v\n1,\"a,b\\\\c\"\n";
    assert_eq!(folder.holds(&[("part-00000-1f-c000.csv", only_backslashes)]).select("v", ""), [r"a,b\c"]);
    assert_eq!(folder.holds(&[("a.csv", only_backslashes)]).select("v", ""), [r"a,b\\c"]);
    assert_eq!(folder.select("v", r"escape => '\\'"), [r"a,b\c"]);
}

#[test]
fn a_misplaced_quote_is_named_and_never_garbles() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", "id,v\n1,\"Hi\" she said\n")]).refuses("", "line 2: text follows the quote");
    assert_eq!(folder.select("v", "quote => ''"), ["\"Hi\" she said"]);

    let late = format!("id,v\n{}2,\"a \\\"b\\\"\"\n", "1,a\n".repeat(300));
    folder.holds(&[("a.csv", &late)]).refuses("sampleRows => 1", "line 302: text follows the quote");
    import(&folder.lake, "f.csv", late.as_bytes(), ImportMode::Create, &[("sampleRows", "1")]).unwrap();
    assert_eq!(folder.lake.admin("SELECT v FROM t WHERE id = 2"), ["a \"b\""]);
}

#[test]
fn no_line_is_given_up_for_a_title_on_thin_evidence() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", "note\nfirst\nx;y\np;q\nr;s\n")]).refuses("", "skipRows");
    assert_eq!(folder.select("note", "sep => ','"), ["first", "p;q", "r;s", "x;y"]);
    assert_eq!(folder.select("note", "skipRows => 0"), ["first", "p;q", "r;s", "x;y"]);
    assert_eq!(folder.select("y", "skipRows => 2"), ["q", "s"]);
    assert_eq!(folder.holds(&[("a.csv", "tags\na|b\nc|d\ne\n")]).select("tags", ""), ["a|b", "c|d", "e"]);
    folder.holds(&[("a.csv", "note\nfirst\nx;y\n1;2\n3;4\n")]).refuses("", "skipRows");
    folder.holds(&[("a.csv", "name\nDoe, J\nRoe, K\n")]).refuses("", "skipRows");
    folder.holds(&[("a.csv", "name,\nAnn,x\nBob,y\n")]).refuses("", "skipRows");
}

#[test]
fn a_query_tells_of_a_title_that_it_skips() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", format!("Staff list\n{CLEAN}"))]);
    let query = format!("SELECT * FROM read_files('{}')", folder.lake.path("data/in").display());
    let outcome = block_on(folder.lake.engine.session("admin", "default").unwrap().sql(&query)).unwrap();
    assert!(
        matches!(outcome, Outcome::Rows(rows) if rows.notice().unwrap().contains("skipped the title 'Staff list'"))
    );
}

#[test]
fn one_who_cannot_read_a_views_files_is_told_nothing_of_them() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", format!("Secret list\n{CLEAN}"))]);
    folder.lake.admin(
        "CREATE USER ann; CREATE VIEW v AS SELECT id FROM read_files('$DATA/in'); CREATE VIEW outer_v AS SELECT * FROM v;
         CREATE FUNCTION staff() RETURN (SELECT count(*) FROM read_files('$DATA/in')); CREATE TABLE t (id BIGINT);
         GRANT USE CATALOG, USE SCHEMA, SELECT, MODIFY, EXECUTE, CREATE TABLE ON CATALOG main TO ann",
    );
    let is_told = |who: &str, sql: &str| {
        let notice = match block_on(folder.lake.engine.session(who, "default").unwrap().sql(sql)).unwrap() {
            Outcome::Rows(rows) => rows.notice().map(str::to_owned),
            Outcome::Done(done) => done.notice,
        };
        notice.is_some_and(|notice| notice.contains("Secret") || notice.contains("a.csv"))
    };
    let queries = ["SELECT * FROM v", "SELECT * FROM outer_v", "SELECT staff()"];
    for sql in queries {
        assert!(is_told("admin", sql) && !is_told("ann", sql), "{sql}");
    }
    for sql in ["INSERT INTO t SELECT * FROM v", "CREATE TABLE own AS SELECT * FROM v", "EXPLAIN SELECT * FROM v"] {
        assert!(!is_told("ann", sql), "{sql}");
    }
    folder.lake.admin("GRANT READ FILES ON EXTERNAL LOCATION l TO ann");
    assert!(queries.into_iter().all(|sql| is_told("ann", sql)));
}

#[test]
fn empty_rows_are_skipped_with_a_notice_unless_the_option_keeps_them() {
    let folder = Folder::new();
    let notice_of =
        |text: &str| import(&folder.lake, "f.csv", text.as_bytes(), ImportMode::Replace, &[]).unwrap().notice.unwrap();
    for text in [
        "v,w\n,\n1,a\n\n,\n",
        "v,w\r\n,\r\n1,a\r\n\r\n,\r\n",
        "v,w\n,\r\n1,a\r\n,\r\n",
        "v\n\n1\n\n",
        "v\r\n\r\n1\r\n\r\n",
        "v\n\"\"\n1\n\"\"\n",
    ] {
        assert_eq!(folder.holds(&[("a.csv", text)]).select("v", ""), ["1"], "{text:?}");
        assert_eq!(folder.select("v", "skipEmptyRows => false"), ["1", "NULL", "NULL"], "{text:?}");
        let notice = notice_of(text);
        assert!(notice.contains("skipped 2 empty row(s)") && notice.contains("skipEmptyRows = false"), "{notice}");
    }
    assert!(!notice_of("v,w\n\n1,a\n\n").contains("skipped"));

    let ours = "v,w\n,\r\n1,a\n";
    assert!(!notice_of(ours).contains("skipped"));
    assert_eq!(folder.holds(&[("a.csv", ours)]).select("v", ""), ["1", "NULL"]);
    assert_eq!(folder.select("v", "skipEmptyRows => true"), ["1"]);
}

#[test]
fn dates_that_read_alike_in_the_sample_do_not_settle_later_ones() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", "d\n01/01/2026\n02/02/2026\n01/02/2026\n")]);
    folder.refuses("sampleRows => 1", "line 4: the first rows do not show how to read '01/02/2026'");
    let told = "sampleRows => 1, dateFormat => 'MM/dd/yyyy'";
    assert_eq!(folder.select("d", told), ["2026-01-01", "2026-01-02", "2026-02-02"]);
}

#[test]
fn a_declared_decimal_may_have_an_exponent() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", "v\n0E-8\n-1.5E-7\n1.25E+3\n")]);
    assert_eq!(folder.select("v", "schema => 'v DECIMAL(12, 8)'"), ["-0.00000015", "0.00000000", "1250.00000000"]);
}

#[test]
fn two_separators_that_fit_alike_need_the_option() {
    let (folder, text) = (Folder::new(), "name\tcity, land\nAnn\tRome, IT\n");
    folder.holds(&[("a.csv", text)]).refuses("", "Set the option sep");
    assert_eq!(folder.holds(&[("a.tsv", text)]).select("name", ""), ["Ann"]);
}

#[test]
fn lists_and_codes_are_no_numbers() {
    let folder = Folder::new();
    for (text, options, values) in [
        ("k,v\nA,2\nB,\"2,4\"\n", "", ["2", "2,4"]),
        ("k\tv\nA\t2\nB\t2,4\n", "", ["2", "2,4"]),
        ("k,v\n1.5,\"100,200\"\n2.5,\"100,200,300\"\n", "", ["100,200", "100,200,300"]),
        ("k;v\n1,5;10.100.200.250\n2,5;192.168.100.200\n", "", ["10.100.200.250", "192.168.100.200"]),
        ("k,v\nA,555 123 456\nB,555 123 457\n", "", ["555 123 456", "555 123 457"]),
        ("k;v\nA;2\nB;2,4\n", "", ["2.0", "2.4"]),
        ("k,v\nA,2\nB,\"2,4\"\n", "decimal => ','", ["2.0", "2.4"]),
        ("k,v\nA,\"1,234\"\nB,5\n", "decimal => '.'", ["1234", "5"]),
        ("k,v\nA,\"1,234\"\nB,5.5\n", "", ["1234.0", "5.5"]),
    ] {
        assert_eq!(folder.holds(&[("a.csv", text)]).select("v", options), values, "{text}");
    }
    folder.holds(&[("a.csv", "k,v\nA,1\nB,\"100,200\"\n")]).refuses("sampleRows => 1", "line 3: '100,200'");
}

#[test]
fn a_whole_number_never_becomes_a_double_that_rounds_it() {
    let folder = Folder::new();
    for long in ["9007199254740993", "18446744073709551615", "12345678901234567.0"] {
        assert_eq!(folder.holds(&[("a.csv", format!("v\n0.5\n{long}\n"))]).select("v", ""), ["0.5", long]);
        folder.refuses("sampleRows => 1", "line 3");
        folder.holds(&[("a.csv", "v\n0.5\n"), ("b.csv", format!("v\n{long}\n").as_str())]);
        assert_eq!(folder.select("v", ""), ["0.5", long]);
    }
    assert_eq!(folder.holds(&[("a.csv", "v\n0.5\n"), ("b.csv", "v\n7\n")]).select("v", ""), ["0.5", "7.0"]);
}

#[test]
fn an_apostrophe_stays_unless_the_option_takes_it_off() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", "i,s\n1,'@home' he said\n2,\"'=1,2\"\n3,'tis\n")]);
    assert_eq!(folder.select("s", ""), ["'=1,2", "'@home' he said", "'tis"]);
    assert_eq!(folder.select("s", "escapeFormulas => true"), ["'tis", "=1,2", "@home' he said"]);
    folder.holds(&[("a.csv", "i,s\n1,'\\=1\n2,'\\d'\n")]);
    assert_eq!(folder.select("s", ""), [r"'\d'", "=1"]);
    assert_eq!(folder.select("s", "escapeFormulas => true"), [r"'\d'", "=1"]);
    assert_eq!(folder.select("s", "escapeFormulas => false"), [r"'\=1", r"'\d'"]);
}

#[test]
fn a_formula_is_written_as_text_and_read_as_it_was() {
    let Folder { lake } = Folder::new();
    lake.admin(r#"COPY (SELECT * FROM VALUES ('=1+1'), ('@f("a",1)'), ('\'\\+x') v(`-s`)) TO '$DATA/a.csv'"#);
    let written = std::fs::read_to_string(lake.path("data/a.csv")).unwrap();
    assert_eq!(written.lines().collect::<Vec<_>>(), [r"'\-s", r"'\=1+1", r#""'\@f(""a"",1)""#, r"'\'\+x"]);
    let read = lake.admin("SELECT `-s` FROM read_files('$DATA/a.csv') ORDER BY 1");
    assert_eq!(read, [r"'\+x", "=1+1", r#"@f("a",1)"#]);
}

#[test]
fn what_is_written_comes_back() {
    let Folder { lake } = Folder::new();
    lake.admin(
        r#"CREATE TABLE t AS SELECT * FROM VALUES (NULL, NULL), (1, ''), (2, NULL), (3, ' '), (4, 'x;y'), (5, 'a\r'), (6, '"'),
           (7, 'C:\\a,\\'), (8, '=1+1'), (9, '\'=1'), (10, 'NULL'), (11, '\n'), (NULL, ''), (12, '\t\t'), (NULL, NULL) v(i, s)"#,
    );
    for columns in ["i, s", "s, i", "s", "i"] {
        for (name, written) in [("a.csv", ""), ("a.tsv", ""), ("a.csv", "OPTIONS (escapeFormulas false)")] {
            lake.admin(&format!("COPY (SELECT {columns} FROM t) TO '$DATA/{name}' {written}"));
            let rows_of = |source: &str| {
                lake.admin(&format!("SELECT {columns}, isnull({}) FROM {source} ORDER BY 1, 2", &columns[..1]))
            };
            assert_eq!(rows_of(&format!("read_files('$DATA/{name}')")), rows_of("t"), "{columns} in {name}");
        }
    }
    for source in ["VALUES (NULL), (1), (NULL)", "VALUES (NULL), (NULL), (NULL)"] {
        lake.admin(&format!("COPY (SELECT * FROM {source}) TO '$DATA/bare.csv' OPTIONS (header false)"));
        assert_eq!(lake.admin("SELECT count(*) FROM read_files('$DATA/bare.csv', header => false)"), ["3"]);
    }
    lake.admin("COPY (SELECT NULL AS a, NULL AS b) TO '$DATA/lf.csv' OPTIONS (markNullRows false)");
    assert_eq!(std::fs::read_to_string(lake.path("data/lf.csv")).unwrap(), "a,b\n,\n");
    lake.admin(
        "CREATE TABLE b (v BINARY); COPY (SELECT X'00FF' AS v) TO '$DATA/b.csv'; COPY INTO b FROM '$DATA/b.csv'",
    );
    assert_eq!(lake.admin("SELECT v = X'00FF' FROM b"), ["true"]);
}

#[test]
fn every_option_that_is_accepted_has_its_effect() {
    let folder = Folder::new();
    folder.holds(&[("a.csv", "id,v\n1,\"a\nb\"\n")]).refuses("multiLine => false", "line 2: the row goes on");
    folder.holds(&[("a.csv", "id\n1\n"), ("b.csv", "id,v\n2,x\n")]).refuses("mergeSchema => false", "b.csv");
    assert_eq!(folder.holds(&[("a.csv", "d\n20260131\n")]).select("d", "dateFormat => 'yyyyMMdd'"), ["2026-01-31"]);
    folder.holds(&[("a.csv", "d,t\n31.01.2026,01/02/2026 10:00\n")]);
    let formats = "dateFormat => 'dd.MM.yyyy', timestampFormat => 'MM/dd/yyyy HH:mm'";
    assert_eq!(folder.select("*", formats), ["2026-01-31 2026-01-02T10:00:00Z"]);
    assert_eq!(folder.holds(&[("a.csv", "i,s\n1,\"\"\n")]).select("s", "nullValue => ''"), ["NULL"]);
}

//! JSON files, whose values need not agree in type or shape.

use crate::files::Folder;

/// The values of `v` as one file, and then each in a file of its own, must give the same rows.
#[track_caller]
fn loads(folder: &Folder, values: [&str; 2], columns: &str, rows: [&str; 2]) {
    let [first, second] = values.map(|value| format!("{{\"v\": {value}}}\n"));
    assert_eq!(folder.holds(&[("a.json", format!("{first}{second}"))]).select(columns, ""), rows);
    assert_eq!(folder.holds(&[("a.json", first), ("b.json", second)]).select(columns, ""), rows);
    assert_eq!(
        folder.lake.admin("CREATE OR REPLACE TABLE t AS SELECT * FROM read_files('$DATA/in'); SELECT count(*) FROM t"),
        ["2"]
    );
}

#[test]
fn a_number_keeps_every_digit() {
    let folder = Folder::new();
    for values in [
        ["1", "18446744073709551615"],
        ["-9223372036854775809", "1"],
        ["1", "1234567890123456789012345678901234567890"],
        ["0.5", "9007199254740993"],
        ["0.5", "18446744073709551615"],
        ["0.5", "12345678901234567890.12"],
        ["0.5", "1e999"],
    ] {
        loads(&folder, values, "v", values);
        let nested = values.map(|value| format!("{{\"a\": [{value}]}}"));
        loads(&folder, nested.each_ref().map(String::as_str), "v.a[0]", values);
    }
    loads(&folder, ["1", "18446744073709551615"], "v - 1", ["0", "18446744073709551614"]);
    loads(&folder, ["0.5", "7"], "v", ["0.5", "7.0"]);
}

#[test]
fn empty_objects_and_arrays_load() {
    let folder = Folder::new();
    loads(&folder, ["{}", "null"], "v", ["NULL", "{}"]);
    loads(&folder, ["{}", r#"{"a": 1}"#], "v.a", ["1", "NULL"]);
    loads(&folder, ["[]", "[{}]"], "v", ["[]", "[{}]"]);
    loads(&folder, ["[]", "[[1]]"], "v", ["[[1]]", "[]"]);
    loads(&folder, [r#"{"a": {}, "b": []}"#, "{}"], "v.a, v.b", ["NULL NULL", "{} []"]);
    assert_eq!(folder.holds(&[("a.json", "{}"), ("b.json", r#"{"v": 1} {}"#)]).select("v", ""), ["1", "NULL", "NULL"]);
}

#[test]
fn a_key_that_changes_shape_keeps_its_json() {
    let folder = Folder::new();
    loads(&folder, [r#"["a"]"#, r#""c""#], "v", [r#"["a"]"#, "c"]);
    loads(&folder, ["1.50", r#"{"a": 1}"#], "v", ["1.50", r#"{"a": 1}"#]);
    loads(&folder, ["[1]", r#"{"a": 1}"#], "v", ["[1]", r#"{"a": 1}"#]);
    loads(&folder, ["[[1], 2]", "[true]"], "v[0]", ["[1]", "true"]);
    loads(
        &folder,
        [r#"[{"a": {"b": 1}, "n": 1}]"#, r#"[{"a": 2, "n": 2}]"#],
        "v[0].n + 1, v[0].a",
        [r#"2 {"b": 1}"#, "3 2"],
    );
    let deep = format!("{}1{}", "[".repeat(200), "]".repeat(200));
    loads(&folder, [&deep, "null"], "v IS NULL", ["false", "true"]);
}

#[test]
fn keys_go_by_name_without_case() {
    let folder = Folder::new();
    loads(&folder, [r#"{"a": 1, "b": 2}"#, r#"{"B": 4, "A": 3}"#], "v.a, v.b", ["1 2", "3 4"]);
    loads(&folder, [r#"{"a": 1, "A": 2}"#, r#"{"": 3}"#], "v", [r#"{"": 3}"#, r#"{"a": 1, "A": 2}"#]);
    assert_eq!(folder.holds(&[("a.json", r#"{"id": 1} {"ID": 2}"#)]).select("*", ""), ["1", "2"]);
    folder
        .holds(&[("a.json", "{\"id\": 1}\n{\"id\": 2, \"ID\": 3}")])
        .refuses("", "line 2: the row has two keys named");
}

#[test]
fn declared_types_hold_at_every_depth() {
    let (folder, schema) = (Folder::new(), "schema => 'v MAP<STRING, ARRAY<INT>>'");
    assert_eq!(folder.holds(&[("a.json", r#"{"v": {"a": [1, null]}}"#)]).select("v", schema), ["{a: [1, NULL]}"]);
    for misfit in [r#"{"a": [1.5]}"#, r#"{"a": 1}"#, "7"] {
        folder
            .holds(&[("a.json", format!("{{\"v\": {{\"a\": [1]}}}}\n{{\"v\": {misfit}}}"))])
            .refuses(schema, "line 2");
    }
}

#[test]
fn every_option_that_is_accepted_has_its_effect() {
    let folder = Folder::new();
    folder.holds(&[("a.json", "{\"v\":\n1.50}")]).refuses("multiLine => false", "line 1: the row goes on");
    assert_eq!(folder.select("v", "inferColumnTypes => false"), ["1.50"]);
}

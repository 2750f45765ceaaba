//! Runs the files in `scenarios/`. Blocks are separated by an empty line, and each gets a new session:
//!
//! ```text
//! ok WHO[@WORKSPACE]        the script must succeed; rows after `----` must match
//! error WHO CLASS [text]    it must fail with that class, and a message that holds the text
//! ```
//!
//! A name that holds `@` needs its workspace. `A|B` allows either class, and `----` in an error's block starts the
//! whole message. Where the PostgreSQL port reads a spelling differently, the block starts with
//! `on postgres: error CLASS [text]` or `on postgres: ok [ROW; …]`, which only `tests/server` reads. The runner on S3, for
//! `scenarios/storage`, knows none of this paragraph.

use crate::lake::{Lake, repository};

fn problems(script: &str) -> Vec<String> {
    let (lake, mut problems) = (Lake::new(), Vec::new());
    for block in script.split("\n\n") {
        let mut lines: Vec<_> = block.lines().filter(|line| !line.starts_with('#') && !line.is_empty()).collect();
        lines.retain(|line| !line.starts_with("on postgres: "));
        let Some((head, body)) = lines.split_first() else { continue };
        let (words, body): (Vec<_>, _) = (head.splitn(4, ' ').collect(), body.join("\n"));
        let (sql, expected) = body.split_once("\n----").map_or((&*body, None), |(sql, rows)| (sql, Some(rows.trim())));
        let (who, workspace) = words[1].rsplit_once('@').unwrap_or((words[1], "default"));
        let outcome = lake.run_in(workspace, who, sql).map(|rows| rows.join("\n"));
        let passed = match (words[0], &outcome) {
            ("ok", Ok(rows)) => expected.is_none_or(|expected| expected == rows.trim()),
            ("error", Err(error)) => {
                words[2].split('|').any(|class| error.class.to_string() == class)
                    && error.message.contains(words.get(3).unwrap_or(&""))
                    && expected.is_none_or(|expected| expected == error.message)
            }
            _ => false,
        };
        if !passed {
            problems.push(format!("{block}\n=> {outcome:?}\n"));
        }
    }
    problems
}

fn run_all(folder: &str, prepare: fn(String) -> String) {
    let mut files: Vec<_> = repository().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.is_file());
    assert!(!files.is_empty());
    let problems: Vec<_> =
        files.iter().flat_map(|file| problems(&prepare(std::fs::read_to_string(file).unwrap()))).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn every_scenario_passes() {
    run_all("tests/scenarios", |script| script);
}

/// `tests/server` runs the same files over each protocol.
#[test]
fn every_contract_scenario_passes() {
    run_all("tests/scenarios/contract", |script| script);
}

/// `tests/storage` runs the same files on an S3 server.
#[test]
fn every_storage_scenario_passes_on_a_folder() {
    run_all("tests/scenarios/storage", |script| {
        format!("ok admin\nCREATE EXTERNAL LOCATION lake URL '$DATA'\n\n{}", script.replace("$LAKE", "$DATA"))
    });
}

#[test]
fn the_runner_notices_a_wrong_row_a_missing_error_and_a_wrong_one() {
    let wrong = [
        "ok admin\nSELECT 1\n----\n2",
        "ok admin\nSELECT 1\n----",
        "on postgres: error PARSE_SYNTAX_ERROR\nok admin\nSELEC",
        "error admin PERMISSION_DENIED\nSELECT 1",
        "error admin PERMISSION_DENIED|INVALID_QUERY\nSELEC",
        "error admin PARSE_SYNTAX_ERROR not in the message\nSELEC",
        "error admin PARSE_SYNTAX_ERROR\nSELEC\n----\nSELEC",
    ];
    assert_eq!(problems(&wrong.join("\n\n")).len(), wrong.len());
}

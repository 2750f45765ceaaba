//! Runs the files in `scenarios/`. Blocks are separated by an empty line, and each gets a new session:
//!
//! ```text
//! ok WHO[@WORKSPACE]            the script must succeed; rows after `----` must match
//! error WHO CLASS [text]        it must fail with that class, and a message that holds the text
//! ```

use crate::lake::{Lake, repository};

fn problems(script: &str) -> Vec<String> {
    let (lake, mut problems) = (Lake::new(), Vec::new());
    for block in script.split("\n\n") {
        let lines: Vec<_> = block.lines().filter(|line| !line.starts_with('#') && !line.is_empty()).collect();
        let Some((head, body)) = lines.split_first() else { continue };
        let (words, body): (Vec<_>, _) = (head.splitn(4, ' ').collect(), body.join("\n"));
        let (sql, expected) = body.split_once("\n----").map_or((&*body, None), |(sql, rows)| (sql, Some(rows.trim())));
        let (who, workspace) = words[1].split_once('@').unwrap_or((words[1], "default"));
        let outcome = lake.run_in(workspace, who, sql).map(|rows| rows.join("\n"));
        let passed = match (words[0], &outcome) {
            ("ok", Ok(rows)) => expected.is_none_or(|expected| expected == rows.trim()),
            ("error", Err(error)) => {
                error.class.to_string() == words[2] && error.message.contains(words.get(3).unwrap_or(&""))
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

/// `tests/storage` runs the same files on an S3 server.
#[test]
fn every_storage_scenario_passes_on_a_folder() {
    run_all("tests/scenarios/storage", |script| {
        format!("ok admin\nCREATE EXTERNAL LOCATION lake URL '$DATA'\n\n{}", script.replace("$LAKE", "$DATA"))
    });
}

#[test]
fn the_runner_notices_a_wrong_row_and_a_missing_error() {
    assert_eq!(problems("ok admin\nSELECT 1\n----\n2\n\nerror admin PERMISSION_DENIED\nSELECT 1").len(), 2);
}

//! Runs a directory's tests, and reports on them.

use std::fmt;

use lakewarden_policies::*;
use serde_json::Value;

use crate::access::{AccessIndex, answer};
use crate::invariants::{Terms, require_no_breach};
use crate::lookup::{self, Question};
use crate::problems::{Placed, Problem};
use crate::read::{Expectation, GivenRows, Invariant, QueryResult, Test};
use crate::{Answer, Contents, Directory, Host, TestRows, count};

/// What came of each test. It prints as a report for a terminal.
pub struct TestRun(Vec<Outcome>);

struct Outcome {
    name: String,
    file: String,
    failure: Option<Problem>,
}

impl Directory {
    /// Runs the tests and checks the invariants, on a host where this directory is staged.
    pub fn test(&self, host: &dyn Host, staged: &Contents) -> Result<TestRun> {
        if self.tests.is_empty() && self.declared.invariants.is_empty() {
            bail!(InvalidArgument, "There is no [[test]] to run, and no [[invariant]]. Tests go in tests/*.toml.");
        }
        let index = AccessIndex::new(staged)?;
        let outcome = |test: &Test| Outcome {
            name: test.name.clone(),
            file: test.place.file.name.clone(),
            failure: run(test, host, &index).err(),
        };
        let of_invariant = |invariant: &Invariant| Outcome {
            name: invariant.name.clone(),
            file: invariant.place.file.name.clone(),
            failure: Terms::new(invariant, host.store())
                .and_then(|terms| require_no_breach(&terms, host, &index, staged))
                .err(),
        };
        Ok(TestRun(self.tests.iter().map(outcome).chain(self.declared.invariants.iter().map(of_invariant)).collect()))
    }
}

fn run(test: &Test, host: &dyn Host, index: &AccessIndex) -> Placed<()> {
    let store = &**host.store();
    let principal = test.principal.place.of(lookup::principal(store, &test.principal.value))?;
    let workspace = match &test.workspace {
        Some(name) => name.place.of(lookup::find(store, Kind::Workspace, &FullName(vec![name.value.clone()])))?,
        None => Securable::load(store, DEFAULT_WORKSPACE)?,
    };
    let fail = |message: String| Err(test.place.error(message));
    match &test.expects {
        Expectation::Decision { action, on, allow } => {
            let question = on.place.of(Question::new(store, action, on.value.clone()))?;
            let found = answer(index, store, &principal, &question, &workspace)?;
            if found.allow == *allow {
                Ok(())
            } else {
                fail(format!("Expected {}, but got {found}", if *allow { "allow" } else { "deny" }))
            }
        }
        Expectation::Query { query, given, result } => {
            match (host.query(&principal.name, &workspace.name, query, stand_ins(host, given)?), result) {
                (Err(error), QueryResult::Denied) if error.class == ErrorClass::PermissionDenied => Ok(()),
                (Err(error), _) => Err(test.place.blame(error)),
                (Ok(_), QueryResult::Allowed) => Ok(()),
                (Ok(_), QueryResult::Denied) => fail("Expected deny, but the query ran.".to_owned()),
                (Ok(answer), QueryResult::Rows(rows)) if matches(rows, &answer) => Ok(()),
                (Ok(answer), QueryResult::Rows(rows)) => {
                    let [expected, got] = [serde_json::json!(rows), serde_json::json!(answer.rows)];
                    fail(format!("The rows differ.\n  expected {expected}\n  got      {got}"))
                }
            }
        }
    }
}

fn stand_ins(host: &dyn Host, given: &[GivenRows]) -> Placed<TestRows> {
    let mut tables = TestRows::new();
    for GivenRows { table: name, rows } in given {
        let table = name.place.of(name.value.find(host.store()))?;
        if !table.kind().stores_rows() {
            return Err(name.place.error(format_args!("Rows stand in for a table, and not for {table}.")));
        }
        for row in rows {
            let cells = row.iter().map(|(column, value)| {
                Ok((&column.place.of(lookup::column(&table, &column.value))?.name, value.clone()))
            });
            tables.entry(table.id).or_default().push(cells.collect::<Placed<_>>()?);
        }
    }
    Ok(tables)
}

fn matches(expected: &[Vec<Value>], answer: &Answer) -> bool {
    let mut unmatched: Vec<_> = answer.rows.iter().collect();
    let is_same = |wanted: &[Value], row: &[Option<String>]| {
        wanted.len() == row.len() && wanted.iter().zip(row).all(|(wanted, cell)| is_value(wanted, cell.as_deref()))
    };
    let all_found = expected.iter().all(|wanted| {
        let position =
            unmatched.iter().take(if answer.ordered { 1 } else { usize::MAX }).position(|row| is_same(wanted, row));
        position.map(|position| unmatched.remove(position)).is_some()
    });
    all_found && unmatched.is_empty()
}

/// As the engine prints a value. A struct's fields have no order in TOML, so it is expected as a string.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(as_text).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

/// `10.5` is the decimal `10.50`, and `"NULL"` is another spelling of `{}`.
fn is_value(wanted: &Value, cell: Option<&str>) -> bool {
    fn without_zeros(number: &str) -> &str {
        if number.contains('.') && number.parse::<f64>().is_ok() {
            number.trim_end_matches('0').trim_end_matches('.')
        } else {
            number
        }
    }
    let text = as_text(wanted);
    match cell {
        None => wanted.is_null() || text == "NULL",
        Some(cell) => !wanted.is_null() && without_zeros(&text) == without_zeros(cell),
    }
}

impl TestRun {
    pub fn failures(&self) -> usize {
        self.0.iter().filter(|outcome| outcome.failure.is_some()).count()
    }

    pub fn to_junit(&self) -> String {
        let counts = format!("tests=\"{}\" failures=\"{}\"", self.0.len(), self.failures());
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n<testsuite name=\"policy\" {counts}>\n"
        );
        for Outcome { name, file, failure } in &self.0 {
            let failure = failure.iter().map(|problem| {
                format!("<failure message=\"{}\">{}</failure>", escape(&problem.message), escape(&problem.to_string()))
            });
            xml += &format!(
                "<testcase name=\"{}\" classname=\"{1}\" file=\"{1}\">{2}</testcase>\n",
                escape(name),
                escape(file),
                failure.collect::<String>()
            );
        }
        xml + "</testsuite>\n</testsuites>\n"
    }
}

/// XML has no way at all to write most control characters.
fn escape(text: &str) -> String {
    let is_forbidden = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(is_forbidden, " ")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

impl fmt::Display for TestRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Outcome { name, failure, .. } in &self.0 {
            let name = name.replace(char::is_control, " ");
            match failure {
                Some(problem) => writeln!(f, "FAIL {name}\n{problem}\n")?,
                None => writeln!(f, "ok   {name}")?,
            }
        }
        writeln!(f, "{} passed, {} failed.", count(self.0.len() - self.failures(), "test"), self.failures())
    }
}

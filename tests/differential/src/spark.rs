//! The second judge: real Spark, in a process that `spark_judge.py` runs.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::answers::{Answer, Answers};
use crate::report::{Comparison, Outcome, Report};
use crate::round::Round;
use crate::tree::Node;

pub struct Spark {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Spark {
    /// `python` has the package `pyspark`.
    pub fn start(python: &str) -> std::io::Result<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/spark_judge.py");
        let mut process = Command::new(python).arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(process.stdout.take().unwrap()).lines();
        Ok(Self { process, replies })
    }
}

impl Drop for Spark {
    /// It ends when its input does.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

impl Answers for Spark {
    fn ask(&mut self, sql: &str) -> Answer {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", json!(sql)).unwrap();
        let reply = self.replies.next().unwrap_or_else(|| panic!("Spark has stopped. Does that Python have pyspark?"));
        let mut reply: Value = serde_json::from_str(&reply.unwrap()).unwrap();
        let message = reply["message"].as_str().unwrap_or_default().to_owned();
        match reply["error"].as_str() {
            None => Answer::rows(serde_json::from_value(reply["rows"].take()).unwrap()),
            Some("failed") => Answer::Failed(message),
            Some("refused") => Answer::Refused(message),
            Some(_) => Answer::Invalid(message),
        }
    }
}

/// Judges `20 * size` values and `3 * size` queries.
pub(crate) fn judge(round: &mut Round, spark: &mut Spark, size: usize, report: &mut Report) {
    let Round { generator, optimized: ours, tables, .. } = round;
    generator.is_for_spark = true;
    for (name, rows) in tables {
        let made = spark.ask(&format!("CREATE OR REPLACE TEMPORARY VIEW {name} AS {rows}"));
        assert!(matches!(made, Answer::Rows(_)), "{made}");
    }
    for _ in 0..size {
        let table = generator.pick(&["t", "u"]);
        let (safe, risky): (Vec<_>, Vec<_>) =
            (0..10).map(|_| (generator.case(None, false, 0), generator.case(None, true, 0))).unzip();
        let mut got = ours.values(&safe.iter().collect::<Vec<_>>(), table, true);
        got.extend(risky.iter().flat_map(|case| ours.values(&[case], table, true)));
        // What we answered, Spark should too, and so can be asked in one statement.
        let (answered, failed): (Vec<_>, Vec<_>) =
            safe.iter().chain(&risky).zip(got).partition(|(_, got)| matches!(got, Answer::Rows(_)));
        for batch in [&*answered].into_iter().chain(failed.chunks(1)).filter(|batch| !batch.is_empty()) {
            let expected = spark.values(&batch.iter().map(|(case, _)| *case).collect::<Vec<_>>(), table, true);
            for ((case, got), expected) in batch.iter().zip(expected) {
                let found = compare_values(case, got.clone(), expected, table, ours, spark);
                report.record("Spark: value", case, found, |smaller| {
                    let (got, expected) = (
                        ours.values(&[smaller], table, true).remove(0),
                        spark.values(&[smaller], table, true).remove(0),
                    );
                    compare_values(smaller, got, expected, table, ours, spark)
                });
            }
        }
        for _ in 0..3 {
            let query = generator.query_case();
            let mut rows = |case: &Node| Comparison::new(case, ours.query(case), spark.query(case));
            report.record("Spark: query", &query, rows(&query), rows);
        }
    }
}

/// One engine may answer where the other fails only if it skipped an operand, on which it fails too.
fn compare_values(
    case: &Node,
    got: Answer,
    expected: Answer,
    table: &str,
    ours: &mut dyn Answers,
    spark: &mut Spark,
) -> Comparison {
    let found = Comparison::new(case, got, expected);
    if found.outcome != Outcome::Skipped {
        return found;
    }
    // Spark also skips the casts that it puts in by itself, once another operand is NULL.
    if let Answer::Rows(expected) = &found.expected {
        let known: Vec<_> = expected.iter().filter(|row| row[1].is_some()).cloned().collect();
        let ids: String = known.iter().flat_map(|row| &row[0]).map(|id| format!(", {id}")).collect();
        if ours.values(&[case], &format!("(SELECT * FROM {table} WHERE id IN (0{ids}))"), true) == [Answer::Rows(known)]
        {
            return found;
        }
    }
    let answering = if matches!(found.got, Answer::Rows(_)) { ours } else { spark };
    let operands = answering.values(&case.operands(), table, false);
    let has_skipped = operands.iter().any(|answer| matches!(answer, Answer::Failed(_)));
    if has_skipped { found } else { Comparison { outcome: Outcome::Differed, ..found } }
}

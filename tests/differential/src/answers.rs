//! What an engine says to a statement, and whether two such answers agree.

use std::fmt;

use futures::executor::block_on;
use lakewarden_engine::{ErrorClass, Session, cells};

use crate::expressions::ROW;
use crate::tree::{Node, Sort};

pub(crate) type Rows = Vec<Vec<Option<String>>>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    /// Sorted.
    Rows(Rows),
    /// On some value, such as by an overflow.
    Failed(String),
    /// It says that it lacks the feature.
    Refused(String),
    /// Any other error. Generated SQL is valid, so at best both engines find fault with its types.
    Invalid(String),
}

impl Answer {
    pub(crate) fn rows(mut rows: Rows) -> Self {
        rows.sort();
        Self::Rows(rows)
    }

    /// The first column with each `width` further ones, as `count` answers.
    fn split(rows: &Rows, count: usize, width: usize) -> Vec<Self> {
        let part = |n: usize| rows.iter().map(|row| [&row[..1], &row[1 + n * width..][..width]].concat()).collect();
        (0..count).map(|n| Self::Rows(part(n))).collect()
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Rows(rows) = self else { return write!(f, "{:.8000}", format!("{self:?}")) };
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(" ")
        };
        write!(f, "{:.600}", rows.iter().map(line).collect::<Vec<_>>().join(" | "))
    }
}

/// Lakewarden with or without its optimizer, or Spark.
pub(crate) trait Answers {
    fn ask(&mut self, sql: &str) -> Answer;

    /// Each value for each row of a table. They are asked for together, and one by one only where that fails.
    fn values(&mut self, values: &[&Node], table: &str, with_types: bool) -> Vec<Answer> {
        let item = |value| match with_types {
            true => format!(", CAST({value} AS STRING), typeof({value})"),
            false => format!(", CAST({value} AS STRING)"),
        };
        let items: String = values.iter().map(item).collect();
        match self.ask(&format!("SELECT CAST({ROW}.id AS STRING){items} FROM {table} {ROW}")) {
            Answer::Rows(rows) => Answer::split(&rows, values.len(), 1 + usize::from(with_types)),
            error if values.len() == 1 => vec![error],
            _ => {
                values.chunks(values.len().div_ceil(4)).flat_map(|some| self.values(some, table, with_types)).collect()
            }
        }
    }

    /// The ids of the rows that a condition keeps.
    fn kept(&mut self, condition: &Node, table: &str) -> Answer {
        self.ask(&format!("SELECT CAST({ROW}.id AS STRING) FROM {table} {ROW} WHERE {condition}"))
    }

    fn query(&mut self, query: &Node) -> Answer {
        let Sort::Query(columns) = &query.sort else { panic!("{query} is no query") };
        let texts = Node::list((0..columns.len()).map(|position| format!("CAST(c{position} AS STRING)").into()));
        match self.ask(&format!("SELECT {texts} FROM ({query})")) {
            // Of two values that are equal, an engine may keep either.
            Answer::Rows(rows) => {
                let unsigned = |cell: Option<String>| cell.map(|text| without_negative_zero(&text));
                Answer::rows(rows.into_iter().map(|row| row.into_iter().map(unsigned).collect()).collect())
            }
            error => error,
        }
    }
}

fn without_negative_zero(text: &str) -> String {
    let word = |word: &str| match word.trim_end_matches([',', ' ', ']', '[']).parse::<f64>() {
        Ok(0.0) => word.trim_start_matches('-').to_owned(),
        _ => word.to_owned(),
    };
    text.split_inclusive(['[', ' ', ']']).map(word).collect()
}

impl Answers for Session {
    fn ask(&mut self, sql: &str) -> Answer {
        let batches = match block_on(self.script(sql)) {
            Ok(batches) => batches,
            Err(error) if error.class == ErrorClass::UnsupportedStatement => return Answer::Refused(error.message),
            Err(error)
                if matches!(error.class, ErrorClass::ExecutionError | ErrorClass::PolicyFailed)
                    && !is_fault(&error.message) =>
            {
                return Answer::Failed(error.message);
            }
            Err(error) => return Answer::Invalid(error.to_string()),
        };
        let mut rows = Rows::new();
        for batch in batches {
            let columns: Vec<_> = batch.columns().iter().map(|column| cells(column).unwrap()).collect();
            rows.extend(
                (0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone()).collect::<Vec<_>>()),
            );
        }
        Answer::rows(rows)
    }
}

/// Arrow reports a plan that does not fit its data as it does a value that does not fit its type.
fn is_fault(message: &str) -> bool {
    message.starts_with("Invalid argument error") || message.starts_with("Schema error")
}

/// With `is_rough`, numbers may differ in their last digits, as sums of doubles do with the order of their rows.
pub(crate) fn same_rows(left: &Rows, right: &Rows, is_rough: bool) -> bool {
    let number = |cell: &Option<String>| cell.as_ref()?.parse::<f64>().ok().filter(|_| is_rough);
    // Whole numbers and long decimals must be equal.
    let is_double = |cell: &Option<String>| cell.as_ref().is_some_and(|text| text.contains('.') && text.len() < 26);
    let is_close = |a: &Option<String>, b: &Option<String>| {
        let near = number(a).zip(number(b)).is_some_and(|(a, b)| (a - b).abs() <= 1e-13 * a.abs().max(b.abs()));
        a == b || (near && is_double(a) && is_double(b))
    };
    let mut unmatched: Vec<_> = right.iter().collect();
    let is_matched = |row: &Vec<_>| {
        let found = unmatched.iter().position(|other| row.iter().zip(*other).all(|(a, b)| is_close(a, b)));
        found.map(|position| unmatched.remove(position)).is_some()
    };
    left.len() == right.len() && left.iter().all(is_matched)
}

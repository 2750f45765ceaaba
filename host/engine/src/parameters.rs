//! Puts values in the place of `?` and `$1`. The result is planned anew, so it never outlives a grant.

use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::arrow::util::display::array_value_to_string;
use lakewarden_policies::sql::keywords::Keyword;
use lakewarden_policies::sql::{Lexed, Token, quote_string};
use lakewarden_policies::{Error, ErrorClass, Result, bail};
use lakewarden_sql::sql_type;

/// In one list.
const MAX_ITEMS: usize = 100_000;
/// It keeps a statement within the limit on tokens.
const INSERT_BYTES: usize = 2_000_000;
const MAX_PARAMETERS: usize = 65_535;
/// The engine's limit on a statement.
const MAX_BOUND_BYTES: usize = 16 << 20;

/// The value of a placeholder. It is made only from typed data, so a protocol cannot pass SQL off as one.
#[derive(Clone)]
pub struct Parameter(String);

impl Parameter {
    /// The most items that a list may have.
    pub const MAX_ITEMS: usize = MAX_ITEMS;

    pub fn new(values: &dyn Array, row: usize) -> Result<Self> {
        literal(values, row).map(Self)
    }

    /// A NULL of that type, with which a statement can be described before it has values.
    pub fn null(of: &DataType) -> Self {
        Self(if of.is_null() { "NULL".to_owned() } else { format!("CAST(NULL AS {})", sql_type(of)) })
    }

    /// Text that takes the type of what it meets, as a date without a type does in PostgreSQL.
    pub fn untyped(text: &str) -> Self {
        Self(format!("pg_value({})", quote_string(text)))
    }

    /// About as much as it holds.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorClass::InvalidArgument.error(problem)
}

/// One statement, with the places of its parameters as the lexer found them.
pub struct Template {
    text: String,
    /// Each placeholder's place, and its parameter from 0.
    holes: Vec<(Range<usize>, usize)>,
    /// For `INSERT … VALUES (?, ?)`, where that one row is.
    row: Option<Range<usize>>,
}

impl Template {
    pub fn new(text: String) -> Result<Self> {
        let lexed = Lexed::new(&text)?;
        let tokens: Vec<_> =
            lexed.tokens().zip(lexed.extents()).filter(|(token, _)| **token != Token::SemiColon).collect();
        let is_word = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
        let starts_with = |keyword| tokens.first().is_some_and(|(token, _)| is_word(token, keyword));
        let mut holes = Vec::new();
        // Those of `PREPARE` are for its `EXECUTE`.
        for (token, extent) in tokens.iter().filter(|_| !starts_with(Keyword::PREPARE)) {
            if let Token::Placeholder(mark) = token {
                match if mark == "?" { Ok(holes.len() + 1) } else { mark.trim_start_matches('$').parse() } {
                    Ok(number @ 1..=MAX_PARAMETERS) => holes.push(((*extent).clone(), number - 1)),
                    _ => bail!(ParseSyntaxError, "Parameters are ?, or $1 to ${MAX_PARAMETERS}."),
                }
            }
        }
        let row = || {
            let values = tokens.iter().position(|(token, _)| is_word(token, Keyword::VALUES))?;
            let (head, [_, (Token::LParen, first), inside @ .., (Token::RParen, last)]) = tokens.split_at(values)
            else {
                return None;
            };
            let depth = |depth: usize, (token, _): &(&Token, _)| match token {
                Token::RParen => depth.checked_sub(1),
                other => Some(depth + usize::from(**other == Token::LParen)),
            };
            let only_appends = !inside.iter().any(|(token, _)| is_word(token, Keyword::SELECT))
                && !head.iter().any(|(token, _)| {
                    [Keyword::SELECT, Keyword::OVERWRITE, Keyword::REPLACE]
                        .into_iter()
                        .any(|keyword| is_word(token, keyword))
                        || matches!(token, Token::Placeholder(_))
                });
            (starts_with(Keyword::INSERT) && only_appends && inside.iter().try_fold(0, depth) == Some(0))
                .then_some(first.start..last.end)
        };
        let row = row();
        Ok(Self { text, holes, row })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// About as much as it holds.
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(self.holes.as_slice())
    }

    pub fn parameter_count(&self) -> usize {
        self.holes.iter().map(|(_, parameter)| parameter + 1).max().unwrap_or_default()
    }

    pub fn bind(&self, parameters: &[Parameter]) -> Result<String> {
        self.fill(0..self.text.len(), parameters)
    }

    /// With NULL for each parameter.
    pub fn bind_nulls(&self) -> Result<String> {
        self.bind(&vec![Parameter::null(&DataType::Null); self.parameter_count()])
    }

    /// A statement for each set of values. The rows of an `INSERT` go together, so that they make one commit.
    pub fn bind_many(&self, sets: &[Vec<Parameter>]) -> Result<Vec<String>> {
        let part = self.row.clone().unwrap_or(0..self.text.len());
        let (head, mut statements, mut bytes) =
            (self.text.get(..part.start).unwrap_or_default(), Vec::<String>::new(), 0);
        for parameters in sets {
            let filled = self.fill(part.clone(), parameters)?;
            bytes += filled.len();
            match statements.last_mut().filter(|last| self.row.is_some() && last.len() + filled.len() < INSERT_BYTES) {
                _ if bytes > 4 * MAX_BOUND_BYTES => {
                    bail!(LimitExceeded, "These are too many rows of parameters. Send fewer at a time.")
                }
                Some(last) => last.extend([",", &filled]),
                None => statements.push(format!("{head}{filled}")),
            }
        }
        Ok(statements)
    }

    fn fill(&self, part: Range<usize>, parameters: &[Parameter]) -> Result<String> {
        if parameters.len() != self.parameter_count() {
            bail!(
                InvalidArgument,
                "The statement takes {} parameter(s), and was given {}.",
                self.parameter_count(),
                parameters.len()
            );
        }
        let (mut bound, mut copied) = (String::new(), part.start);
        for (hole, parameter) in &self.holes {
            let literal = parameters.get(*parameter).map_or("", |value| &value.0);
            bound.extend([self.text.get(copied..hole.start).unwrap_or_default(), " ", literal, " "]);
            copied = hole.end;
            if bound.len() > MAX_BOUND_BYTES {
                bail!(
                    LimitExceeded,
                    "With its parameters, a statement may have at most {} MiB.",
                    MAX_BOUND_BYTES >> 20
                );
            }
        }
        Ok(bound + self.text.get(copied..part.end).unwrap_or_default())
    }
}

/// One value as SQL. Text stays text, whatever it holds.
fn literal(values: &dyn Array, row: usize) -> Result<String> {
    use DataType::*;
    let (text, name) = (|| array_value_to_string(values, row).map_err(invalid), sql_type(values.data_type()));
    Ok(match values.data_type() {
        Null => "NULL".to_owned(),
        Dictionary(_, plain) => literal(&cast(&values.slice(row, 1), plain).map_err(invalid)?, 0)?,
        _ if values.is_null(row) => "NULL".to_owned(),
        Utf8 | LargeUtf8 | Utf8View => quote_string(&text()?),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => format!("X'{}'", text()?),
        Boolean | Int8 | Int16 | Int32 | UInt8 | UInt16 => format!("({})", text()?),
        // A list of NULLs, or of one value again and again, takes almost no bytes to send.
        List(item) | LargeList(item) | FixedSizeList(item, _)
            if item.data_type().is_primitive()
                || item.data_type().is_string()
                || matches!(item.data_type(), Boolean | Binary | Null) =>
        {
            let list = cast(&values.slice(row, 1), &List(item.clone())).map_err(invalid)?;
            let items = list.as_list::<i32>().value(0);
            let mut all = String::new();
            for row in 0..items.len() {
                all.extend([if row == 0 { "" } else { ", " }, &literal(&items, row)?]);
                if row >= MAX_ITEMS || all.len() > MAX_BOUND_BYTES {
                    bail!(
                        LimitExceeded,
                        "A list may have at most {MAX_ITEMS} items, of {} MiB in all.",
                        MAX_BOUND_BYTES >> 20
                    );
                }
            }
            format!("CAST(array({all}) AS {name})")
        }
        Interval(_) | Duration(_) => {
            let interval = cast(&values.slice(row, 1), &Interval(IntervalUnit::MonthDayNano)).map_err(invalid)?;
            let Some(parts) = interval.as_primitive::<IntervalMonthDayNanoType>().iter().next().flatten() else {
                bail!(InvalidArgument, "The interval is too long.")
            };
            format!("INTERVAL '{} months {} days {} microseconds'", parts.months, parts.days, parts.nanoseconds / 1_000)
        }
        simple if simple.is_numeric() || matches!(simple, Date32 | Date64 | Timestamp(..) | Time32(_) | Time64(_)) => {
            format!("CAST({} AS {name})", quote_string(&text()?))
        }
        _ => bail!(UnsupportedStatement, "A parameter cannot have the type {name}."),
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::StringArray;

    use super::*;

    #[test]
    fn only_placeholders_are_replaced_and_a_value_stays_one_string() {
        let value = Parameter::new(&StringArray::from(vec!["\\'; DROP TABLE t; -- $1"]), 0).unwrap();
        let bound = Template::new("SELECT '?', `$1`, $1 -- ?".to_owned()).unwrap().bind(&[value]).unwrap();
        let lexed = Lexed::new(&bound).unwrap();
        assert_eq!(lexed.tokens().count(), 6);
        assert_eq!(lexed.token(5), Some(&Token::SingleQuotedString("\\'; DROP TABLE t; -- $1".to_owned())));
    }

    #[test]
    fn only_the_rows_of_a_plain_insert_go_together() {
        let count = |text: &str| {
            Template::new(text.to_owned())
                .unwrap()
                .bind_many(&[vec![Parameter("1".into())], vec![Parameter("2".into())]])
                .unwrap()
                .len()
        };
        assert_eq!(count("INSERT INTO t (a, b) VALUES (abs(?), 0);"), 1);
        for other in ["INSERT INTO t VALUES (?), (0)", "INSERT OVERWRITE t VALUES (?)", "DELETE FROM t WHERE a = ?"] {
            assert_eq!(count(other), 2, "{other}");
        }
    }
}

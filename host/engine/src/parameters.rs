//! Puts values in the place of `?`, `$1` and `:name`. The result is planned anew, so it never outlives a grant.

use std::ops::Range;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use lakewarden_policies::sql::keywords::Keyword;
use lakewarden_policies::sql::{Lexed, Token, quote_string};
use lakewarden_policies::{Result, bail};
use lakewarden_query::{MAX_ITEMS, literal};
use lakewarden_sql::{MAX_BOUND_BYTES, Markers, sql_type};

/// It keeps a statement within the limit on tokens.
const INSERT_BYTES: usize = 2_000_000;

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

impl AsRef<str> for Parameter {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// One statement, with the places of its parameters as the lexer found them.
pub struct Template {
    text: String,
    markers: Markers,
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
        let markers = Markers::of(&lexed)?;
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
                        || matches!(token, Token::Placeholder(_) | Token::Colon)
                });
            (starts_with(Keyword::INSERT) && only_appends && inside.iter().try_fold(0, depth) == Some(0))
                .then_some(first.start..last.end)
        };
        let row = row();
        Ok(Self { text, markers, row })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// About as much as it holds.
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(self.markers.holes.as_slice())
    }

    pub fn parameter_count(&self) -> usize {
        self.markers.count()
    }

    /// In the order in which they take values. Empty unless they are written as `:name`.
    pub fn parameter_names(&self) -> &[String] {
        &self.markers.names
    }

    pub fn bind(&self, parameters: &[Parameter]) -> Result<String> {
        self.markers.fill(&self.text, 0..self.text.len(), parameters)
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
            let filled = self.markers.fill(&self.text, part.clone(), parameters)?;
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

//! PostgreSQL's spelling of a statement, put into the engine's. What the two read differently gets PostgreSQL's
//! meaning, mostly through the engine's `pg_` functions, or is refused.
//!
//! The engine gets only its own spelling, so a stored body keeps its meaning for every reader. The work is done on
//! tokens, since no parser of PostgreSQL's reads Databricks' statements. An operand is never copied or moved: text is
//! only put around it, so the result grows in step with the statement, and each `?` keeps its place.

mod calls;
mod casts;
mod clauses;
mod definitions;
mod draft;
mod operands;
mod operators;
mod type_names;

use std::ops::Range;

pub(super) use casts::starts_with_date;
use datafusion::sql::sqlparser::tokenizer::Token;
use draft::Draft;
pub(super) use draft::text_of;
use lakewarden_policies::{Result, bail};

/// A level of parentheses, of which the engine allows 100, takes up to one step for each rank of operators.
const MAX_DEPTH: usize = 700;

/// What the spelling of an expression tells of its type.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A keyword or punctuation between expressions.
    Mark,
    Unknown,
    Whole,
    /// PostgreSQL would keep more digits of its products and quotients than the engine.
    Numeric,
    Text,
    Date,
    Interval,
}

/// An expression or a mark. It counts tokens without the white space.
#[derive(Clone, Copy)]
struct Piece {
    start: usize,
    end: usize,
    kind: Kind,
    /// For a column, also in casts and parentheses, where its name is.
    column: Option<usize>,
}

impl Piece {
    fn new(tokens: Range<usize>, kind: Kind) -> Self {
        Self { start: tokens.start, end: tokens.end, kind, column: None }
    }

    /// Several pieces as one.
    fn of(pieces: &[Self]) -> Option<Self> {
        match pieces {
            [] => None,
            [only] => Some(*only),
            [first, .., last] => Some(Self::new(first.start..last.end, Kind::Unknown)),
        }
    }

    fn tokens(self) -> Range<usize> {
        self.start..self.end
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Statement {
    /// Masks and row filters are made of functions. In a ported one, PostgreSQL's `regexp_replace`, `substring` or
    /// cast to `INT` would show more than its author meant, so here what both dialects have keeps Databricks' meaning.
    CreateFunction,
    OtherDefinition,
    Other,
}

#[derive(Clone, Copy)]
struct Scope {
    statement: Statement,
    /// Whether a bare `TIMESTAMP` is Databricks'.
    timestamp_has_zone: bool,
    /// Whether later values must fit the type of an expression, as in a new table or a recursive query.
    types_are_kept: bool,
    /// Outside of it, as in a function or `CHECK`, plain arithmetic stays the engine's, which other engines can run too.
    is_in_query: bool,
    is_in_select_list: bool,
    depth: usize,
}

impl Scope {
    fn is_function(self) -> bool {
        self.statement == Statement::CreateFunction
    }

    fn deeper(self) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            bail!(LimitExceeded, "Expressions may nest at most 100 deep.");
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

/// Changes only quotes and comments.
pub(super) fn requote(tokens: &[Token]) -> String {
    Draft::new(tokens).finish()
}

pub(super) fn respell(tokens: &[Token]) -> Result<String> {
    let mut draft = Draft::new(tokens);
    let (whole, object) = (0..draft.len(), if draft.has(1, "or replace") { 3 } else { 1 });
    let statement = match draft.is(0, &["create", "alter"]) {
        true if draft.has(object, "function") => Statement::CreateFunction,
        true => Statement::OtherDefinition,
        false => Statement::Other,
    };
    // A mask must fit its column, and whoever writes TIMESTAMP_NTZ means the other type by TIMESTAMP.
    let timestamp_has_zone =
        statement == Statement::CreateFunction || whole.clone().any(|at| draft.has(at, "timestamp_ntz"));
    let types_are_kept = (statement == Statement::OtherDefinition && draft.has(object, "table"))
        || whole.clone().any(|at| draft.has(at, "with recursive"));
    let scope =
        Scope { statement, timestamp_has_zone, types_are_kept, is_in_query: false, is_in_select_list: false, depth: 0 };
    if draft.has(0, "prepare") || (statement != Statement::Other && draft.is(object, &["table", "function"])) {
        definitions::respell(&mut draft, scope)?;
    }
    clauses::sequence(&mut draft, whole, scope)?;
    Ok(draft.finish())
}

#[cfg(test)]
mod tests {
    use lakewarden_policies::ErrorClass;

    use crate::postgres::dialect::split;

    fn respelled(sql: &str) -> String {
        split(sql).unwrap().pop().unwrap().template.text().to_owned()
    }

    #[test]
    fn names_that_are_also_types_or_functions_stay() {
        for sql in [
            "SELECT a float, numeric, t.log(x), date - 1 FROM log JOIN (VALUES (1)) concat(n) USING (n)",
            "WITH a AS (SELECT 1), log(n) AS (SELECT 2) SELECT * FROM log AS ltrim(a, b)",
            "INSERT INTO log (n) VALUES (1)",
            "CREATE TABLE log (float INT, numeric DECIMAL(5, 2), name TEXT)",
            "ALTER TABLE t ADD COLUMN float INT",
            "GRANT SELECT ON TABLE float TO numeric",
        ] {
            assert_eq!(respelled(sql), sql);
        }
    }

    #[test]
    fn no_operand_is_repeated() {
        let mut sql = "needle".to_owned();
        for _ in 0..5 {
            sql = format!("trunc(extract(dow FROM left(({sql})::varchar(9), n)::date - current_date)::int, 1)");
        }
        assert_eq!(respelled(&format!("SELECT {sql} AS a")).matches("needle").count(), 1);
    }

    #[test]
    fn deep_nesting_is_refused() {
        for (before, after) in [("(", ")"), ("CASE WHEN ", " END"), ("- ", ""), ("abs(", ")"), ("", "::int")] {
            let sql = format!("SELECT {}a{}", before.repeat(20_000), after.repeat(20_000));
            let work = move || split(&sql).err().map(|error| error.class);
            let class = std::thread::Builder::new().stack_size(16 << 20).spawn(work).unwrap().join().unwrap();
            assert_eq!(class, Some(ErrorClass::LimitExceeded), "{before}");
        }
    }
}

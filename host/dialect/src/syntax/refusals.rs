//! Refuses what DataFusion would ignore, or would answer with a dump of the tree.

use std::fmt::Display;

use lakewarden_policies::sql::ast::*;
use lakewarden_policies::{Error, ErrorClass, Position, Result};

/// Names the construct and a way round, and keeps its place for a caret.
pub(crate) fn refusal(what: impl Display, way_round: &str, place: &impl Spanned) -> Error {
    at(ErrorClass::UnsupportedStatement.error(format_args!("{what} is not supported. {way_round}")), place)
}

pub(crate) fn at(error: Error, place: &impl Spanned) -> Error {
    match place.span().start {
        start if start.line == 0 || error.position().is_some() => error,
        start => error.caused_by(Position { line: start.line as usize, column: start.column as usize }),
    }
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    match () {
        _ if !query.locks.is_empty() || query.for_clause.is_some() => {
            Err(refusal("A FOR clause", "Leave it out.", query))
        }
        _ if query.fetch.is_some() => Err(refusal("FETCH", "Use LIMIT.", query)),
        _ => check_body(&query.body),
    }
}

fn check_body(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::Values(_) | SetExpr::Select(_) | SetExpr::Query(_) => Ok(()),
        SetExpr::SetOperation { left, right, .. } => check_body(left).and_then(|()| check_body(right)),
        _ => Err(refusal("A write or TABLE inside a query", "Use SELECT * FROM, or a statement of its own.", body)),
    }
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    use JoinOperator::*;
    let mut joins = select.from.iter().flat_map(|tables| &tables.joins);
    let is_unusual = |join: &&lakewarden_policies::sql::ast::Join| {
        matches!(
            join.join_operator,
            CrossApply | OuterApply | AsOf { .. } | StraightJoin(_) | ArrayJoin | LeftArrayJoin | InnerArrayJoin
        )
    };
    match joins.find(is_unusual) {
        Some(join) => Err(refusal("This kind of join", "Use JOIN LATERAL, or a join with ON.", &join.relation)),
        None if select.into.is_some() => Err(refusal("SELECT INTO", "Use CREATE TABLE … AS SELECT.", select)),
        None if select.top.is_some() => Err(refusal("TOP", "Use LIMIT.", select)),
        None => Ok(()),
    }
}

pub(super) fn check_factor(factor: &TableFactor) -> Result<()> {
    Err(match factor {
        TableFactor::Table { version: Some(_), .. } => refusal("Time travel", "Use it in a query of its own.", factor),
        TableFactor::Table { with_hints, partitions, .. } if !with_hints.is_empty() || !partitions.is_empty() => {
            refusal("A hint or PARTITION after a table", "Use WHERE.", factor)
        }
        TableFactor::Table { with_ordinality: true, .. } | TableFactor::Function { with_ordinality: true, .. } => {
            refusal("WITH ORDINALITY", "Use posexplode.", factor)
        }
        TableFactor::Table { sample: Some(_), .. }
        | TableFactor::Derived { sample: Some(_), .. }
        | TableFactor::Unpivot { .. } => refusal("TABLESAMPLE or UNPIVOT", "Use it in a query of its own.", factor),
        TableFactor::Table { .. }
        | TableFactor::Derived { .. }
        | TableFactor::NestedJoin { .. }
        | TableFactor::Function { .. }
        | TableFactor::Pivot { .. } => return Ok(()),
        _ => refusal("This kind of table", "Use a subquery, or a generator such as explode.", factor),
    })
}

pub(super) fn check_expr(expr: &Expr) -> Result<()> {
    let (what, way_round) = match expr {
        Expr::Collate { .. } => ("COLLATE", "Compare lower(a) with lower(b), or use ILIKE."),
        Expr::Convert { .. } => ("CONVERT", "Use CAST."),
        Expr::IsNormalized { .. } => ("IS NORMALIZED", "Normalize the text before it is loaded."),
        Expr::InUnnest { .. } | Expr::MemberOf(_) => ("This test of an array", "Use array_contains."),
        Expr::Map(_) | Expr::Dictionary(_) => ("This literal", "Use map(…) or named_struct(…)."),
        Expr::Ceil { .. } | Expr::Floor { .. } => ("This form of CEIL or FLOOR", "Use date_trunc for a time."),
        Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => ("A star here", "Name the columns."),
        Expr::Named { .. } => ("AS inside an expression", "Use named_struct."),
        Expr::MatchAgainst { .. } | Expr::Prior(_) | Expr::OuterJoin(_) | Expr::Prefixed { .. } => {
            ("This expression", "Write it as Databricks SQL.")
        }
        Expr::Value(ValueWithSpan { value: Value::Placeholder(mark), .. }) if mark.starts_with(':') => {
            let error = ErrorClass::InvalidArgument.error(format_args!("The parameter {mark} was given no value."));
            return Err(at(error, expr));
        }
        _ => return Ok(()),
    };
    Err(refusal(what, way_round, expr))
}

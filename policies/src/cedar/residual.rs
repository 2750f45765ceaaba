//! Turns what is left of a `read_row` rule into SQL with the same meaning.
//!
//! Cedar's validator lets a rule read a column only after `has`, so wherever SQL would compute
//! NULL, a guard beside it decides the outcome just as Cedar's short circuit does.

use std::collections::BTreeSet;

use cedar_policy::Policy;
use cedar_policy::pst::{self, BinaryOp, Clause, Expr, Literal, PatternElem, UnaryOp, Var};
use sqlparser::ast::{self, BinaryOperator, Ident};

use super::internal;
use crate::sql::{boolean, call, not, string};
use crate::{Name, Result, bail};

pub(super) struct ToSql<'a> {
    /// Without one, the rule is only being checked, and parts that do not read the row are left out.
    workspace: Option<&'a str>,
    pub(super) columns: BTreeSet<Name>,
}

pub(super) fn require_expressible(policy: &Policy) -> Result<()> {
    ToSql { workspace: None, columns: BTreeSet::new() }.condition(policy).map(drop)
}

/// `context.a.b` as `["a", "b"]`.
fn context_path(expr: &Expr) -> Option<Vec<&str>> {
    match expr {
        Expr::Var(Var::Context) => Some(Vec::new()),
        Expr::GetAttr { expr, attr } => Some([context_path(expr)?, vec![attr]].concat()),
        _ => None,
    }
}

fn reads_context(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(_) => false,
        Expr::Var(variable) => *variable == Var::Context,
        Expr::UnaryOp { expr, .. }
        | Expr::GetAttr { expr, .. }
        | Expr::HasAttr { expr, .. }
        | Expr::Like { expr, .. } => reads_context(expr),
        Expr::Is { expr, in_expr, .. } => reads_context(expr) || in_expr.as_deref().is_some_and(reads_context),
        Expr::BinaryOp { left, right, .. } => reads_context(left) || reads_context(right),
        Expr::IfThenElse { cond, then_expr, else_expr } => {
            [cond, then_expr, else_expr].into_iter().any(|part| reads_context(part))
        }
        Expr::Set(items) => items.iter().any(|item| reads_context(item)),
        Expr::Record(fields) => fields.values().any(|field| reads_context(field)),
        _ => true,
    }
}

fn binary(left: ast::Expr, op: BinaryOperator, right: ast::Expr) -> ast::Expr {
    ast::Expr::Nested(Box::new(ast::Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }))
}

fn number(digits: String) -> ast::Expr {
    ast::Expr::value(ast::Value::Number(digits, false))
}

impl<'a> ToSql<'a> {
    pub(super) fn new(workspace: &'a str) -> Self {
        Self { workspace: Some(workspace), columns: BTreeSet::new() }
    }

    /// True for the rows to which the policy applies.
    pub(super) fn condition(&mut self, policy: &Policy) -> Result<ast::Expr> {
        let policy: pst::Policy = policy.to_pst().map_err(internal)?;
        policy.body().clauses().iter().try_fold(boolean(true), |all, clause| {
            let test = match clause {
                Clause::When(test) => self.sql(test)?,
                Clause::Unless(test) => not(self.sql(test)?),
            };
            Ok(binary(all, BinaryOperator::And, test))
        })
    }

    fn column(&mut self, name: &str) -> Result<ast::Expr> {
        self.columns.insert(Name::new(name)?);
        let plain = crate::sql::quote_name(name) == name && !name.starts_with("current_");
        Ok(ast::Expr::Identifier(if plain { Ident::new(name) } else { Ident::with_quote('`', name) }))
    }

    fn sql(&mut self, expr: &Expr) -> Result<ast::Expr> {
        if self.workspace.is_none() && !reads_context(expr) {
            return Ok(boolean(true));
        }
        Ok(match (expr, context_path(expr).as_deref()) {
            (_, Some(["row", column])) => self.column(column)?,
            (_, Some(["workspace"])) => string(self.workspace.unwrap_or_default()),
            (Expr::HasAttr { expr, attrs }, _) => {
                let path = context_path(expr)
                    .map(|path| path.into_iter().chain(attrs.iter().map(AsRef::as_ref)).collect::<Vec<_>>());
                match path.as_deref() {
                    Some(["row", column]) => {
                        ast::Expr::Nested(Box::new(ast::Expr::IsNotNull(Box::new(self.column(column)?))))
                    }
                    Some(["row" | "workspace"]) => boolean(true),
                    Some([other]) => {
                        bail!(InvalidPolicy, "The context has no {other}. A column is context.row.{other}.")
                    }
                    _ => return refuse("a test of a field inside a column"),
                }
            }
            (Expr::Literal(Literal::Bool(value)), _) => boolean(*value),
            (Expr::Literal(Literal::Long(value)), _) => number(value.to_string()),
            (Expr::Literal(Literal::String(text)), _) => string(text),
            (Expr::Literal(Literal::EntityUID(entity)), _) if entity.ty.to_string() == "Workspace" => {
                string(&entity.eid)
            }
            (Expr::UnaryOp { op: UnaryOp::Not, expr }, _) => not(self.sql(expr)?),
            (Expr::UnaryOp { op: UnaryOp::Decimal, expr }, _) => match &**expr {
                Expr::Literal(Literal::String(digits)) => number(digits.to_string()),
                _ => return refuse("decimal() of a column"),
            },
            (Expr::BinaryOp { op: BinaryOp::Contains, left, right }, _) => self.is_among(right, left)?,
            (Expr::BinaryOp { op: BinaryOp::In, left, right }, _) if context_path(left).is_some() => match &**right {
                Expr::Set(_) => self.is_among(left, right)?,
                _ => binary(self.sql(left)?, BinaryOperator::Eq, self.sql(right)?),
            },
            (Expr::BinaryOp { op, left, right }, _) => binary(self.sql(left)?, operator(op)?, self.sql(right)?),
            (Expr::IfThenElse { cond, then_expr, else_expr }, _) => {
                call("if", [self.sql(cond)?, self.sql(then_expr)?, self.sql(else_expr)?])
            }
            (Expr::Like { expr, pattern }, _) => {
                let pattern = pattern.iter().map(|part| match part {
                    PatternElem::Wildcard => "%".to_owned(),
                    PatternElem::Char(c @ ('%' | '_' | '\\')) => format!("\\{c}"),
                    PatternElem::Char(c) => c.to_string(),
                });
                let (expr, pattern) = (Box::new(self.sql(expr)?), Box::new(string(&pattern.collect::<String>())));
                ast::Expr::Nested(Box::new(ast::Expr::Like {
                    negated: false,
                    any: false,
                    expr,
                    pattern,
                    escape_char: None,
                }))
            }
            (Expr::ResidualError, _) => bail!(InvalidPolicy, "a part of it fails to evaluate"),
            _ => return refuse("this use of the row"),
        })
    }

    fn is_among(&mut self, value: &Expr, set: &Expr) -> Result<ast::Expr> {
        let expr = Box::new(self.sql(value)?);
        let list: Vec<_> = match set {
            Expr::Set(items) => items.iter().map(|item| self.sql(item)).collect::<Result<_>>()?,
            _ if self.workspace.is_none() && !reads_context(set) => Vec::new(),
            _ => return refuse("a set that comes from the row"),
        };
        Ok(if list.is_empty() {
            boolean(false)
        } else {
            ast::Expr::Nested(Box::new(ast::Expr::InList { expr, list, negated: false }))
        })
    }
}

fn operator(op: &BinaryOp) -> Result<BinaryOperator> {
    Ok(match op {
        BinaryOp::And => BinaryOperator::And,
        BinaryOp::Or => BinaryOperator::Or,
        BinaryOp::Eq => BinaryOperator::Eq,
        BinaryOp::NotEq => BinaryOperator::NotEq,
        BinaryOp::Less | BinaryOp::DecimalLessThan => BinaryOperator::Lt,
        BinaryOp::LessEq | BinaryOp::DecimalLessEq => BinaryOperator::LtEq,
        BinaryOp::Greater | BinaryOp::DecimalGreater => BinaryOperator::Gt,
        BinaryOp::GreaterEq | BinaryOp::DecimalGreaterEq => BinaryOperator::GtEq,
        // On overflow Cedar denies that one row, and SQL fails the whole query.
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul => return refuse("arithmetic on a column"),
        other => return refuse(&format!("{other} on a column")),
    })
}

fn refuse<T>(what: &str) -> Result<T> {
    bail!(
        InvalidPolicy,
        "SQL cannot express {what} with the same meaning. Columns can be compared, matched with like, and looked up in a set."
    )
}

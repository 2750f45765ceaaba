//! Queries that the engine writes itself.

use std::convert::Infallible;
use std::ops::ControlFlow::Continue;

use lakewarden_policies::sql::{Lexed, ast};
use lakewarden_policies::*;

/// Users' expressions go in as trees, and so are never printed and parsed again.
pub fn from_template(template: &str, expressions: &[ast::Expr]) -> Result<Box<ast::Query>> {
    let mut query = Lexed::new(template)?.query()?;
    let _ = ast::visit_expressions_mut(&mut query, |expr| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(mark), .. }) = expr
            && let Some(given) = mark
                .trim_start_matches('$')
                .parse::<usize>()
                .ok()
                .and_then(|number| expressions.get(number.checked_sub(1)?))
        {
            *expr = ast::Expr::Nested(Box::new(given.clone()));
        }
        Continue::<Infallible, _>(())
    });
    Ok(query)
}

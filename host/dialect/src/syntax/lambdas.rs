//! Reads `x.field` in a lambda as a field of its parameter. DataFusion would look for a table `x`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::{AccessExpr, Expr, Ident, LambdaFunction, visit_expressions_mut};

pub(crate) fn bind_fields(lambda: &mut LambdaFunction) {
    let LambdaFunction { params, body, .. } = lambda;
    let is_parameter = |name: &Ident| params.iter().any(|parameter| parameter.name.value == name.value);
    let value = |name: &Ident| Box::new(Expr::Nested(Box::new(Expr::Identifier(name.clone()))));
    let _ = visit_expressions_mut(&mut **body, |expr| {
        match expr {
            Expr::CompoundIdentifier(parts) => {
                if let Some((first, fields)) = parts.split_first().filter(|(first, _)| is_parameter(first)) {
                    let access_chain = fields.iter().cloned().map(Expr::Identifier).map(AccessExpr::Dot).collect();
                    *expr = Expr::CompoundFieldAccess { root: value(first), access_chain };
                }
            }
            Expr::CompoundFieldAccess { root, .. } => {
                if let Expr::Identifier(name) = &**root
                    && is_parameter(name)
                {
                    *root = value(name);
                }
            }
            _ => {}
        }
        ControlFlow::<Infallible>::Continue(())
    });
}

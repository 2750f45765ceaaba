//! Whether a mask can give a reader its column's own value.

use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Visit, visit_expressions,
};
use lakewarden_policies::sql::{Identity, Lexed};
use lakewarden_policies::*;

/// Built-in functions whose result can hold all of an argument.
const PASSING: [&str; 17] = [
    "coalesce",
    "nvl",
    "ifnull",
    "nullif",
    "greatest",
    "least",
    "decode",
    "concat",
    "concat_ws",
    "upper",
    "ucase",
    "lower",
    "lcase",
    "trim",
    "ltrim",
    "rtrim",
    "reverse",
];

/// It errs toward yes where a branch depends on the row or on a lookup. What any other function makes of the value counts as hidden.
pub(super) struct Exposure<'a> {
    pub(super) facts: &'a dyn Facts,
    pub(super) reader: &'a Identity,
    /// If not, a test of `current_user()` can go either way.
    pub(super) knows_name: bool,
}

fn mentions(tree: &impl Visit, name: &Name) -> bool {
    let search = visit_expressions(tree, |expr| match expr {
        Expr::Identifier(own) if name.is(&own.value) => ControlFlow::Break(()),
        Expr::CompoundIdentifier(parts) if parts.iter().any(|own| name.is(&own.value)) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    search.is_break()
}

impl Exposure<'_> {
    /// Whether the function can give the value of its parameter at this position.
    pub(super) fn passes(&self, function: &Securable, position: usize, depth: usize) -> Result<bool> {
        let Details::Function(Function { parameters, body, .. }) = &function.details else { return Ok(true) };
        let Some(parameter) = parameters.get(position).filter(|_| depth < SecurityContext::MAX_DEPTH) else {
            return Ok(true);
        };
        let mut tree = Lexed::new(&body.text)?.function_body()?;
        if self.knows_name {
            self.reader.fold_into(&mut tree)?
        } else {
            self.reader.fold_groups_into(&mut tree)?
        }
        self.gives(&sql::decided(tree), &parameter.name, body, depth)
    }

    fn gives(&self, expr: &Expr, parameter: &Name, body: &Body, depth: usize) -> Result<bool> {
        let any = |parts: Vec<&Expr>| {
            parts.into_iter().try_fold(false, |found, part| Ok(found || self.gives(part, parameter, body, depth)?))
        };
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_) => Ok(mentions(expr, parameter)),
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Trim { expr: inner, .. } => any(vec![inner]),
            Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => any(vec![left, right]),
            Expr::Case { conditions, else_result, .. } => {
                any(conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref()).collect())
            }
            Expr::Function(call) => {
                let FunctionArguments::List(list) = &call.args else { return Ok(mentions(expr, parameter)) };
                let name = call
                    .name
                    .0
                    .last()
                    .and_then(|part| part.as_ident())
                    .map(|name| name.value.to_lowercase())
                    .unwrap_or_default();
                let stored = body.functions.iter().filter(|own| own.0.last().is_some_and(|own| own.is(&name)));
                for (position, argument) in list.args.iter().enumerate() {
                    let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument else {
                        return Ok(mentions(expr, parameter));
                    };
                    if !any(vec![value])? {
                        continue;
                    } else if PASSING.contains(&&*name) || position > 0 && ["if", "iff", "nvl2"].contains(&&*name) {
                        return Ok(true);
                    }
                    for function in stored.clone() {
                        let function = Securable::find(self.facts, Kind::Function, function)?;
                        if function.map_or(Ok(true), |function| self.passes(&function, position, depth + 1))? {
                            return Ok(true);
                        }
                    }
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }
}

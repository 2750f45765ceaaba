//! Expands the calls that `templates.txt` defines.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{Lexed, as_plain_call, as_string, call};
use lakewarden_policies::{Result, bail};

use crate::scalar::dates::function_for_unit;

/// A template that repeats an argument doubles the tree at each level of nesting.
const MAX_REPEATED_NODES: usize = 200_000;

/// Each name's templates, with their number of arguments.
static TEMPLATES: LazyLock<HashMap<&str, Vec<(usize, &str)>>> = LazyLock::new(|| {
    let mut templates = HashMap::<_, Vec<_>>::new();
    for (names, body) in include_str!("templates.txt").lines().filter_map(|line| line.split_once(" = ")) {
        let arity = (1..=7).rfind(|n| body.contains(&format!("${n}"))).unwrap_or(0);
        names.split(' ').for_each(|name| templates.entry(name).or_default().push((arity, body)));
    }
    templates
});

/// DataFusion has these names, with another meaning.
const REFUSED: &[&str] = &["arrays_zip", "decode", "encode", "input_file_name", "version"];

pub(crate) fn defines(name: &str) -> bool {
    TEMPLATES.contains_key(name) || matches!(name, "first" | "last" | "variance")
}

pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

#[derive(Default)]
pub struct Expander {
    repeated: usize,
}

impl Expander {
    pub fn expand(&mut self, mut expr: Expr) -> Result<Expr> {
        let Expr::Function(function) = &mut expr else { return Ok(expr) };
        let name =
            function.name.0.first().and_then(|part| part.as_ident()).map(|part| part.value.clone()).unwrap_or_default();
        if REFUSED.contains(&name.as_str()) {
            bail!(UnsupportedStatement, "The function {name} is not supported.");
        }
        rewrite_variadic(&name, function);
        if let Some(("date_part" | "datepart", arguments)) = as_plain_call(&expr) {
            let (Some(unit), [_, time]) = (arguments.first().and_then(|unit| as_string(unit)), arguments.as_slice())
            else {
                bail!(UnsupportedStatement, "date_part takes the name of a unit, and a date or timestamp.");
            };
            let Some(function) = function_for_unit(unit) else {
                bail!(UnsupportedStatement, "The unit {unit} is not supported.");
            };
            return self.expand(call(function, [(*time).clone()]));
        }
        if let Some(("list_sort", arguments)) = as_plain_call(&expr)
            && arguments.iter().skip(1).any(|option| as_string(option).is_none())
        {
            // DataFusion would apply the first row's to all.
            bail!(UnsupportedStatement, "The options of list_sort must be constant strings.");
        }
        let Some(templates) = TEMPLATES.get(name.as_str()) else { return Ok(expr) };
        let Some((_, arguments)) = as_plain_call(&expr) else {
            bail!(UnsupportedStatement, "The function {name} takes no named arguments.");
        };
        let Some((_, body)) = templates.iter().find(|(arity, _)| *arity == arguments.len()) else {
            bail!(UnsupportedStatement, "The function {name} is not supported with {} argument(s).", arguments.len());
        };
        self.fill(body, &arguments)
    }

    /// Allows an argument to be written out so many more times.
    pub(crate) fn count_repeats(&mut self, argument: &Expr, repeats: usize) -> Result<()> {
        if repeats == 0 {
            return Ok(());
        }
        let random = visit_expressions(argument, |expr| {
            self.repeated += repeats;
            match as_plain_call(expr) {
                Some(("rand" | "random" | "uuid" | "shuffle", _)) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        });
        if random.is_break() {
            bail!(UnsupportedStatement, "A random value would be drawn twice here. Compute it in a subquery.");
        }
        if self.repeated > MAX_REPEATED_NODES {
            bail!(LimitExceeded, "These function calls nest too deeply. Compute the inner ones in a subquery.");
        }
        Ok(())
    }

    fn fill(&mut self, body: &str, arguments: &[&Expr]) -> Result<Expr> {
        for (argument, n) in arguments.iter().zip(1..) {
            self.count_repeats(argument, body.matches(&format!("${n}")).count().saturating_sub(1))?;
        }
        let mut filled = Lexed::new(body)?.function_body()?;
        let _ = visit_expressions_mut(&mut filled, |expr| {
            if let Expr::Value(ValueWithSpan { value: Value::Placeholder(mark), .. }) = expr {
                let position = mark.trim_start_matches('$').parse::<usize>().ok();
                if let Some(argument) = position.and_then(|position| arguments.get(position.checked_sub(1)?)) {
                    *expr = (*argument).clone();
                }
            }
            ControlFlow::<Infallible>::Continue(())
        });
        Ok(filled)
    }
}

/// The rewrites that a template cannot express: any number of arguments, or clauses to keep.
fn rewrite_variadic(name: &str, function: &mut Function) {
    let FunctionArguments::List(list) = &mut function.args else { return };
    let mut operands: Vec<_> = (list.args.iter_mut())
        .filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(operand)) => Some(operand),
            _ => None,
        })
        .collect();
    let renamed = match (name, operands.as_mut_slice()) {
        ("xxhash64", operands) => {
            return operands.iter_mut().for_each(|operand| **operand = call("_hashable", [take(operand)]));
        }
        ("map", operands) if operands.len() % 2 == 0 => {
            let part =
                |first| call("make_array", operands.iter().skip(first).step_by(2).map(|operand| (*operand).clone()));
            list.args = [part(0), part(1)].map(|array| FunctionArg::Unnamed(array.into())).into();
            "_map"
        }
        _ => return,
    };
    function.name = vec![Ident::new(renamed)].into();
}

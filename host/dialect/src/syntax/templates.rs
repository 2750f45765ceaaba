//! Expands the calls that `templates.txt` defines.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use lakewarden_functions::scalar::dates::function_for_unit;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{Lexed, as_plain_call, as_string, call, string};
use lakewarden_policies::{Result, bail};

use super::build::{binary, joined, nested, simple_name, take};
use crate::hooks::FIELD;
use crate::registry::{REGISTRY, way_round};

/// A template that repeats an argument doubles the tree at each level of nesting.
const MAX_REPEATED_NODES: usize = 200_000;

struct Template {
    arity: usize,
    body: &'static str,
    is_aggregate: bool,
}

static TEMPLATES: LazyLock<HashMap<&str, Vec<Template>>> = LazyLock::new(|| {
    let (mut templates, mut is_aggregate) = (HashMap::<_, Vec<_>>::new(), false);
    for line in include_str!("templates.txt").lines() {
        is_aggregate |= line.starts_with("# Aggregates");
        let Some((names, body)) = line.split_once(" = ").filter(|_| !line.starts_with('#')) else { continue };
        let arity = (1..=7).rfind(|n| body.contains(&format!("${n}"))).unwrap_or(0);
        names
            .split(' ')
            .for_each(|name| templates.entry(name).or_default().push(Template { arity, body, is_aggregate }));
    }
    templates
});

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    TEMPLATES.keys().copied()
}

/// DataFusion has these names, with another meaning.
pub(crate) fn is_refused(name: &str) -> bool {
    matches!(name, "input_file_name" | "version")
}

pub(crate) fn is_aggregate(name: &str) -> bool {
    TEMPLATES.get(name).is_some_and(|templates| templates.iter().any(|template| template.is_aggregate))
}

#[derive(Default)]
pub(crate) struct Expander {
    repeated: usize,
}

impl Expander {
    pub(crate) fn expand(&mut self, mut expr: Expr) -> Result<Expr> {
        let Expr::Function(function) = &mut expr else { return Ok(expr) };
        let name = simple_name(&function.name).to_owned();
        if is_refused(&name) {
            bail!(
                UnsupportedStatement,
                "The function {name} is not supported. {}",
                way_round(&name).unwrap_or_default()
            );
        }
        // The aggregates inside a template get them.
        let (filter, over) =
            if is_aggregate(&name) { (function.filter.take(), function.over.take()) } else { (None, None) };
        rewrite_variadic(&name, function);
        if let Some(("date_part" | "datepart", arguments)) = as_plain_call(&expr) {
            let (Some(unit), [_, time]) = (arguments.first().and_then(|unit| as_string(unit)), arguments.as_slice())
            else {
                bail!(UnsupportedStatement, "date_part takes the name of a unit, and a date or timestamp.");
            };
            let Some(function) = function_for_unit(unit) else {
                bail!(UnsupportedStatement, "The unit {unit} is not supported. Use one such as YEAR, DAY or SECOND.");
            };
            return Ok(nested(binary(
                nested((*time).clone()),
                BinaryOperator::Custom(FIELD.to_owned()),
                string(function),
            )));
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
        let Some(template) = templates.iter().find(|template| template.arity == arguments.len()) else {
            let counts: Vec<_> = templates.iter().map(|template| template.arity.to_string()).collect();
            let (given, counts) = (arguments.len(), counts.join(" or "));
            bail!(
                UnsupportedStatement,
                "The function {name} is not supported with {given} argument(s). Give it {counts}."
            );
        };
        let mut body = Lexed::new(template.body)?.function_body()?;
        if filter.is_some() || over.is_some() {
            give_clauses(&name, &mut body, filter.as_deref(), over)?;
        }
        self.fill(template.body, body, &arguments)
    }

    /// Allows an argument to be written out so many more times.
    pub(crate) fn count_repeats(&mut self, argument: &Expr, repeats: usize) -> Result<()> {
        if repeats == 0 {
            return Ok(());
        }
        let random = visit_expressions(argument, |expr| {
            self.repeated += repeats;
            match as_plain_call(expr) {
                Some(("rand" | "random" | "uuid" | "shuffle" | "aes_encrypt", _)) => ControlFlow::Break(()),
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

    fn fill(&mut self, body: &str, mut filled: Expr, arguments: &[&Expr]) -> Result<Expr> {
        for (argument, n) in arguments.iter().zip(1..) {
            self.count_repeats(argument, body.matches(&format!("${n}")).count().saturating_sub(1))?;
        }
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

fn give_clauses(name: &str, body: &mut Expr, filter: Option<&Expr>, over: Option<WindowType>) -> Result<()> {
    let flow = visit_expressions_mut(body, |expr| {
        if let Expr::Function(inner) = expr
            && REGISTRY.aggregate.contains_key(simple_name(&inner.name))
        {
            if over.is_some() && matches!(&inner.args, FunctionArguments::List(list) if !list.clauses.is_empty()) {
                return ControlFlow::Break(());
            }
            let tests: Vec<_> =
                inner.filter.take().map(|own| *own).into_iter().chain(filter.cloned()).map(nested).collect();
            inner.filter = (!tests.is_empty()).then(|| Box::new(joined(BinaryOperator::And, tests)));
            inner.over.clone_from(&over);
        }
        ControlFlow::Continue(())
    });
    if flow.is_break() {
        bail!(
            UnsupportedStatement,
            "The function {name} is not supported with OVER. Use first_value(…) OVER (ORDER BY …)."
        );
    }
    Ok(())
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
        ("xxhash64" | "hash", operands) => {
            return operands.iter_mut().for_each(|operand| **operand = call("_hashable", [take(operand)]));
        }
        ("map_concat", operands) if !operands.is_empty() => {
            let entries = call("concat", operands.iter_mut().map(|map| call("_entries", [take(map)])));
            list.args = vec![FunctionArg::Unnamed(entries.into())];
            "map_from_entries"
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

//! Finds the tables and functions that a tree names, so that they can be resolved before planning.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::{
    Expr, ObjectName, Query, TableFactor, Visit, VisitMut, Visitor, visit_expressions_mut,
};
use lakewarden_policies::{Body, Error, ErrorClass, FullName, Name, Restriction, Result};

use crate::registry::is_built_in;
use crate::syntax::build::{ident, simple_name};

/// It bounds CTEs that each read the one before twice, and so double at every step.
const MAX_READS: usize = 20_000;

/// Names as they were written. CTEs and built-in functions are left out.
#[derive(Debug, Default)]
pub struct References {
    pub relations: BTreeSet<FullName>,
    pub functions: BTreeSet<FullName>,
}

pub fn references(tree: &impl Visit) -> Result<References> {
    let mut finder = Finder::default();
    tree.visit(&mut finder).break_value().map_or(Ok(finder.found), Err)
}

#[derive(Default)]
struct Finder {
    found: References,
    scopes: Vec<Scope>,
    /// How many relations the tree reads, outside any query.
    reads: usize,
}

/// A query's CTEs. They are visited in order before the rest of it.
struct Scope {
    ctes: Vec<String>,
    /// For each query in it that has been visited, how many relations that reads. The CTEs come first.
    finished: Vec<usize>,
    /// How many relations it reads, with each use of a CTE counted in full.
    reads: usize,
    recursive: bool,
}

fn full_name(name: &ObjectName) -> ControlFlow<Error, FullName> {
    let parts = name.0.iter().map(|part| match part.as_ident() {
        Some(part) => Name::new(&part.value),
        None => Err(ErrorClass::UnsupportedStatement.error("A name cannot be computed.")),
    });
    parts.collect::<Result<_>>().map_or_else(ControlFlow::Break, |parts| ControlFlow::Continue(FullName(parts)))
}

impl Finder {
    fn count(&mut self, reads: usize) -> ControlFlow<Error> {
        let total = self.scopes.last_mut().map_or(&mut self.reads, |scope| &mut scope.reads);
        *total += reads;
        if *total > MAX_READS { ControlFlow::Break(too_large()) } else { ControlFlow::Continue(()) }
    }
}

pub(crate) fn too_large() -> Error {
    ErrorClass::LimitExceeded.error(
        "The query is too large once each use of a CTE or view is written out. Store a result that is used many times in a table.",
    )
}

impl Visitor for Finder {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone());
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(Scope { ctes: ctes.collect(), finished: Vec::new(), reads: 0, recursive });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        let reads = self.scopes.pop().map_or(0, |scope| scope.reads).max(1);
        let Some(outer) = self.scopes.last_mut() else { return self.count(reads) };
        outer.finished.push(reads);
        if outer.finished.len() > outer.ctes.len() { self.count(reads) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { name, args: None, .. } = factor {
            let name = full_name(name)?;
            let cte = |scope: &Scope| {
                let mut known = scope.ctes.iter().take(scope.finished.len() + usize::from(scope.recursive));
                let position = known.rposition(|cte| matches!(name.0.as_slice(), [only] if only.as_str() == cte))?;
                Some(scope.finished.get(position).copied().unwrap_or(1))
            };
            let reads = self.scopes.iter().rev().find_map(cte);
            if reads.is_none() {
                self.found.relations.insert(name);
            }
            return self.count(reads.unwrap_or(1));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        if let Expr::Function(function) = expr {
            let name = full_name(&function.name)?;
            if !matches!(name.0.as_slice(), [only] if is_built_in(only.as_str())) {
                self.found.functions.insert(name);
            }
        }
        ControlFlow::Continue(())
    }
}

/// The one-part name under which the planner finds a user's function.
pub(crate) fn function_key(name: &ObjectName) -> Result<Option<String>> {
    let name = match full_name(name) {
        ControlFlow::Continue(name) => name,
        ControlFlow::Break(error) => return Err(error),
    };
    let built_in = matches!(name.0.as_slice(), [only] if is_built_in(only.as_str()));
    Ok((!built_in).then(|| name.plain()))
}

/// A filter's or mask's expression, ready to be planned as the body of its function is.
pub fn own_expression(policy: &Restriction) -> Result<Cow<'_, Expr>> {
    let mut expression = Cow::Borrowed(&*policy.expression);
    if let Some(body) = policy.function.as_ref().and_then(|function| function.body()) {
        keep_own_functions(expression.to_mut(), body)?;
        crate::name_columns(expression.to_mut())?;
    }
    Ok(expression)
}

/// Keeps a stored body on the user's functions that it was written with, when a built-in one takes such a name later.
pub fn keep_own_functions(tree: &mut (impl Visit + VisitMut), body: &Body) -> Result<()> {
    let is_shadowed = |name: &&FullName| {
        name.0.split_last().is_some_and(|(own, schema)| schema == body.schema.0 && is_built_in(own.as_str()))
    };
    let mut shadowed: Vec<_> = body.functions.iter().filter(is_shadowed).collect();
    if shadowed.is_empty() {
        return Ok(());
    }
    // A call with the schema's name is then why the function is listed.
    let qualified = references(tree)?.functions;
    shadowed.retain(|name| !qualified.iter().any(|written| name.0.ends_with(&written.0)));
    let _ = visit_expressions_mut(tree, |expr| {
        if let Expr::Function(call) = expr
            && let Some(own) =
                shadowed.iter().find(|own| own.0.last().is_some_and(|own| own.as_str() == simple_name(&call.name)))
        {
            call.name = own.0.iter().map(|part| ident(part.as_str())).collect::<Vec<_>>().into();
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(())
}

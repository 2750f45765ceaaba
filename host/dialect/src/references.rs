//! Finds the tables and functions that a tree names, so that they can be resolved before planning.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use lakewarden_functions::scalar::is_built_in;
use lakewarden_policies::sql::ast::{Expr, ObjectName, Query, TableFactor, Visit, Visitor};
use lakewarden_policies::{Error, ErrorClass, FullName, Name, Result};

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
pub(crate) fn function_key(name: &ObjectName) -> ControlFlow<Error, Option<String>> {
    let name = full_name(name)?;
    let built_in = matches!(name.0.as_slice(), [only] if is_built_in(only.as_str()));
    ControlFlow::Continue((!built_in).then(|| name.plain()))
}

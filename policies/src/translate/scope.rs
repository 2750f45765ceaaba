//! What the names in a piece of SQL stand for.

use std::cell::RefCell;

use sqlparser::ast::{Expr, Ident};

use super::plan::{Item, Plan};
use super::term::Term;
use super::translator::refuse;
use crate::sql::Identity;
use crate::*;

/// The function or view that is being translated, and the place in it.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) object: Option<&'a Securable>,
    pub(super) parameters: &'a [(&'a Name, Term)],
    pub(super) depth: usize,
    pub(super) identity: &'a Identity,
    /// Without one, no table may be read.
    pub(super) security: Option<&'a SecurityContext>,
    pub(super) scope: Option<&'a Scope<'a>>,
    pub(super) block: Option<&'a Block>,
    /// The last one of a name counts.
    pub(super) ctes: &'a [(Name, Relation)],
}

#[derive(Clone)]
pub(super) struct Relation {
    pub(super) plan: Plan,
    pub(super) fields: Vec<Field>,
}

#[derive(Clone)]
pub(super) struct Field {
    /// The full name of its table, or its table's alias.
    pub(super) table: FullName,
    pub(super) name: Option<Name>,
    /// One that cannot be expressed matters only if something reads it.
    pub(super) value: Result<Term>,
    /// One side's copy of a column that `USING` has joined, which needs its table's name.
    pub(super) is_hidden: bool,
}

impl Field {
    pub(super) fn new(name: Option<Name>, value: Result<Term>) -> Self {
        Self { table: FullName::default(), name, value, is_hidden: false }
    }

    pub(super) fn is_in(&self, table: &[Ident]) -> bool {
        self.table.0.len() >= table.len()
            && self.table.0.iter().rev().zip(table.iter().rev()).all(|(own, written)| own.is(&written.value))
    }

    pub(super) fn is_named(&self, written: &[Ident]) -> bool {
        written.split_last().is_some_and(|(name, table)| {
            self.name.as_ref().is_some_and(|own| own.is(&name.value))
                && self.is_in(table)
                && !(self.is_hidden && table.is_empty())
        })
    }
}

/// The columns of one `SELECT`.
pub(super) struct Scope<'a> {
    pub(super) fields: &'a [Field],
    /// Its select list so far.
    pub(super) aliases: &'a [Field],
    pub(super) grouping: Option<&'a Grouping<'a>>,
    pub(super) outer: Option<&'a Scope<'a>>,
}

/// The step of a `SELECT` that makes groups.
pub(super) struct Grouping<'a> {
    /// Where an aggregate's argument is translated.
    pub(super) input: Frame<'a>,
    pub(super) keys: Vec<(&'a Expr, Term)>,
    /// What is computed for each row, and then for each group.
    pub(super) arguments: RefCell<Vec<Item>>,
    pub(super) aggregates: RefCell<Vec<Item>>,
}

/// The rows that an expression is computed on. In a dialect without subqueries, each subquery is joined to them.
pub(super) struct Block {
    pub(super) own: Option<Plan>,
    pub(super) joined: RefCell<Option<Plan>>,
}

impl Block {
    pub(super) fn new(own: Option<Plan>) -> Self {
        Self { joined: own.clone().into(), own }
    }
}

pub(super) fn only<'a>(fields: &'a [Field], written: &[Ident]) -> Result<Option<&'a Field>> {
    let mut found = fields.iter().filter(|field| field.is_named(written));
    match (found.next(), found.next()) {
        (found, None) => Ok(found),
        _ => refuse("a name that two columns have"),
    }
}

impl<'a> Frame<'a> {
    pub(super) fn outside(identity: &'a Identity) -> Self {
        Self { object: None, parameters: &[], depth: 0, identity, security: None, scope: None, block: None, ctes: &[] }
    }

    /// A column wins over one of an outer query, and that over a parameter.
    pub(super) fn resolve(&self, written: &[Ident]) -> Result<Term> {
        let Some(scope) = self.scope else { return self.parameter(written) };
        if let Some(field) = only(scope.fields, written)? {
            return field.value.clone();
        } else if matches!(written, [first, _, ..] if only(scope.fields, std::slice::from_ref(first)) .is_ok_and(|found| found.is_some()))
        {
            return refuse("a field of a struct");
        }
        let outer = Frame { scope: scope.outer, ..*self }.resolve(written);
        match only(scope.aliases, written)? {
            Some(_) if outer.is_ok() => refuse("an alias that has the name of a parameter or an outer column"),
            Some(alias) => alias.value.clone(),
            None => outer,
        }
    }

    fn parameter(&self, written: &[Ident]) -> Result<Term> {
        let find = |name: &Ident| self.parameters.iter().find(|(parameter, _)| parameter.is(&name.value));
        let name = match written {
            [name] => name,
            [function, name]
                if self.object.is_some_and(|own| own.name.is(&function.value)) && find(function).is_none() =>
            {
                name
            }
            _ => return refuse("a field of a struct"),
        };
        find(name).map_or_else(|| refuse(&name.value), |(_, term)| Ok(term.clone()))
    }

    /// Whether the body calls a function of the user's by this name, which a built-in one may have too.
    pub(super) fn has_function(&self, name: &str) -> bool {
        let is_it = |body: &Body, own: &FullName| {
            own.0.split_last().is_some_and(|(own, schema)| own.is(name) && schema == body.schema.0)
        };
        self.object
            .and_then(|object| object.body())
            .is_some_and(|body| body.functions.iter().any(|own| is_it(body, own)))
    }

    /// A name in the stored body, completed as it was when the body was written.
    pub(super) fn full_name(&self, written: &sqlparser::ast::ObjectName) -> Result<(FullName, FullName)> {
        let parts = written.0.iter().map(|part| Name::new(part.as_ident().map_or("", |part| &part.value)));
        let written = FullName(parts.collect::<Result<_>>()?);
        let schema = self
            .object
            .and_then(|object| object.body())
            .iter()
            .flat_map(|body| &body.schema.0)
            .cloned()
            .collect::<Vec<_>>();
        let full = schema.into_iter().take(3_usize.saturating_sub(written.0.len())).chain(written.0.iter().cloned());
        Ok((FullName(full.collect()), written))
    }
}

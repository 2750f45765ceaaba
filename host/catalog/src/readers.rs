//! Stored views and functions whose text would mean something else once a table's columns change, and so show more.

use std::ops::ControlFlow::{self, Break, Continue};

use lakewarden_metastore::Reference;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::{Name, Result, Securable, bail};

use crate::caller::Caller;

/// Stops at a list of aliases for columns, and at a set operation if the text has a `*`.
struct ByPosition {
    has_star: bool,
}

impl Visitor for ByPosition {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let renames = query.with.iter().flat_map(|with| &with.cte_tables).any(|cte| !cte.alias.columns.is_empty());
        if self.has_star && (renames || matches!(*query.body, SetExpr::SetOperation { .. })) {
            Break(())
        } else {
            Continue(())
        }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { alias: Some(alias), args: None, .. } if !alias.columns.is_empty() => Break(()),
            TableFactor::Derived { alias: Some(alias), .. } if self.has_star && !alias.columns.is_empty() => Break(()),
            _ => Continue(()),
        }
    }
}

/// The first body that names the table and passes the test, as the caller may be told of it.
fn reader(caller: &Caller, table: &Securable, test: impl Fn(&Lexed, &Expr) -> bool) -> Result<Option<String>> {
    for id in caller.store().users_of(&Reference::Named(table.kind(), table.full_name()))? {
        let user = caller.load(id)?;
        let Some(Ok(text)) = user.body().map(|body| Lexed::new(&body.text)) else { continue };
        if text.query().map(Expr::Subquery).or_else(|_| text.function_body()).is_ok_and(|body| test(&text, &body)) {
            return caller.visible_list(vec![user]).map(Some);
        }
    }
    Ok(None)
}

/// Before a column is moved or dropped.
pub fn require_order_unused(caller: &Caller, table: &Securable) -> Result<()> {
    let by_position = |text: &Lexed, body: &Expr| {
        body.visit(&mut ByPosition { has_star: text.tokens().any(|token| *token == Token::Mul) }).is_break()
    };
    match reader(caller, table, by_position)? {
        Some(reader) => bail!(
            DependentObjects,
            "The columns of {table} must keep their order, since {reader} takes them by position."
        ),
        None => Ok(()),
    }
}

/// One with a subquery on the table, in which a new column of this name would take the place of an outer one.
pub(crate) fn subquery_naming(caller: &Caller, table: &Securable, name: &Name) -> Result<Option<String>> {
    let found = |is_it: bool| if is_it { Break(()) } else { Continue(()) };
    let is_table = |own: &ObjectName| {
        found(own.0.last().and_then(|part| part.as_ident()).is_some_and(|own| table.name.is(&own.value)))
    };
    let is_name = |own: &Expr| found(matches!(own, Expr::Identifier(own) if name.is(&own.value)));
    reader(caller, table, |_, body| {
        let captures = |part: &Expr| match part {
            Expr::Subquery(query) | Expr::Exists { subquery: query, .. } | Expr::InSubquery { subquery: query, .. }
                if !std::ptr::eq(part, body) =>
            {
                found(visit_relations(query, is_table).is_break() && visit_expressions(query, is_name).is_break())
            }
            _ => Continue(()),
        };
        visit_expressions(body, captures).is_break()
    })
}

//! Names the columns of a select list as Spark does: by the text of their expressions.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use lakewarden_policies::Result;
use lakewarden_policies::sql::as_string;
use lakewarden_policies::sql::ast::{
    AccessExpr, Expr, Ident, JsonPathElem, Select, SelectItem, TableFactor, Visit, VisitMut, Visitor, VisitorMut,
};

use super::fallbacks::LateralAliases;
use super::operators::spell_out_fields;
use crate::relations::generators::is_generator;

/// DataFusion refuses two columns of one name, so a repeat gets this mark and a number.
pub(crate) const SEPARATOR: char = '\u{1f}';

/// Run it before anything else reads or rewrites the tree. It also writes out shorthands and lateral aliases.
pub fn name_columns(tree: &mut (impl Visit + VisitMut)) -> Result<()> {
    super::shorthands::write_out(tree)?;
    let mut namer = Namer::default();
    let _ = Visit::visit(tree, &mut namer);
    let _ = VisitMut::visit(tree, &mut namer);
    Ok(())
}

/// The name to show for a planned column.
pub fn output_name(planned: &str) -> &str {
    planned.split(SEPARATOR).next().unwrap_or(planned)
}

#[derive(Default)]
struct Namer {
    /// Tells `table.column` from `column.field`.
    relations: HashSet<String>,
    aliases: LateralAliases,
}

impl Visitor for Namer {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::Function { alias: Some(alias), .. }
        | TableFactor::Pivot { alias: Some(alias), .. } = factor
        {
            self.relations.insert(alias.name.value.clone());
        } else if let TableFactor::Table { name, .. } = factor {
            self.relations.extend(name.0.last().and_then(|part| part.as_ident()).map(|part| part.value.clone()));
        }
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Namer {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let written: Vec<_> =
            select.projection.iter().map(|item| matches!(item, SelectItem::ExprWithAlias { .. })).collect();
        let mut taken = HashSet::new();
        for (position, item) in select.projection.iter_mut().enumerate() {
            let (expr, mut name, is_column) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone(), false),
                SelectItem::UnnamedExpr(expr) if !is_generator(expr) => {
                    let (name, is_column) = (default_name(expr), self.is_column(expr));
                    (expr, name, is_column)
                }
                SelectItem::ExprWithAliases { aliases, .. } => {
                    for alias in aliases.iter_mut().filter(|alias| !taken.insert(alias.value.clone())) {
                        *alias = Ident::with_quote('`', format!("{}{SEPARATOR}{position}", alias.value));
                    }
                    continue;
                }
                _ => continue,
            };
            if !taken.insert(name.clone()) {
                name = format!("{name}{SEPARATOR}{position}");
            } else if is_column {
                continue;
            }
            let expr = std::mem::replace(expr, lakewarden_policies::sql::boolean(false));
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('`', name) };
        }
        self.aliases.offer(&mut select.projection, &written);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        spell_out_fields(expr);
        ControlFlow::Continue(())
    }
}

impl Namer {
    fn is_column(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Identifier(word) => !word.value.starts_with("current_") && word.value != "session_user",
            Expr::CompoundIdentifier(parts) => {
                parts.iter().nth_back(1).is_some_and(|table| self.relations.contains(&table.value))
            }
            _ => false,
        }
    }
}

fn default_name(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(parts) => parts.last().map(|last| last.value.clone()).unwrap_or_default(),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last() {
            Some(AccessExpr::Dot(field)) => default_name(field),
            _ => expr.to_string(),
        },
        Expr::JsonAccess { path, .. } => {
            let key = |step: &JsonPathElem| match step {
                JsonPathElem::Dot { key, .. } => Some(key.to_lowercase()),
                JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => {
                    as_string(key).map(str::to_lowercase)
                }
            };
            path.path.iter().rev().find_map(key).unwrap_or_else(|| expr.to_string())
        }
        Expr::Nested(inner) => default_name(inner),
        Expr::Cast { expr: inner, .. }
            if matches!(**inner, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::JsonAccess { .. }) =>
        {
            default_name(inner)
        }
        _ => as_string(expr).map_or_else(|| expr.to_string(), str::to_owned),
    }
}

//! What a name means if it is no column: an earlier alias of its select list, a variable, or a parameter.
//!
//! Only the planner knows the columns. So such a name gets its other meaning beside it, and `hooks` picks one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use lakewarden_policies::sql::ast::*;

use super::build::{binary, nested, take};
use super::naming::SEPARATOR;
use super::operators::spell_out_fields;

/// The operators. After each come the names of the fields that are read from the value.
pub(crate) const OR_ALIAS: &str = "alias";
pub(crate) const OR_VARIABLE: &str = "variable";

/// An alias is written out at each use, so a chain of them can double at each step.
const MAX_REPEATED_NODES: usize = 200_000;

/// Gives each variable's value to the names that can mean it, and says which variables those are.
///
/// `qualifiers` can stand before one, as in `session.x`.
pub fn offer_variables(tree: &mut impl VisitMut, values: &HashMap<String, Expr>, qualifiers: &[&str]) -> Vec<String> {
    let (mut room, used) = (usize::MAX, Vec::new());
    let mut offer = Offer { values, operator: OR_VARIABLE, qualifiers, depth: 0, lambdas: 0, room: &mut room, used };
    if !values.is_empty() {
        let _ = tree.visit(&mut offer);
    }
    offer.used
}

#[derive(Default)]
pub(super) struct LateralAliases {
    repeated: usize,
}

impl LateralAliases {
    /// `written` says which items had an alias before all were given one.
    pub(super) fn offer(&mut self, items: &mut [SelectItem], written: &[bool]) {
        let (mut values, mut room) = (HashMap::new(), MAX_REPEATED_NODES - self.repeated);
        for (item, is_written) in items.iter_mut().zip(written) {
            if !values.is_empty() {
                offer_in(
                    item,
                    &mut Offer {
                        values: &values,
                        operator: OR_ALIAS,
                        qualifiers: &[],
                        depth: 0,
                        lambdas: 0,
                        room: &mut room,
                        used: Vec::new(),
                    },
                );
            }
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && *is_written
                && !crate::relations::generators::is_generator(expr)
            {
                // Of two with one name, neither is meant.
                match alias.value.split_once(SEPARATOR) {
                    Some((name, _)) => values.remove(name),
                    None => values.insert(alias.value.clone(), expr.clone()),
                };
            }
        }
        self.repeated = MAX_REPEATED_NODES - room;
    }
}

/// The name that has been offered a meaning with this operator.
fn name_before<'e>(expr: &'e mut Expr, operator: &str) -> Option<&'e mut Expr> {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Custom(own), .. } if own.starts_with(operator) => Some(left),
        _ => None,
    }
}

fn offer_in(item: &mut SelectItem, offer: &mut Offer) {
    offer.keep_name(item);
    let _ = VisitMut::visit(item, offer);
}

struct Offer<'a> {
    values: &'a HashMap<String, Expr>,
    operator: &'static str,
    qualifiers: &'a [&'a str],
    /// In subqueries.
    depth: usize,
    lambdas: usize,
    /// How many more nodes may be copied.
    room: &'a mut usize,
    used: Vec<String>,
}

impl Offer<'_> {
    /// The value that the name could mean, its own name, and the fields that follow.
    fn meaning<'e>(&self, expr: &'e Expr) -> Option<(&Expr, &'e Ident, &'e [Ident])> {
        let mut parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            _ => return None,
        };
        while let [first, rest @ ..] = parts
            && !rest.is_empty()
            && self.qualifiers.contains(&first.value.as_str())
        {
            parts = rest;
        }
        let (name, fields) = parts.split_first()?;
        Some((self.values.get(&name.value)?, name, fields))
    }

    /// A bare column has no alias, and would be named after the value.
    fn keep_name(&self, item: &mut SelectItem) {
        if let SelectItem::UnnamedExpr(expr) = item
            && self.meaning(expr).is_some()
            && let Expr::Identifier(alias) = expr.clone()
        {
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
        }
    }
}

impl VisitorMut for Offer<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        select.projection.iter_mut().for_each(|item| self.keep_name(item));
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        spell_out_fields(expr);
        match expr {
            Expr::Lambda(lambda) => {
                self.lambdas += 1;
                super::lambdas::bind_fields(lambda);
            }
            Expr::CompoundFieldAccess { root, access_chain } => super::operators::separate_fields(root, access_chain),
            _ => {}
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        self.lambdas -= usize::from(matches!(expr, Expr::Lambda(_)));
        let is_alias = self.operator == OR_ALIAS;
        // An alias wins over a variable.
        if !is_alias
            && let Some(name) = name_before(expr, OR_ALIAS)
            && let Expr::Nested(offered) = name
            && let Some(bare) = name_before(offered, OR_VARIABLE)
        {
            *name = take(bare);
        }
        let Some((value, name, fields)) = self.meaning(expr).filter(|_| !is_alias || self.depth == 0) else {
            return Continue(());
        };
        let (mut nodes, mut has_names) = (0, false);
        let _ = visit_expressions(value, |part| {
            nodes += 1;
            has_names |= matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            ControlFlow::<Infallible>::Continue(())
        });
        // Inside a lambda, its parameters could take over the names in the value.
        if nodes <= *self.room && !(has_names && self.lambdas > 0) {
            let operator =
                fields.iter().fold(self.operator.to_owned(), |text, field| format!("{text}{SEPARATOR}{}", field.value));
            let (value, name) = (nested(value.clone()), name.value.clone());
            self.used.push(name);
            *self.room -= nodes;
            *expr = nested(binary(take(expr), BinaryOperator::Custom(operator), value));
        }
        Continue(())
    }
}

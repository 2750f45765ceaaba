use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, VisitMut, visit_expressions_mut};

use super::{as_plain_call, as_string, boolean, call, string};
use crate::{ErrorClass, Name, Result};

/// What SQL can learn about the caller.
#[derive(Clone, Debug)]
pub struct Identity {
    user: Name,
    groups: BTreeSet<Name>,
}

impl Identity {
    pub fn new(user: Name, groups: impl IntoIterator<Item = Name>) -> Self {
        Self { user, groups: groups.into_iter().collect() }
    }

    /// Replaces `current_user()`, `is_member()` and their kin with literals.
    pub fn fold_into(&self, tree: &mut impl VisitMut) -> Result<()> {
        let flow = visit_expressions_mut(tree, |expr| {
            let (name, arguments) = match &*expr {
                Expr::Identifier(word) if word.quote_style.is_none() && word.value.ends_with("_user") => {
                    (word.value.as_str(), Vec::new())
                }
                _ => as_plain_call(expr).unwrap_or_default(),
            };
            *expr = match (name, arguments.as_slice()) {
                ("current_user" | "session_user" | "user", []) => string(self.user.as_str()),
                ("is_member" | "is_account_group_member", [group]) => self.is_member(group),
                ("is_member" | "is_account_group_member", _) => {
                    return ControlFlow::Break(format!("{name} takes one argument, the name of a group."));
                }
                _ => return ControlFlow::Continue(()),
            };
            ControlFlow::Continue(())
        });
        flow.break_value().map_or(Ok(()), |message| Err(ErrorClass::InvalidQuery.error(message)))
    }

    fn is_member(&self, group: &Expr) -> Expr {
        if let Some(name) = as_string(group) {
            return boolean(self.groups.iter().any(|group| group.is(name)));
        }
        let list = self.groups.iter().map(|group| string(group.as_str())).collect();
        Expr::Nested(Box::new(Expr::InList { expr: Box::new(call("lower", [group.clone()])), list, negated: false }))
    }
}

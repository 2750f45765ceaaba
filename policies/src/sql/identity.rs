use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use sqlparser::ast::{CastKind, DataType, Expr, Value, Visit, VisitMut, visit_expressions, visit_expressions_mut};

use super::{Lexed, Token, as_plain_call, as_string, boolean, call, string};
use crate::memo::{CacheKey, FastSet};
use crate::{ErrorClass, Name, Result};

const USER_FUNCTIONS: [&str; 3] = ["current_user", "session_user", "user"];
const PROPERTY: &str = "current_recipient";
const FUNCTIONS: [&str; 6] = ["current_user", "session_user", "user", "is_member", "is_account_group_member", PROPERTY];

/// What SQL can learn about the caller.
#[derive(Clone, Debug)]
pub struct Identity {
    user: Name,
    groups: Arc<FastSet<Name>>,
    /// Only a recipient has any.
    properties: BTreeMap<Name, String>,
}

/// What a tree asks about the caller.
pub(crate) struct Questions {
    user: bool,
    /// `None` is all of them.
    groups: Option<Vec<Name>>,
}

impl Questions {
    pub(crate) fn in_tree(tree: &Expr) -> Self {
        let stop_at_user = |expr: &Expr| match as_call(expr).0 {
            name if USER_FUNCTIONS.contains(&name) || name == PROPERTY => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        Self { user: visit_expressions(tree, stop_at_user).is_break(), groups: Identity::groups_read(tree) }
    }
}

impl Identity {
    pub fn new(user: Name, groups: impl IntoIterator<Item = Name>) -> Self {
        Self { user, groups: Arc::new(groups.into_iter().collect()), properties: BTreeMap::new() }
    }

    pub(crate) fn with_properties(self, properties: BTreeMap<Name, String>) -> Self {
        Self { properties, ..self }
    }

    /// Replaces `current_user()`, `is_member()` and their kin with literals.
    pub fn fold_into(&self, tree: &mut impl VisitMut) -> Result<()> {
        self.fold(tree, true)
    }

    /// Leaves `current_user()` in place, so that principals in the same groups get the same tree.
    pub fn fold_groups_into(&self, tree: &mut impl VisitMut) -> Result<()> {
        self.fold(tree, false)
    }

    /// The same text for two identities that no SQL can tell apart.
    pub fn summary(&self) -> String {
        format!("{:?}", (&self.user, self.groups.iter().collect::<std::collections::BTreeSet<_>>(), &self.properties))
    }

    /// Whether a body can give different callers different answers.
    pub fn is_read_by(body: &Lexed) -> bool {
        body.tokens()
            .any(|token| matches!(token, Token::Word(word) if FUNCTIONS.contains(&word.value.to_lowercase().as_str())))
    }

    /// Whether a body can compare the caller's name, or with `of_groups` those of their groups, with values that it does not spell.
    pub fn is_compared_with_data(body: &Lexed, of_groups: bool) -> bool {
        let tokens: Vec<_> = body.tokens().collect();
        tokens.iter().enumerate().any(|(position, token)| {
            let Token::Word(word) = token else { return false };
            match (word.value.to_lowercase().as_str(), tokens.get(position + 1..).unwrap_or_default()) {
                ("is_member" | "is_account_group_member", [_, Token::SingleQuotedString(_), Token::RParen, ..]) => {
                    false
                }
                ("is_member" | "is_account_group_member", _) => of_groups,
                (name, _) => !of_groups && USER_FUNCTIONS.contains(&name),
            }
        })
    }

    /// Whether [`Identity::fold_into`] would change the tree.
    pub fn is_read_in(tree: &impl Visit) -> bool {
        let stop_at_call = |expr: &Expr| match FUNCTIONS.contains(&as_call(expr).0) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        visit_expressions(tree, stop_at_call).is_break()
    }

    /// The groups that an expression tests. `None` if it can test any, because it computes a name.
    pub fn groups_read(tree: &Expr) -> Option<Vec<Name>> {
        let mut names = Vec::new();
        let flow = visit_expressions(tree, |expr| {
            if let Some(("is_member" | "is_account_group_member", arguments)) = as_plain_call(expr) {
                let Some(name) = arguments.first().and_then(|group| as_string(group)) else {
                    return ControlFlow::Break(());
                };
                names.extend(Name::new(name));
            }
            ControlFlow::Continue(())
        });
        flow.is_continue().then_some(names)
    }

    /// Adds all that folding would put into the tree.
    pub(crate) fn answer(&self, questions: &Questions, shape: &mut CacheKey) {
        shape.add(questions.user.then_some((&self.user, &self.properties)));
        match &questions.groups {
            Some(groups) => groups.iter().for_each(|group| shape.add(self.groups.contains(group))),
            None => shape.add(self.sorted_groups()),
        }
    }

    fn sorted_groups(&self) -> Vec<&Name> {
        let mut groups = Vec::from_iter(&*self.groups);
        groups.sort_unstable();
        groups
    }

    fn fold(&self, tree: &mut impl VisitMut, user_too: bool) -> Result<()> {
        let flow = visit_expressions_mut(tree, |expr| {
            let (name, arguments) = as_call(expr);
            *expr = match (name, arguments.as_slice()) {
                (name, []) if user_too && USER_FUNCTIONS.contains(&name) => string(self.user.as_str()),
                ("is_member" | "is_account_group_member", [group]) => self.is_member(group),
                ("is_member" | "is_account_group_member", _) => {
                    return ControlFlow::Break(format!("{name} takes one argument, the name of a group."));
                }
                (PROPERTY, [key]) if let Some(key) = as_string(key) => self.property(key),
                (PROPERTY, _) => return ControlFlow::Break(format!("{name} takes one string, the key of a property.")),
                _ => return ControlFlow::Continue(()),
            };
            ControlFlow::Continue(())
        });
        flow.break_value().map_or(Ok(()), |message| Err(ErrorClass::InvalidQuery.error(message)))
    }

    fn property(&self, key: &str) -> Expr {
        let value = Name::new(key).ok().and_then(|key| self.properties.get(&key));
        let (kind, expr, data_type) = (CastKind::Cast, Expr::value(Value::Null).into(), DataType::String(None));
        value.map_or(Expr::Cast { kind, expr, data_type, array: false, format: None }, |value| string(value))
    }

    fn is_member(&self, group: &Expr) -> Expr {
        if let Some(name) = as_string(group) {
            return boolean(Name::new(name).is_ok_and(|name| self.groups.contains(&name)));
        }
        let list = self.sorted_groups().into_iter().map(|group| string(group.as_str())).collect();
        Expr::Nested(Box::new(Expr::InList { expr: Box::new(call("lower", [group.clone()])), list, negated: false }))
    }
}

/// `current_user` needs no parentheses.
fn as_call(expr: &Expr) -> (&str, Vec<&Expr>) {
    match expr {
        Expr::Identifier(word) if word.quote_style.is_none() && word.value.ends_with("_user") => {
            (&word.value, Vec::new())
        }
        _ => as_plain_call(expr).unwrap_or_default(),
    }
}

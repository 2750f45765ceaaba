//! Filters and masks that follow the data into other tables.

mod decide;
mod in_force;

use std::fmt;
use std::sync::Arc;

pub use decide::HidesNothing;
use serde::{Deserialize, Serialize};

use crate::*;

/// One filter or mask of a table, for all principals. It is complete in itself, so another table can inherit it.
///
/// Its JSON form is part of the metastore's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TablePolicy {
    /// The table that it was first in force on, by the name that it had then.
    pub source: FullName,
    pub source_id: ObjectId,
    /// Where it was set: the source, the scope of a tag policy, or for a rule the metastore.
    pub scope: ObjectId,
    pub scope_owner: PrincipalId,
    pub audience: Audience,
    /// Its arguments name the source's columns. With no function, only a rule can let anything through.
    pub call: Option<Call>,
    /// The source's columns that it reads. A mask's own comes first.
    pub inputs: Vec<Column>,
    /// The column that it masks in the table that holds it. A row filter has none.
    pub column: Option<Name>,
    /// That table's column for each of `inputs`. Without them it cannot run, and hides everything instead.
    pub arguments: Option<Vec<Name>>,
    /// One whom it spares, since the rows hold only what they saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<PrincipalId>,
    /// Whether it came with the table's name, and not with its rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_name: bool,
    /// Whether it hides a column that was generated from the masked one, unless that column's own mask does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fallback: bool,
}

/// Whom a filter or mask reaches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// It was attached.
    Everyone,
    Policy {
        name: Name,
        to: Vec<PrincipalId>,
        except: Vec<PrincipalId>,
    },
    /// With as much of the source's tags, and of the owners from its catalog down, as the rule reads.
    Rule {
        rule: Arc<Rule>,
        tags: Tags,
        owners: Vec<PrincipalId>,
    },
}

impl TablePolicy {
    pub fn rule(&self) -> Option<&Rule> {
        if let Audience::Rule { rule, .. } = &self.audience { Some(rule) } else { None }
    }

    /// The holder's columns that it masks or reads.
    pub fn columns(&self) -> impl Iterator<Item = &Name> {
        self.column.iter().chain(self.arguments.iter().flatten())
    }

    /// Those whose members it can tell apart, but for the groups that its function or rule names.
    pub fn principals(&self) -> Vec<PrincipalId> {
        let mut named = match &self.audience {
            Audience::Everyone => Vec::new(),
            Audience::Policy { to, except, .. } => [&to[..], except].concat(),
            Audience::Rule { owners, .. } => owners.clone(),
        };
        named.extend(self.writer);
        named
    }

    /// The same policy in another table. `arrives` gives that table's column for one of the present holder's.
    #[must_use]
    pub fn moved(&self, column: Option<Name>, arrives: impl Fn(&Name) -> Option<Name>) -> Self {
        let arguments = self.arguments.as_ref().and_then(|names| names.iter().map(arrives).collect());
        Self { column, arguments, ..self.clone() }
    }

    /// For a mask, what hides a column that is generated from the masked one.
    #[must_use]
    pub fn on_generated(&self, column: Name) -> Self {
        Self { is_fallback: true, ..self.moved(Some(column), |_| None) }
    }

    /// Whether both are one policy of one source. A source that is rebuilt under its name counts as the same.
    pub fn is_same_policy(&self, other: &Self) -> bool {
        (&self.source, self.scope_owner, &self.audience, &self.call, &self.inputs)
            == (&other.source, other.scope_owner, &other.audience, &other.call, &other.inputs)
    }

    /// Whether both were set in the same place and do the same job in the holder, though perhaps at different times.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        (self.to_string(), self.scope_owner, &self.column) == (other.to_string(), other.scope_owner, &other.column)
    }

    /// Whether holding both would add nothing.
    pub fn repeats(&self, other: &Self) -> bool {
        self.is_same_policy(other)
            && (&self.column, &self.arguments, self.writer, self.is_fallback)
                == (&other.column, &other.arguments, other.writer, other.is_fallback)
    }

    /// Whether `own`, a tag policy or rule that reaches the holder by itself, is this one and does the same there.
    pub fn is_covered_by(&self, own: &Self) -> bool {
        let function = |policy: &Self| policy.call.as_ref().map(|call| call.function);
        let sees_alike = |rule: &Rule| {
            let names_matter = self.column.is_none() || rule.names_columns();
            let alike = |(left, right): (&Column, &Column)| {
                left.tags == right.tags && (!names_matter || left.name.eq_ignore_ascii_case(&right.name))
            };
            // The holder's manager could give it another owner.
            !rule.reads_owners()
                && self.inputs.iter().zip(&own.inputs).all(alike)
                && rule.named().all(|(_, named)| match named {
                    Named::Object(_, name) | Named::Column(name, _) => {
                        self.source.0.starts_with(&name.0) == own.source.0.starts_with(&name.0)
                    }
                    Named::Principal { .. } => true,
                })
        };
        self.audience != Audience::Everyone
            && self.arguments.is_some()
            && (self.scope, &self.audience, function(self)) == (own.scope, &own.audience, function(own))
            && (&self.column, &self.arguments) == (&own.column, &own.arguments)
            && self.rule().is_none_or(sees_alike)
    }

    /// Its function's call over the holder's columns, if it can run there.
    pub fn call_in_holder(&self) -> Option<Call> {
        let call = self.call.as_ref().filter(|_| self.arguments.is_some())?;
        let arguments = call.arguments.iter().map(|argument| self.in_holder(argument)).collect::<Option<_>>()?;
        Some(Call { function: call.function, arguments })
    }

    fn in_holder(&self, argument: &Argument) -> Option<Argument> {
        let Argument::Column(name) = argument else { return Some(argument.clone()) };
        let position = self.inputs.iter().position(|input| name.is(&input.name))?;
        self.arguments.as_ref()?.get(position).cloned().map(Argument::Column)
    }

    /// Fails if its function does not take or give the types of the holder's columns.
    pub fn require_fit(&self, facts: &dyn Facts, holder: &Object) -> Result<()> {
        let Some(call) = self.call_in_holder() else { return Ok(()) };
        let arguments = self.column.clone().map(Argument::Column).into_iter().chain(call.arguments);
        translate::require_fit(&Securable::load(facts, call.function)?, arguments, holder, self.column.as_ref())
    }

    /// Whether it can run on the holder's columns. Otherwise it hides all that it covers.
    pub fn runs_on(&self, facts: &dyn Facts, holder: &Object) -> bool {
        self.has_inputs_in(holder) && self.require_fit(facts, holder).is_ok()
    }

    fn has_inputs_in(&self, holder: &Object) -> bool {
        // A `CHAR` that goes into a `STRING` has gained its padding.
        let is_there =
            |(input, name): (&Column, &Name)| holder.column(name).is_some_and(|column| column.padded == input.padded);
        (self.call.is_some() || self.rule().is_some())
            && self.arguments.as_ref().is_some_and(|names| self.inputs.iter().zip(names).all(is_there))
    }

    /// For a listing or a notice, such as `the mask main.hr.hide on main.hr.staff.email`.
    pub fn describe(&self, facts: &dyn Facts) -> Result<String> {
        let role = if self.column.is_some() { "mask" } else { "row filter" };
        Ok(match &self.call {
            Some(call) => format!("the {role} {} from {self}", Securable::load(facts, call.function)?.full_name()),
            None => format!("the {role} from {self}"),
        })
    }
}

/// Its origin, such as `the policy names on main.hr.staff.email`.
impl fmt::Display for TablePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.audience {
            Audience::Everyone => {}
            Audience::Policy { name, .. } => write!(f, "the policy {name} on ")?,
            Audience::Rule { rule, .. } => write!(f, "the rule {} on ", rule.id)?,
        }
        match self.inputs.first().filter(|_| self.column.is_some()).and_then(|input| Name::new(&input.name).ok()) {
            Some(column) => self.source.child(&column).fmt(f),
            None => self.source.fmt(f),
        }
    }
}

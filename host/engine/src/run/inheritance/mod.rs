//! Protection follows the data: a table inherits the filters and masks of what it is made from, and of its name.

mod lifting;
mod names;
mod rows;
mod unprotected;

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use super::Run;
use super::attach::arrow_schema;
pub(super) use lifting::{INHERIT_POLICIES, stops_inheriting};
pub(super) use rows::{Arrivals, WriteTarget};

const MAX_NAMED: usize = 10;

/// What an existing table gets just before a write commits, so that one which fails leaves nothing behind.
pub(super) struct Inheritance(Object);

impl Inheritance {
    /// Gives the table's new record. Only its comment and properties can have changed since the statement read it.
    pub(super) fn store_in(self, store: &Transaction) -> Result<Object> {
        let (newest, mut record) = (store.object(self.0.id)?, self.0);
        (record.comment, record.properties) = (newest.comment.clone(), newest.properties.clone());
        store.put_object(&record).map(|()| record)
    }
}

/// A policy whose function is gone hides all that it covered.
pub(super) fn forget_dropped_functions(store: &Transaction, policies: &mut [TablePolicy]) -> Result<()> {
    for policy in policies {
        if let Some(call) = &policy.call
            && !store.holds_object(call.function)?
        {
            policy.call = None;
        }
    }
    Ok(())
}

impl Run {
    pub(super) fn policies_in_force(&self, table: &Securable) -> Result<Vec<TablePolicy>> {
        TablePolicy::in_force(self.store(), table, &|rule, column| self.may_reach(rule, table, column))
    }

    /// It plans a function's body, and so can fold more than the decision core can.
    fn hides_nothing(&self, table: &Securable, one: &Restrictions) -> bool {
        let is_restricted = |columns| self.gate().is_restricted(one, &Default::default(), &columns);
        arrow_schema(&table.columns).and_then(is_restricted) == Ok(false)
    }

    pub(super) fn restrictions_of(&self, principal: &Decider, table: &Securable) -> Result<Restrictions> {
        principal.restrictions_with(table, &|table, one| self.hides_nothing(table, one))
    }

    fn is_restricted_by(&self, principal: &Decider, policy: &TablePolicy) -> bool {
        principal.is_restricted_by(policy, &|table, one| self.hides_nothing(table, one)) != Ok(false)
    }

    pub(super) fn is_restricted_on(&self, table: &Securable) -> Result<bool> {
        let binds = |policy: &&TablePolicy| policy.writer != Some(self.caller.principal().id);
        Ok(self
            .policies_in_force(table)?
            .iter()
            .filter(binds)
            .any(|policy| self.is_restricted_by(&self.caller, policy)))
    }

    /// Those of `offered` that the table lacks, and that its `lakewarden.inheritPolicies` does not lift.
    fn to_inherit(
        &self,
        table: &Securable,
        offered: &[TablePolicy],
        property_applies: bool,
    ) -> Result<Vec<TablePolicy>> {
        if offered.is_empty() {
            return Ok(Vec::new());
        }
        let mut own = self.policies_in_force(table)?;
        own.truncate(own.len() - table.inherited.len());
        // The table's own policies may not read what an inherited one masks.
        let masked: Vec<_> =
            offered.iter().chain(&table.inherited).filter_map(|policy| policy.column.as_ref()).collect();
        let reads_masked = |policy: &TablePolicy| {
            policy.columns().any(|name| policy.column.as_ref() != Some(name) && masked.contains(&name))
        };
        let mut new = Vec::<TablePolicy>::new();
        for policy in offered {
            let is_known = table.inherited.iter().chain(&new).any(|known| known.repeats(policy));
            let is_covered = own.iter().any(|own| policy.is_covered_by(own)) && !reads_masked(policy);
            if !(is_known || is_covered || (property_applies && self.is_lifted_for(table, policy)?)) {
                new.push(policy.clone());
            }
        }
        Ok(new)
    }

    /// Tells the caller and the audit.
    pub(super) fn announce(&self, table: &Securable, policies: &[TablePolicy]) -> Result<()> {
        let line = |policy: &TablePolicy| {
            let policy_name = policy.describe(self.store())?;
            Ok(match (&policy.column, policy.runs_on(self.store(), table)) {
                (Some(column), true) => format!("{policy_name}, on {column}"),
                (Some(column), false) => {
                    format!("{policy_name}, which makes {column} NULL for those whom it restricts")
                }
                (None, true) => policy_name,
                (None, false) => format!("{policy_name}, which closes the table to those whom it restricts"),
            })
        };
        let mut lines = policies.iter().map(line).collect::<Result<Vec<_>>>()?;
        lines.dedup();
        self.trace.note(|action| action.changes.extend(lines.iter().map(|line| format!("{table} inherits {line}"))));
        if let Some(more) = lines.len().checked_sub(MAX_NAMED).filter(|more| *more > 0) {
            lines.truncate(MAX_NAMED);
            lines.push(format!("and {more} more, which DESCRIBE EXTENDED lists"));
        }
        if !lines.is_empty() {
            self.opened().notes.insert(0, format!("The {table} inherits {}.", lines.join("; ")));
        }
        Ok(())
    }

    /// Gives a record that is not stored yet what it lacks of `offered`.
    pub(super) fn inherit(&self, table: &Securable, offered: &[TablePolicy], property_applies: bool) -> Result<Object> {
        let (new, mut record) = (self.to_inherit(table, offered, property_applies)?, table.object().clone());
        self.announce(table, &new)?;
        record.inherited.extend(new);
        Ok(record)
    }

    /// For an existing table: its record until the commit, and the table as it will be afterwards.
    pub(super) fn inherit_before_commit(
        &self,
        present: &Object,
        table: &Securable,
        offered: &[TablePolicy],
    ) -> Result<()> {
        let policies = self.to_inherit(table, offered, true)?;
        if policies.is_empty() {
            return Ok(());
        }
        let dependents = self.policies_using(table, false)?;
        if !dependents.is_empty() {
            bail!(
                InvalidPolicy,
                "A policy on {} looks rows up in {table}, so it cannot inherit the filters or masks of these rows. \
                 To publish them there, set its property '{INHERIT_POLICIES}' to 'false'.",
                self.visible_list(dependents)?
            );
        }
        // Their own function would run on rows that are hidden from them, and decide what others see of those.
        if self.is_restricted_on(table)? && !self.caller.may_inspect(table)?.is_allowed() {
            for policy in &policies {
                let function = policy.call.as_ref().map(|call| self.load(call.function)).transpose()?;
                if function.is_some_and(|function| self.caller.acts_as(function.owner))
                    || self.manages(&self.caller, policy)?
                {
                    bail!(
                        PolicyRestrictsOperation,
                        "These rows would bring {}, which you control, to {table}, of which you do not see all. Lift it first.",
                        policy.describe(self.store())?
                    );
                }
            }
        }
        self.announce(table, &policies)?;
        let mut inheritance = Inheritance(present.clone());
        inheritance.0.inherited.extend(policies);
        if self.atomic {
            return inheritance.store_in(self.store()).map(drop);
        }
        *self.unit.inheritance() = Some(inheritance);
        Ok(())
    }

    /// A new type for a column must not close the table to those whom a tag policy or rule reaches.
    pub(super) fn require_policies_to_fit(&self, before: &Securable, after: &Securable) -> Result<()> {
        let (old, store) = (self.policies_in_force(before)?, self.store());
        for policy in self.policies_in_force(after)?.iter().filter(|policy| policy.source_id == after.id) {
            let is_it = |known: &&TablePolicy| (&known.audience, &known.column) == (&policy.audience, &policy.column);
            let has_fitted = old.iter().filter(is_it).all(|known| known.require_fit(store, before).is_ok());
            if let Some(cause) = policy.require_fit(store, after).err().filter(|_| has_fitted) {
                bail!(InvalidPolicy, "That would close {after} to those whom {policy} reaches. {}", cause.message);
            }
        }
        Ok(())
    }
}

//! Who may take an inherited filter or mask away.

use std::collections::{BTreeMap, HashSet};

use lakewarden_metastore::Target;
use lakewarden_policies::*;

use crate::run::Run;

pub(in crate::run) const INHERIT_POLICIES: &str = "lakewarden.inheritPolicies";

/// Whether the properties turn inheritance off. A slip in the key or the value is an error.
pub(in crate::run) fn stops_inheriting(properties: &BTreeMap<String, String>) -> Result<bool> {
    let mut stops = false;
    for (key, value) in properties.iter().filter(|(key, _)| key.to_lowercase().starts_with("lakewarden.inherit")) {
        if key != INHERIT_POLICIES {
            bail!(InvalidArgument, "There is no property {key}. Write '{INHERIT_POLICIES}'.");
        }
        stops = match value.trim().to_lowercase().parse::<bool>() {
            Ok(inherits) => !inherits,
            Err(_) => bail!(InvalidArgument, "The property {INHERIT_POLICIES} is true or false."),
        };
    }
    Ok(stops)
}

impl Run {
    /// A policy of a schema, a catalog or a file binds the source's owner too, so it takes the manager of that.
    pub(super) fn manages(&self, principal: &Decider, policy: &TablePolicy) -> Result<bool> {
        Ok(match self.store().holds_object(policy.scope)? {
            true => principal.may_inspect(&self.load(policy.scope)?)?.is_allowed(),
            false => principal.acts_as(policy.scope_owner) || principal.acts_as(ADMINS),
        })
    }

    pub(super) fn may_lift(&self, principal: &Decider, policy: &TablePolicy) -> Result<bool> {
        let manages = self.manages(principal, policy)?;
        if manages || self.is_restricted_by(principal, policy) {
            return Ok(manages);
        }
        if let Some(source) = self.load_if_there(policy.source_id)? {
            return self.reads_all_of(principal, source);
        }
        if let Some((decider, source)) = self.dropped_as_seen_by(principal, policy.source_id)?
            && self.reads_all_of(&decider, source)?
        {
            return Ok(true);
        }
        // Whoever may create a table could take the name, so its owner must be one who could lift the policy.
        let Some(successor) = Securable::find(self.store(), Kind::Table, &policy.source)? else { return Ok(false) };
        Ok(self.manages(&principal.as_principal(successor.owner)?, policy)?
            && self.reads_all_of(principal, successor)?)
    }

    fn reads_all_of(&self, principal: &Decider, source: Securable) -> Result<bool> {
        let mut policies = self.policies_in_force(&source)?;
        super::forget_dropped_functions(self.store(), &mut policies)?;
        Ok(policies.iter().all(|other| !self.is_restricted_by(principal, other)) && self.may_read(principal, source)?)
    }

    /// By itself or through a view. A policy that does not name someone without any access has not exempted them.
    fn may_read(&self, principal: &Decider, source: Securable) -> Result<bool> {
        let (mut pending, mut seen) = (vec![source], HashSet::new());
        while let Some(relation) = pending.pop() {
            if principal.check(Privilege::Select, &relation)?.is_allowed() {
                return Ok(true);
            }
            for id in self.store().users_of(&Target::Named(relation.kind(), relation.full_name()))? {
                pending.extend(Some(self.load(id)?).filter(|user| user.kind() == Kind::View && seen.insert(id)));
            }
        }
        Ok(false)
    }

    /// Whoever set the table's property speaks only for the policies that they may lift.
    pub(super) fn is_lifted_for(&self, table: &Securable, policy: &TablePolicy) -> Result<bool> {
        let is_set = stops_inheriting(&table.properties) == Ok(true);
        let Some(id) = table.table().and_then(|table| table.lifted_by).filter(|_| is_set) else { return Ok(false) };
        let is_active = self.store().holds_principal(id)? && !self.store().principal(id)?.deactivated;
        let is_lifted = is_active && self.may_lift(&self.caller.as_principal(id)?, policy)?;
        if is_lifted {
            self.note_lifted(table, policy)?;
        }
        Ok(is_lifted)
    }

    fn note_lifted(&self, table: &Securable, policy: &TablePolicy) -> Result<()> {
        let change = format!("{} is lifted on {table}", policy.describe(self.store())?);
        self.trace.note(|action| action.changes.extend(Some(change).filter(|change| !action.changes.contains(change))));
        Ok(())
    }

    pub(in crate::run) fn require_may_lift(&self, table: &Securable, policies: &[TablePolicy]) -> Result<()> {
        for policy in policies {
            if !self.may_lift(&self.caller, policy)? {
                bail!(
                    PermissionDenied,
                    "The {table} inherits {}. Only someone who manages that source's policy, or whom nothing there restricts, may lift it.",
                    policy.describe(self.store())?
                );
            }
        }
        policies.iter().try_for_each(|policy| self.note_lifted(table, policy))
    }

    /// Takes off the inherited masks of a column, or with none the inherited row filters.
    pub(in crate::run) fn lift(&self, table: &Securable, record: &mut Object, column: Option<&Name>) -> Result<()> {
        let lifted: Vec<_> = record.inherited.extract_if(.., |policy| policy.column.as_ref() == column).collect();
        self.require_may_lift(table, &lifted)
    }

    /// A new mask replaces an inherited one, and a new filter one that came with the name, if the caller may lift that.
    pub(in crate::run) fn replace_inherited(
        &self,
        table: &Securable,
        record: &mut Object,
        column: Option<&Name>,
    ) -> Result<()> {
        let mut staying = Vec::new();
        for policy in std::mem::take(&mut record.inherited) {
            let is_rival = policy.column.as_ref() == column;
            if is_rival && (column.is_some() || policy.by_name) && self.may_lift(&self.caller, &policy)? {
                self.note_lifted(table, &policy)?;
            } else {
                staying.extend(is_rival.then(|| policy.describe(self.store())).transpose()?);
                record.inherited.push(policy);
            }
        }
        if !staying.is_empty() {
            self.opened()
                .notes
                .push(format!("The {table} has inherited {}, which applies as well.", staying.join(" and ")));
        }
        Ok(())
    }

    /// Once all rows are replaced, a source's policy as it came this time takes the place of what came before.
    pub(in crate::run) fn supersede(&self, record: &mut Object, offered: &[TablePolicy]) -> Result<()> {
        // Whoever the new one spares could otherwise read the earlier versions.
        let spares_no_other =
            |policy: &&TablePolicy| policy.writer.is_none_or(|writer| writer == self.caller.principal().id);
        for policy in std::mem::take(&mut record.inherited) {
            let is_outdated = offered.iter().filter(spares_no_other).any(|other| other.has_origin_of(&policy))
                && !offered.iter().any(|other| other.repeats(&policy));
            if !is_outdated || !self.may_lift(&self.caller, &policy)? {
                record.inherited.push(policy);
            } else if !record.superseded.iter().any(|known| known.repeats(&policy)) {
                record.superseded.push(policy);
            }
        }
        Ok(())
    }

    pub(in crate::run) fn superseded_of(&self, table: &Object) -> Result<Vec<TablePolicy>> {
        let mut policies = table.superseded.clone();
        super::forget_dropped_functions(self.store(), &mut policies).map(|()| policies)
    }

    /// For a statement that sets the property to false, or that sets or unsets it otherwise.
    pub(in crate::run) fn set_inheriting(&self, table: &Securable, record: &mut Object, stops: bool) -> Result<()> {
        if stops {
            // What came with the name in spite of the property stays when a replacement repeats that.
            let is_repeated = table.table().is_some_and(|details| details.lifted_by.is_some());
            let lifted: Vec<_> = record.inherited.extract_if(.., |policy| !(is_repeated && policy.by_name)).collect();
            self.require_may_lift(table, &lifted)?;
        }
        if let Details::Table(details) = &mut record.details {
            details.lifted_by = stops.then_some(self.caller.principal().id);
        }
        Ok(())
    }
}

//! A table that takes the name of one that was dropped or renamed gets its filter, masks and tags.

use lakewarden_policies::*;

use super::forget_dropped_functions;
use crate::run::Run;

impl Run {
    /// Once a table, schema or catalog is stored under its new name. `old` still has the earlier one.
    pub(in crate::run) async fn follow_rename(&self, old: &Securable) -> Result<()> {
        let tables = self.store().subtree(old)?;
        for table in tables.iter().filter(|table| table.kind().stores_rows() && table.shared_as().is_none()) {
            self.store().remember_name(&self.with_current_columns(table).await)?;
            let mut renamed = self.load(table.id)?;
            if !self.former_holders(&renamed)?.is_empty() {
                // Another writer may have added a column.
                renamed = self.table_data(&renamed).await.map_or(renamed, |(found, _)| found);
                self.store().put_object(&self.with_former_protection(&renamed, &[], false).await?)?;
            }
        }
        Ok(())
    }

    /// The record of a table that has just taken its name. `coming` is what its first rows bring along.
    pub(in crate::run) async fn with_former_protection(
        &self,
        table: &Securable,
        coming: &[TablePolicy],
        is_adopted: bool,
    ) -> Result<Object> {
        let Some(former) = self.former_holders(table)?.into_iter().next() else { return Ok(table.object().clone()) };
        let former =
            if self.store().holds_object(former.id)? { self.with_current_columns(&former).await } else { former };
        let mut offered = Vec::new();
        let mut policies = self.policies_in_force(&former)?;
        forget_dropped_functions(self.store(), &mut policies)?;
        policies.extend(self.former_masks(table, &former)?);
        let namesake = |name: &Name| table.column(name).map(|_| name.clone());
        for policy in policies.iter().filter(|policy| policy.column.iter().all(|name| namesake(name).is_some())) {
            let mut moved = policy.moved(policy.column.clone(), namesake);
            // The new rows have brought it along, on their own terms.
            let is_brought =
                table.inherited.iter().chain(coming).any(|own| own.has_origin_of(policy) && own.writer.is_none());
            // The earlier table's rows had closed it. An adopted table may have those very rows.
            let is_spent = policy.column.is_none() && policy.arguments.is_none() && !policy.by_name && !is_adopted;
            if is_brought || is_spent {
                continue;
            } else if policy.by_name && policy.column.is_none() && moved.arguments.is_none() {
                moved.arguments = policy.inputs.iter().map(|input| namesake(&Name::new(&input.name).ok()?)).collect();
            }
            // Without its function it cannot tell who is exempt, and would close the table to its maker too.
            let is_orphan = moved.call.is_none() && moved.rule().is_none() && self.may_lift(&self.caller, policy)?;
            (moved.writer, moved.by_name) = (is_orphan.then_some(self.caller.principal().id), true);
            offered.push(moved);
        }
        let table = self.with_former_tags(table, &former).await?;
        self.require_no_near_misses(&table)?;
        // What the earlier table had in spite of its property was put there on purpose.
        self.inherit(&table, &offered, former.table().is_none_or(|details| details.lifted_by.is_none()))
    }

    /// A tag that would lift a policy, or bring a mask that does not fit, stays behind. The policies come either way.
    async fn with_former_tags(&self, table: &Securable, former: &Securable) -> Result<Securable> {
        let tagged = |comes: &dyn Fn(&Name) -> bool| {
            let add = |own: &mut Tags, old: &Tags| {
                for (key, value) in old.iter().filter(|(key, _)| comes(key)) {
                    own.entry(key.clone()).or_insert_with(|| value.clone());
                }
            };
            let mut record = table.object().clone();
            add(&mut record.tags, &former.tags);
            for column in &mut record.columns {
                if let Some(old) =
                    former.columns.iter().find(|old| old.name.to_lowercase() == column.name.to_lowercase())
                {
                    add(&mut column.tags, &old.tags);
                }
            }
            table.with(record)
        };
        let is_unread = |key: &Name| self.readers_of_tag(table, key).is_ok_and(|readers| readers.is_empty());
        let (all, unread) = (tagged(&|_| true), tagged(&is_unread));
        let is_safe = all.object() == unread.object()
            || (self.require_policies_to_fit(table, &all).is_ok()
                && (self.caller.acts_as(ADMINS) || self.only_restricts(table, &all).await?));
        Ok(if is_safe { all } else { unread })
    }
}

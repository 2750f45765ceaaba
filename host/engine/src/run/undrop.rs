//! Dropped tables: listing them, bringing them back, and removing their files.

use std::sync::Arc;

use chrono::DateTime;
use lakewarden_metastore::{Dropped, Transaction};
use lakewarden_policies::*;
use serde_json::json;

use super::report::Report;
use super::resolve::complete;
use super::upkeep::typed_reply;
use super::{Reply, Run};
use crate::Done;
use crate::statement::{Target, Undrop};
use crate::storage::{Abandoned, Plan};

pub(super) const REPORT: [&str; 4] = ["table", "location", "status_code", "description"];

impl Run {
    pub(super) fn show_dropped(&self, within: FullName, limit: Option<usize>) -> Result<Reply> {
        let (schema, mut rows) = (self.visible(&Target { kind: Kind::Schema, name: within })?, Vec::new());
        for dropped in self.store().dropped_in(schema.id)? {
            let (decider, table) = self.as_it_was(&self.caller, &schema, &dropped)?;
            if decider.may_inspect(&table)?.is_allowed() {
                rows.push(json!({
                    "catalogName": schema.catalog().map(|catalog| catalog.name.as_str()),
                    "schemaName": schema.name.as_str(),
                    "tableName": table.name.as_str(),
                    "tableId": table.id.0.to_string(),
                    "tableType": super::describe::table_type(&table),
                    "deletedAt": DateTime::from_timestamp(dropped.dropped_at, 0).map(|time| time.to_rfc3339()),
                    "owner": self.store().principal(table.owner)?.name.as_str(),
                    "comment": table.comment,
                }));
            }
        }
        rows.truncate(limit.unwrap_or(usize::MAX));
        let columns = "catalogName string; schemaName string; tableName string; tableId string; tableType string; deletedAt timestamp; \
                       owner string; comment string";
        typed_reply(columns, &rows)
    }

    /// The table, and a decider for the principal that sees the grants that it had. If its owner is gone, its schema's has it.
    fn as_it_was(&self, principal: &Decider, schema: &Securable, dropped: &Dropped) -> Result<(Decider, Securable)> {
        let mut table = dropped.table.clone();
        if !self.store().holds_principal(table.owner)? {
            table.owner = schema.owner;
        }
        let facts = Arc::new(WithDropped { store: self.unit.store.clone(), dropped: dropped.clone() });
        Ok((Decider::new(facts, &principal.principal().name, &principal.workspace().name)?, schema.child(table)))
    }

    /// As [`Run::as_it_was`], if a table with this id can still come back.
    pub(super) fn dropped_as_seen_by(&self, principal: &Decider, id: ObjectId) -> Result<Option<(Decider, Securable)>> {
        let Some(schema) = self.store().schema_of_dropped(id)? else { return Ok(None) };
        let dropped = self.store().dropped_in(schema)?.into_iter().find(|dropped| dropped.table.id == id);
        dropped.map(|dropped| self.as_it_was(principal, &self.load(schema)?, &dropped)).transpose()
    }

    pub(super) fn undrop(&self, which: &Undrop) -> Result<Done> {
        let gone = || {
            ErrorClass::NotFound(Kind::Table.namespace()).error("No such table was dropped in the last 7 days, from a schema that is still there. See SHOW TABLES DROPPED.")
        };
        let (schema, name) = match which {
            Undrop::Named(target) => {
                let mut path = complete(target, &self.settings.schema)?;
                let name = path.0.pop();
                (self.authorized(&Target { kind: Kind::Schema, name: path }, Privilege::UseSchema)?, name)
            }
            Undrop::WithId(id) => (self.load(self.store().schema_of_dropped(*id)?.ok_or_else(gone)?)?, None),
        };
        let is_meant = |dropped: &Dropped| {
            matches!(which, Undrop::WithId(id) if *id == dropped.table.id) || name.as_ref() == Some(&dropped.table.name)
        };
        let dropped = self.store().dropped_in(schema.id)?.into_iter().find(is_meant).ok_or_else(gone)?;
        let (decider, table) = self.as_it_was(&self.caller, &schema, &dropped)?;
        // An id can be guessed, and a denial would name the table.
        if name.is_none() && !decider.may_inspect(&table)?.is_allowed() {
            return Err(gone());
        }
        self.enforce(decider.check(Privilege::Manage, &table)?)?;
        self.require(
            if table.kind() == Kind::Table { Privilege::CreateTable } else { Privilege::CreateMaterializedView },
            &schema,
        )?;
        if let Some(existing) = self.store().child(schema.id, Kind::Table, &table.name)? {
            bail!(
                AlreadyExists(Kind::Table.namespace()),
                "The {} exists already. Rename it first.",
                schema.child(existing)
            );
        }
        self.require_folder_back(&table)?;

        let mut record = table.object().clone();
        if record.owner != dropped.table.owner {
            // A materialized view is refreshed with its owner's rights, which must not be those of a bystander.
            record.owner = self.caller.principal().id;
        }
        let lost = self.mend_policies(&schema, &mut record)?;
        self.store().put_object(&record)?;
        for (principal, grant) in dropped.grants {
            if self.store().holds_principal(principal)? {
                self.store().add_grant(record.id, principal, grant)?;
            }
        }
        self.store().forget_dropped(record.id)?;
        let notice = format!(
            "A function of its filter or masks was dropped, so {} now hides all that it covered. Set the filter or mask again.",
            lost.join(", ")
        );
        Ok(Done { notice: (!lost.is_empty()).then_some(notice), ..Done::default() })
    }

    fn require_folder_back(&self, table: &Securable) -> Result<()> {
        let Some(details) = table.table().filter(|details| details.url().is_some()) else { return Ok(()) };
        let folder = self.folder_of(details)?;
        if self.location_of(&folder.url)?.is_none() {
            bail!(
                DependentObjects,
                "The files of {table} are at {folder}, which is in no external location any more. Create one first."
            );
        }
        let mut claims = self.claims(&folder)?;
        claims.retain(|claim| !claim.is_dropped && !details.managed);
        self.refuse_claims(&folder, &claims)
    }

    /// Functions and principals may have been dropped since. A lost function gets a stand-in that shows nothing, whose name is given.
    fn mend_policies(&self, schema: &Securable, table: &mut Object) -> Result<Vec<String>> {
        let (store, owner, mut stand_ins) = (self.store(), table.owner, Vec::new());
        let mut mend = |call: &mut Call, masks: Option<&str>| {
            if store.holds_object(call.function)? {
                return Ok(());
            }
            let (id, mut function) = (store.new_object_id()?, Function::default());
            let value = Name::new("value")?;
            function
                .parameters
                .extend(masks.map(|data_type| Parameter { name: value, data_type: data_type.to_owned() }));
            function.returns = masks.unwrap_or("boolean").to_owned();
            (function.body.text, function.body.schema) =
                (if masks.is_some() { "NULL" } else { "false" }.to_owned(), schema.full_name().clone());
            let object = Object::new(
                id,
                Some(schema.id),
                Name::new(&format!("hide_all_{}", id.0))?,
                owner,
                Details::Function(function),
            );
            *call = Call { function: id, arguments: Vec::new() };
            store.put_object(&object).map(|()| stand_ins.push(schema.child(object).to_string()))
        };
        table.row_filter.iter_mut().try_for_each(|call| mend(call, None))?;
        for column in &mut table.columns {
            column.mask.iter_mut().try_for_each(|call| mend(call, Some(&column.data_type)))?;
        }
        for policy in &mut table.policies {
            mend(&mut policy.call, policy.on_column.as_ref().map(|_| "string"))?;
            for principals in [&mut policy.to, &mut policy.except] {
                let held = principals.iter().map(|id| store.holds_principal(*id).map(|held| held.then_some(*id)));
                *principals = held.filter_map(Result::transpose).collect::<Result<_>>()?;
            }
        }
        super::inheritance::forget_dropped_functions(store, &mut table.inherited)?;
        table.policies.retain(|policy| !policy.to.is_empty());
        Ok(stand_ins)
    }

    /// Removes what is left of tables whose 7 days are over, and of tables whose creation never ended.
    pub(super) async fn purge(&self, expired: Vec<Dropped>, abandoned: Vec<Abandoned>, dry_run: bool) -> Result<Reply> {
        let (mut report, status) = (Report::new(&REPORT), if dry_run { "DRY_RUN_SUCCESS" } else { "SUCCESS" });
        for table in abandoned {
            let Plan { name, location, .. } = &table.plan;
            // Without a location, this home has no right to the folder any more.
            let is_reached = !location.contains("://") || self.location_of(location)?.is_some();
            let outcome = match is_reached {
                true => self.clear_away(&table, dry_run).await,
                false => {
                    Err(ErrorClass::PermissionDenied.error("It is in no external location. Remove its files yourself."))
                }
            };
            match outcome {
                _ if dry_run => {}
                Err(_) if is_reached => table.put_off(),
                _ => table.forget(),
            }
            if let Some(outcome) = outcome.map(|has_files| has_files.then_some(status)).transpose() {
                report.add([name, location], outcome);
            }
        }
        for Dropped { table, .. } in expired {
            let managed =
                table.table().filter(|details| details.managed).map(|details| self.folder_of(details)).transpose()?;
            let remove = async {
                let Some(folder) = managed.clone().filter(|_| !dry_run) else { return Ok(()) };
                self.require_writable(&folder)?;
                self.store_at(folder)?.remove_all().await
            };
            let removed = remove.await;
            if !dry_run {
                let writing = self.for_writing()?;
                if removed.is_ok() {
                    writing.store().forget_dropped(table.id)
                } else {
                    writing.store().put_off_purge(table.id)
                }?;
                writing.commit()?;
            }
            if let Some(folder) = managed {
                report.add([&table.name, &folder], removed.map(|()| status));
            }
        }
        report.reply()
    }

    /// Whether its statement left files that are no table's.
    async fn clear_away(&self, table: &Abandoned, dry_run: bool) -> Result<bool> {
        let mut details = Table::default();
        (details.location, details.managed) = (table.plan.location.clone(), table.plan.managed);
        // Its statement has ended, but may have registered the table since this one began.
        let is_registered = self.on_newest_version()?.store().holds_table_at(&details.location)?;
        if details.managed && is_registered {
            return Ok(false);
        }
        let folder = self.folder_of(&details)?;
        self.require_writable(&folder)?;
        table.clear(self.store_at(folder)?, is_registered, dry_run).await
    }
}

/// The metastore, with the grants that a dropped table had.
struct WithDropped {
    store: Arc<Transaction>,
    dropped: Dropped,
}

impl Facts for WithDropped {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        self.store.object(id)
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        self.store.child(parent, kind, name)
    }

    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>> {
        self.store.principal(id)
    }

    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>> {
        self.store.principal_named(name)
    }

    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        self.store.groups_of(member)
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        if object != self.dropped.table.id {
            return self.store.grants(object, principal);
        }
        Ok(self.dropped.grants.iter().filter(|(to, _)| *to == principal).map(|(_, grant)| *grant).collect())
    }

    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>> {
        self.store.rules(anchor)
    }
}

//! `ALTER TABLE` for what the Delta log holds: columns, constraints and properties. Keys are kept beside them.
//!
//! It always runs in a transaction, so the log and the metastore change together.

use crate::commands::field_edits::{Consequences, check_edits, sync_identity};
use futures::TryStreamExt;
use lakewarden_audit::Flow;
use lakewarden_catalog::Caller;
use lakewarden_catalog::require_name_unused;
use lakewarden_catalog::{Authorized, Done, is_named, keys_of, masks_of_new_columns, right};
use lakewarden_policies::*;
use lakewarden_query::{Binder, as_found, govern, open_unrestricted, open_writable};
use lakewarden_query::{Derivation, dataset, note_lineage};
use lakewarden_sql::{ConstraintRule, InsertColumns, SchemaChange, TableDefinition};
use lakewarden_sql::{FieldChange, FieldEdit};
use lakewarden_storage::{CONSTRAINT_PREFIX, Reads, TableMetadata, Write, is_retention};

use crate::commands::constraints::{with_checks, with_masks_and_keys};
use crate::context::StatementContext;
use crate::inheritance::inherit::announce;
use crate::inheritance::lifting::{
    INHERIT_POLICIES, replace_inherited, require_may_lift, set_inheriting, stops_inheriting,
};
use crate::layout::require_storable;
use crate::records::record_to_update;
use lakewarden_query::{RowRules, fitted, open_to_write, operation_of};

pub(crate) async fn alter_schema(
    context: &StatementContext,
    authorized: &Authorized<right::Alter>,
    change: SchemaChange,
) -> Result<Done> {
    let binder = context.binder();
    let caller = context.caller();
    let table = authorized.securable();
    if table.kind() != Kind::Table {
        bail!(InvalidArgument, "The {table} takes its shape from its query, and cannot be changed in this way.");
    }
    let open = open_writable(binder, authorized).await?;
    let (table, before) = (as_found(context.store(), table, &open)?, TableMetadata::of(&open).await?);
    let edits = edits_of(&change, &before).await?;
    let (mut vouches, mut stops) =
        (edits.iter().any(|(_, change)| matches!(change, FieldChange::Nullable(false))), None);
    let (name, after) = match &change {
        SchemaChange::Add(added) => {
            check_new_columns(binder, &table, added).await?;
            let after = before.clone().with_fields(&edits).await?;
            vouches |= added.constraints.iter().any(|constraint| matches!(constraint.rule, ConstraintRule::Check(_)));
            (
                if edits.is_empty() { "ADD CONSTRAINT" } else { "ADD COLUMNS" },
                with_checks(binder, after, &table, &added.constraints).await?,
            )
        }
        SchemaChange::DropConstraint { name, if_exists } => {
            let is_it = |key: &&String| {
                key.strip_prefix(CONSTRAINT_PREFIX).zip(name.as_ref()).is_some_and(|(found, name)| name.is(found))
            };
            let checks: Vec<_> = table.properties.keys().filter(is_it).cloned().collect();
            if checks.is_empty() && !keys_of(&table).iter().any(|key| is_named(key, name.as_ref())) && !if_exists {
                bail!(
                    NotFound("CONSTRAINT"),
                    "The {table} has no such constraint. See DESCRIBE EXTENDED {}.",
                    table.full_name()
                );
            }
            ("DROP CONSTRAINT", before.clone().without_properties(&checks).await?)
        }
        SchemaChange::Fields { .. } => {
            for (path, _) in edits.iter().filter(|(_, change)| matches!(change, FieldChange::SyncIdentity)) {
                sync_identity(context, authorized, &before, path).await?;
            }
            let name = match edits.first() {
                Some((_, FieldChange::Rename(_))) => "RENAME COLUMN",
                Some((_, FieldChange::Drop)) => "DROP COLUMNS",
                _ => "CHANGE COLUMN",
            };
            (name, before.clone().with_fields(&edits).await?)
        }
        SchemaChange::Cluster(paths) => ("CLUSTER BY", before.clone().with_clustering(paths).await?),
        SchemaChange::Properties(changes) => {
            if changes.keys().any(|key| key.to_lowercase().starts_with(CONSTRAINT_PREFIX)) {
                bail!(InvalidArgument, "That property is a constraint. Use ADD CONSTRAINT or DROP CONSTRAINT.");
            }
            if changes.keys().any(|key| is_retention(key)) {
                open_unrestricted(binder, authorized, "Changing how long history is kept", &caller.security_context())
                    .await?;
            }
            let set = changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            stops = Some(stops_inheriting(&set.clone().collect())?).filter(|_| changes.contains_key(INHERIT_POLICIES));
            if stops == Some(true) {
                caller.require(Privilege::Manage, &table)?;
                require_may_lift(binder, &table, &table.inherited)?;
            }
            let unset: Vec<_> =
                changes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()).collect();
            let name = if unset.is_empty() { "SET TBLPROPERTIES" } else { "UNSET TBLPROPERTIES" };
            (name, before.clone().with_properties(set.collect()).await?.without_properties(&unset).await?)
        }
    };
    let follows = if edits.is_empty() {
        Consequences::default()
    } else {
        check_edits(binder, &table, &edits, [&before, &after]).await?
    };
    if edits.iter().any(|(_, change)| matches!(change, FieldChange::Default(Some(_)))) {
        RowRules::of(binder, after.clone()).await?.require_sound()?;
    }
    if !follows.renames.is_empty() {
        note_renames(caller, &table, &follows.renames);
    }
    if after != before {
        // The record must know the columns by their ids and present names before those change.
        context.store().put_object(&table)?;
        open_to_write(context.binder(), authorized).await?;
        let write = Write::onto(&open, after.clone())?;
        if vouches {
            require_rows_to_fit(context, &table, &after).await?;
        }
        let audited = context.audit()?;
        write
            .commit(Ok(operation_of(caller, audited, name, if vouches { Reads::AllRows } else { Reads::Nothing })))
            .await?;
    }
    let (writing, table) = record_to_update(context, table.id).await?;
    let mut record = table.object().clone();
    record.columns.retain(|column| !follows.dropped.iter().any(|name| name.is(&column.name)));
    for (path, change) in &edits {
        if let ([name], FieldChange::Comment(text)) = (&path[..], change) {
            record.column_mut(&Name::new(name)?)?.comment.clone_from(text);
        }
    }
    match (&change, &mut record.details) {
        (SchemaChange::Add(added), _) => {
            record = with_masks_and_keys(writing.binder(), &table, added).await?;
            for (column, _) in &added.masks {
                replace_inherited(writing.binder(), &table, &mut record, Some(column))?;
            }
        }
        (SchemaChange::DropConstraint { name, .. }, Details::Table(details)) => {
            details.keys.retain(|key| !is_named(key, name.as_ref()))
        }
        (SchemaChange::Properties(changes), _) => record.properties.retain(|key, _| changes.get(key) != Some(&None)),
        (SchemaChange::DropConstraint { .. } | SchemaChange::Fields { .. } | SchemaChange::Cluster(_), _) => {}
    }
    stops.into_iter().try_for_each(|stops| set_inheriting(writing.binder(), &table, &mut record, stops))?;
    follows.records.iter().chain([&record]).try_for_each(|record| writing.store().put_object(record))?;

    Ok(Done::default())
}

/// Without those that `IF EXISTS` passes over.
async fn edits_of(change: &SchemaChange, table: &TableMetadata) -> Result<Vec<FieldEdit>> {
    let mut found = Vec::new();
    match change {
        SchemaChange::Add(added) => {
            for column in &added.columns {
                let changes = [
                    FieldChange::Add(column.data_type.clone(), added.declared_types.get(&column.name).cloned()),
                    FieldChange::Comment(column.comment.clone()),
                ];
                found.extend(changes.map(|change| (vec![column.name.clone()], change)));
            }
            found.extend(added.edits.iter().cloned());
        }
        SchemaChange::Fields { edits, if_exists } => {
            for edit in edits {
                let is_missing = |error: Error| matches!(error.class, ErrorClass::NotFound(_));
                if !if_exists
                    || !table
                        .clone()
                        .with_fields(&[(edit.0.clone(), FieldChange::Comment(None))])
                        .await
                        .is_err_and(is_missing)
                {
                    found.push(edit.clone());
                }
            }
        }
        _ => {}
    }
    let new = found.iter().filter_map(|(path, change)| {
        if let FieldChange::Add(data_type, _) = change { Some(Column::new(path.join("."), data_type)) } else { None }
    });
    require_storable(&new.collect::<Vec<_>>()).map(|()| found)
}

/// Lineage keeps what was made under the old name, and leads from there to the new one.
fn note_renames(caller: &Caller, table: &Securable, renames: &[(Name, Name)]) {
    let columns = renames.iter().map(|(old, new)| Some((old.as_str().to_owned(), new.as_str().to_owned())));
    let flows = columns
        .chain([None])
        .map(|columns| Flow { source: dataset(table), columns, direct: true, masked: false })
        .collect();
    note_lineage(caller, dataset(table), false, Derivation { flows, ..Derivation::default() });
}

async fn check_new_columns(binder: &Binder, table: &Securable, added: &TableDefinition) -> Result<()> {
    let mut wider = table.object().clone();
    for column in &added.columns {
        let name = Name::new(&column.name)?;
        // A policy's column that another writer took away has closed the table. A new one must not open it.
        if table.column(&name).is_some() || table.policy_columns().any(|read| *read == name) {
            bail!(AlreadyExists("COLUMN"), "The {table} has a column {name} already.");
        } else if !column.nullable {
            bail!(
                UnsupportedStatement,
                "The rows that are there would have no {name}. Add it, fill it, and then SET NOT NULL."
            );
        }
        require_name_unused(binder.caller(), table, &name)?;
        wider.columns.push(column.clone());
    }
    let wider = table.with(wider);
    with_masks_and_keys(binder, &wider, added).await?;
    announce(binder.caller(), &wider, &masks_of_new_columns(binder.store(), &wider, table)?)
}

/// The answer tells something of every row, so it takes the right to read them all.
async fn require_rows_to_fit(
    context: &StatementContext,
    table: &Securable,
    table_metadata: &TableMetadata,
) -> Result<()> {
    let binder = context.binder();
    let readable = context.caller().authorize_on::<right::Read>(table)?;
    let whole =
        open_unrestricted(binder, &readable, "Adding a constraint", &context.caller().security_context()).await?;
    let rows = govern(binder, whole.unrestricted.access(), &*whole.history)?;
    let rules = RowRules::of(binder, table_metadata.clone()).await?.for_whole_rows();
    let rows = fitted(binder, rows, &InsertColumns::ByName, &rules, true)?;
    rules.admitted(rows, context.audit()?).await?.try_all(|_| async { true }).await.map(drop)
}

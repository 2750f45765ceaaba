//! `ALTER TABLE` for what the Delta log holds: columns, constraints and properties. Keys are kept beside them.

use futures::TryStreamExt;
use lakewarden_catalog::{Authorized, Done, is_named, keys_of, masks_of_new_columns, right};
use lakewarden_policies::*;
use lakewarden_query::{Binder, as_found, govern, open_unrestricted, open_writable};
use lakewarden_sql::{ConstraintRule, InsertColumns, SchemaChange, TableDefinition};
use lakewarden_storage::{CONSTRAINT_PREFIX, Reads, TableMetadata, Write, is_retention};

use crate::commands::constraints::{with_checks, with_masks_and_keys};
use crate::context::StatementContext;
use crate::inheritance::inherit::announce;
use crate::inheritance::lifting::{
    INHERIT_POLICIES, replace_inherited, require_may_lift, set_inheriting, stops_inheriting,
};
use crate::records::record_to_update;
use crate::writes::layout::{delta_schema, require_storable};
use crate::writes::row_rules::{fitted, open_to_write, operation_of, row_rules_of};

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
    let (mut vouches, mut stops) = (false, None);
    let (name, after) = match &change {
        SchemaChange::Add(added) => {
            let after = with_columns(binder, before.clone(), &table, added).await?;
            vouches = added.constraints.iter().any(|constraint| matches!(constraint.rule, ConstraintRule::Check(_)));
            (
                if added.columns.is_empty() { "ADD CONSTRAINT" } else { "ADD COLUMNS" },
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
        SchemaChange::Nullable(column, nullable) => {
            vouches = table.object().clone().column_mut(column)?.nullable && !nullable;
            if *nullable && keys_of(&table).iter().any(|key| is_named(key, None) && key.columns.contains(column)) {
                bail!(DependentObjects, "The column {column} is in the primary key of {table}. Drop that first.");
            }
            ("CHANGE COLUMN", before.clone().with_nullable(column, *nullable).await?)
        }
        SchemaChange::Properties(changes) => {
            if changes.keys().any(|key| key.to_lowercase().starts_with(CONSTRAINT_PREFIX)) {
                bail!(InvalidArgument, "That property is a constraint. Use ADD CONSTRAINT or DROP CONSTRAINT.");
            }
            // Files hold the columns under other names, and would read as NULL.
            if changes.keys().any(|key| key.to_lowercase().starts_with("delta.columnmapping.")) {
                bail!(UnsupportedStatement, "Column mapping is chosen when a table is created, and cannot be changed.");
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
    if after != before {
        open_to_write(context, authorized).await?;
        let write = Write::onto(&open, after.clone())?;
        if vouches {
            require_rows_to_fit(context, &table, &after).await?;
        }
        let audited = context.audit()?;
        write
            .commit(Ok(operation_of(caller, audited, name, if vouches { Reads::AllRows } else { Reads::Nothing })))
            .await?;
    }
    loop {
        let (writing, table) = record_to_update(context, table.id).await?;
        let mut record = table.object().clone();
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
            (SchemaChange::Properties(changes), _) => {
                record.properties.retain(|key, _| changes.get(key) != Some(&None))
            }
            (SchemaChange::DropConstraint { .. } | SchemaChange::Nullable(..), _) => {}
        }
        stops.into_iter().try_for_each(|stops| set_inheriting(writing.binder(), &table, &mut record, stops))?;
        if writing.try_keep(&record)? {
            return Ok(Done::default());
        }
    }
}

async fn with_columns(
    binder: &Binder,
    table_metadata: TableMetadata,
    table: &Securable,
    added: &TableDefinition,
) -> Result<TableMetadata> {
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
        wider.columns.push(column.clone());
    }
    let wider = table.with(wider);
    with_masks_and_keys(binder, &wider, added).await?;
    announce(binder.caller(), &wider, &masks_of_new_columns(binder.store(), &wider, table)?)?;
    if added.columns.is_empty() {
        return Ok(table_metadata);
    }
    require_storable(&added.columns)?;
    table_metadata.with_columns(&delta_schema(&added.columns, &added.declared_types)?).await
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
    let (rows, rules) =
        (fitted(binder, rows, &InsertColumns::ByName, table_metadata)?, row_rules_of(binder, table_metadata, None)?);
    rules.admitted(rows, context.audit()?).await?.try_all(|_| async { true }).await.map(drop)
}

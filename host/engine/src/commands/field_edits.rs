//! What must hold before a column or field is renamed, dropped, moved or given another type.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use lakewarden_catalog::require_order_unused;
use lakewarden_catalog::{
    Authorized, carry_over, is_named, keys_of, policies_in_force, policies_using, records_following, renames_between,
    require_policies_to_follow, with_found_columns,
};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::backticked;
use lakewarden_policies::*;
use lakewarden_query::{Binder, RowRules, bind_query, from_template, open_unrestricted};
use lakewarden_sql::{FieldChange, FieldEdit};
use lakewarden_storage::{TableMetadata, columns_of};

use crate::commands::attach::check_attachments;
use crate::context::StatementContext;
use crate::inheritance::inherit::require_policies_to_fit;

/// What follows in the metastore from a change to a table's columns.
#[derive(Default)]
pub(crate) struct Consequences {
    pub(crate) dropped: Vec<Name>,
    pub(crate) renames: Vec<(Name, Name)>,
    /// Other objects that name a renamed column.
    pub(crate) records: Vec<Object>,
}

pub(crate) async fn check_edits(
    binder: &Binder,
    table: &Securable,
    edits: &[FieldEdit],
    [before, after]: [&TableMetadata; 2],
) -> Result<Consequences> {
    let (caller, store, mut found) = (binder.caller(), binder.store(), Consequences::default());
    let reshapes = |(path, change): &&FieldEdit| match change {
        FieldChange::Type(..) | FieldChange::Rename(_) | FieldChange::Drop => true,
        FieldChange::Add(..) | FieldChange::Position(_) => path.len() > 1,
        _ => false,
    };
    let (policies, lookers) = (policies_in_force(store, table)?, policies_using(store, table, false)?);
    let rules =
        if edits.iter().any(|edit| reshapes(&edit)) { Some(RowRules::of(binder, before.clone()).await?) } else { None };
    for edit @ (path, change) in edits {
        let Some(name) = path.first().map(|name| Name::new(name)).transpose()? else { continue };
        let (is_column, shown) = (path.len() == 1, path.join("."));
        let key = keys_of(table).iter().find(|key| is_column && key.columns.contains(&name));
        match (change, key) {
            (FieldChange::Drop, Some(key)) => {
                bail!(DependentObjects, "The column {name} is in the key {} of {table}. Drop that first.", key.name)
            }
            (FieldChange::Nullable(true), _)
                if is_column && keys_of(table).iter().any(|key| is_named(key, None) && key.columns.contains(&name)) =>
            {
                bail!(DependentObjects, "The column {name} is in the primary key of {table}. Drop that first.")
            }
            (FieldChange::Drop, _) if is_column => found.dropped.push(name.clone()),
            // Another writer may have taken a policy's column away, which has closed the table.
            (FieldChange::Rename(new), _)
                if is_column && !name.is(new) && table.policy_columns().any(|read| read.is(new)) =>
            {
                bail!(AlreadyExists("COLUMN"), "The {table} has a column {new} already.")
            }
            (FieldChange::Default(Some(_)), _) if !is_column || before.supplies(&name) => {
                bail!(
                    InvalidArgument,
                    "{shown} cannot have a default, since it is generated or is a field of a struct."
                )
            }
            _ => {}
        }
        let shifts = matches!(change, FieldChange::Position(_) | FieldChange::Drop);
        (shifts && is_column).then(|| require_order_unused(caller, table)).transpose()?;
        if (shifts || matches!(change, FieldChange::Type(..)) || (!is_column && reshapes(&edit))) && !lookers.is_empty()
        {
            bail!(
                DependentObjects,
                "A policy on {} looks rows up in {table}, and may rest on the order and types of its columns.",
                caller.visible_list(lookers)?
            );
        } else if !reshapes(&edit) {
            continue;
        }
        let is_attached = |policy: &TablePolicy| {
            policy.source_id == table.id && !table.inherited.contains(policy) && policy.rule().is_none()
        };
        let may_follow =
            |policy: &TablePolicy| is_column && (!matches!(change, FieldChange::Type(..)) || is_attached(policy));
        if let Some(policy) =
            policies.iter().find(|policy| policy.columns().any(|read| *read == name) && !may_follow(policy))
        {
            bail!(
                DependentObjects,
                "The column {name} of {table} must keep its type, since {} reads it.",
                policy.describe(store)?
            );
        }
        if let Some(rule) = rules.as_ref().and_then(|rules| rules.reader_of(path)) {
            bail!(DependentObjects, "{shown} must stay as it is, since {rule} reads it.");
        }
    }
    let mut remaining = table.object().clone();
    if !found.dropped.is_empty() {
        remaining.columns.retain(|column| !found.dropped.iter().any(|name| name.is(&column.name)));
        carry_over(caller, table, remaining.columns.clone())?;
    }
    if rules.is_some() {
        let (old, columns) = (table.with(remaining), columns_of(&after.schema()));
        found.renames = renames_between(&old.columns, &columns)?;
        let new = table.with(with_found_columns(store, &old, columns, &store.rules_above(table)?)?);
        require_policies_to_follow(caller, &old, &new, &found.renames)?;
        if edits.iter().any(|(_, change)| matches!(change, FieldChange::Type(..))) {
            let fit = check_attachments(binder, &new).await.and_then(|()| require_policies_to_fit(store, &old, &new));
            fit.map_err(|error| {
                ErrorClass::DependentObjects
                    .error(format_args!("A policy would not fit the new type. {}", error.message))
            })?;
        }
        found.records = records_following(caller, table, &found.renames)?;
    }
    Ok(found)
}

/// `SYNC IDENTITY`: makes the column count on from beyond each value that it holds.
pub(crate) async fn sync_identity<R>(
    context: &StatementContext,
    table: &Authorized<R>,
    definition: &TableMetadata,
    path: &[String],
) -> Result<()> {
    let (binder, security, name) = (context.binder(), context.caller().security_context(), path.join("."));
    let Some(identity) = definition.identities().iter().find(|own| own.name.to_lowercase() == name.to_lowercase())
    else {
        bail!(InvalidArgument, "{name} is no identity column of {table}.")
    };
    open_unrestricted(binder, table, "SYNC IDENTITY", &security).await?;
    let query = format!(
        "SELECT {}({}) FROM {}",
        if identity.step > 0 { "max" } else { "min" },
        backticked(&name),
        table.full_name()
    );
    let plan = binder.verify(bind_query(binder, from_template(&query, &[])?, &security).await?.0)?;
    let mut rows = plan.execute(context.audit()?).await?;
    while let Some(rows) = rows.try_next().await.map_err(explain_error)? {
        rows.column(0)
            .as_primitive_opt::<Int64Type>()
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|value| identity.pass(value));
    }
    Ok(())
}

//! The checks, keys and masks that a definition of a table declares.

use lakewarden_catalog::{free_name, is_named, keys_of, referenced_key, require_distinct};
use lakewarden_policies::*;
use lakewarden_query::Binder;
use lakewarden_sql::{Constraint, ConstraintRule, TableDefinition};
use lakewarden_storage::{CONSTRAINT_PREFIX, TableMetadata};

use crate::commands::attach::attachable;

pub(crate) async fn with_checks(
    binder: &Binder,
    mut table_metadata: TableMetadata,
    table: &Object,
    constraints: &[Constraint],
) -> Result<TableMetadata> {
    for Constraint { name, rule } in constraints {
        if let ConstraintRule::Check(condition) = rule {
            let taken =
                |name: &Name| table_metadata.has_check(name) || keys_of(table).iter().any(|key| key.name == *name);
            let name = free_name(name.as_ref(), table, "check", taken)?;
            binder.require_alike_in_utc(condition, &table_metadata.schema())?;
            table_metadata = table_metadata.with_check(&name, condition).await?;
        }
    }
    Ok(table_metadata)
}

/// The table's record with the masks and keys of a definition.
pub(crate) async fn with_masks_and_keys(
    binder: &Binder,
    table: &Securable,
    definition: &TableDefinition,
) -> Result<Object> {
    let mut object = table.object().clone();
    for (column, call) in &definition.masks {
        object.column_mut(column)?.mask = Some(attachable(binder, table, Some(column), call).await?);
    }
    let mut constraints: Vec<_> = definition.constraints.iter().collect();
    // A foreign key may refer to the table's own primary key.
    constraints.sort_by_key(|constraint| matches!(constraint.rule, ConstraintRule::ForeignKey(..)));
    for Constraint { name, rule } in constraints {
        let (columns, references) = match rule {
            ConstraintRule::Check(_) => continue,
            ConstraintRule::PrimaryKey(_) if keys_of(&object).iter().any(|key| is_named(key, None)) => {
                bail!(AlreadyExists("CONSTRAINT"), "The {table} has a primary key already.")
            }
            ConstraintRule::PrimaryKey(columns) => (columns, None),
            ConstraintRule::ForeignKey(columns, other, theirs) => {
                (columns, Some(referenced_key(binder.caller(), &table.with(object.clone()), columns, other, theirs)?))
            }
        };
        require_distinct(columns.iter().map(Name::as_str))?;
        for column in columns {
            if object.column_mut(column)?.nullable && references.is_none() {
                bail!(
                    InvalidArgument,
                    "The column {column} may be NULL, so it cannot be in a primary key. SET NOT NULL first."
                );
            }
        }
        let taken = |name: &Name| {
            keys_of(&object).iter().any(|key| key.name == *name)
                || object.properties.contains_key(&format!("{CONSTRAINT_PREFIX}{}", name.as_str()))
        };
        let name = free_name(name.as_ref(), &object, if references.is_some() { "fk" } else { "pk" }, taken)?;
        if let Details::Table(details) = &mut object.details {
            details.keys.push(Key { name, columns: columns.clone(), references });
        }
    }
    Ok(object)
}

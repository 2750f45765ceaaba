//! A table that the caller may write rows to, and what their filters and masks keep them from changing.

use lakewarden_audit::Audited;
use lakewarden_catalog::Caller;
use lakewarden_storage::Operation;
use lakewarden_storage::Reads;
use std::collections::BTreeSet;

use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::{Authorized, right};
use lakewarden_interceptor::Access;
use lakewarden_policies::*;
use lakewarden_storage::{DeltaSnapshot, TableMetadata, TableSnapshot};

use super::row_rules::RowRules;
use crate::bind::policies::access_to;
use crate::binder::Binder;
use crate::locations::require_writable;
use crate::tables::{as_found, open_writable};

pub struct Destination {
    pub table: Authorized<right::Modify>,
    pub open: DeltaSnapshot,
    pub rules: RowRules,
    pub(super) access: Access,
}

pub async fn open_to_write<R>(binder: &Binder, table: &Authorized<R>) -> Result<DeltaSnapshot> {
    let open = open_writable(binder, table).await?;
    require_writable(binder.stores(), open.folder.place()).map(|()| open)
}

impl Destination {
    pub async fn open(binder: &Binder, table: Authorized<right::Modify>) -> Result<Self> {
        if table.kind() != Kind::Table {
            bail!(InvalidArgument, "The {table} cannot be written to.");
        }
        let open = open_to_write(binder, &table).await?;
        let record = as_found(binder.store(), &table, &open)?;
        let access = access_to(binder, &table, &record, &binder.caller().security_context()).await?;
        let mut rules = RowRules::of(binder, TableMetadata::of(&open).await?).await?;
        rules.filter = binder.gate()?.row_check(&access, &open.schema())?.into();
        Ok(Self { table, open, rules, access })
    }

    /// The rows as the writer sees them, each with its address in a last column of that name.
    pub(super) fn rows_with_addresses(&self, binder: &Binder, name: &str) -> Result<LogicalPlan> {
        binder.gate()?.govern_table(&self.access, self.open.scan_with_addresses(self.access.grant(), name)?)
    }

    /// The positions of the columns whose values in existing rows the writer may not set.
    ///
    /// Beside a masked column, that is each one which a mask, a filter or a rule reads together with it.
    /// Trying values there would lift the mask, or show by the errors what it hides.
    pub(super) fn locked_columns(&self, binder: &Binder) -> Result<BTreeSet<usize>> {
        let masks = binder.gate()?.masks(&self.access, &self.rules.schema)?;
        let checks = self.rules.conditions.iter().map(|(_, check)| check).chain([&self.rules.filter]);
        let groups =
            checks.flat_map(|check| check.columns()).filter(|read| read.iter().any(|own| masks.contains_key(own)));
        let mut locked: BTreeSet<_> =
            groups.flatten().chain(masks.iter().flat_map(|(own, read)| read.iter().chain([own]).copied())).collect();
        for (position, inputs) in self.rules.generated_from() {
            if locked.contains(&position) {
                locked.extend(inputs);
            }
        }
        Ok(locked)
    }

    /// A failure to read a file can name it, and so the values of a partition.
    pub(super) fn withheld(&self, binder: &Binder, error: Error) -> Error {
        let has_masks = || {
            binder
                .gate()
                .and_then(|gate| gate.masks(&self.access, &self.rules.schema))
                .map_or(true, |masks| !masks.is_empty())
        };
        match error.class {
            ErrorClass::DeltaError | ErrorClass::IoError if !self.rules.filter.0.is_empty() || has_masks() => {
                error.class.error(format_args!(
                    "The files of {} cannot be used. Someone who sees all of it is told why.",
                    self.table
                ))
            }
            _ => error,
        }
    }
}

pub fn operation_of(caller: &Caller, audited: Audited, name: &'static str, reads: Reads) -> Operation {
    Operation::new(audited, name, caller.decider().principal().name.clone(), reads)
}

//! Opens tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use lakewarden_policies::*;

use super::Run;
use super::attach::arrow_schema;
use super::read::Rights;
use crate::storage::{DeltaFolder, OpenTable, Reader};

impl Run {
    pub(super) async fn open_table(&self, table: &Securable) -> Result<Arc<OpenTable>> {
        let Some(details) = table.table() else { bail!(InvalidArgument, "The {table} has no files of its own.") };
        if let Some(open) = self.opened().tables.get(&table.id) {
            return Ok(open.clone());
        }
        self.unit.opens_data();
        if let Some(name) = &details.shared_as {
            let open = self.open_taken(table, name).await?;
            self.opened().tables.insert(table.id, open.clone());
            return Ok(open);
        }
        let store = self.store_at(self.folder_of(details)?)?;
        let open = match self.reader {
            Some(reader) => self.engine.kept_tables.open(reader, table.id, store).await,
            None => DeltaFolder::new(self.rechecked(store))?.open().await.map(Arc::new),
        };
        let open = match open {
            Ok(open) => open,
            // A broken log can be quoted in the error, statistics and all.
            Err(error) if !self.may_see_files(table)? => {
                return Err(error
                    .class
                    .error(format_args!("The Delta log of {table} cannot be read. Its manager is told why.")));
            }
            Err(error) => return Err(error),
        };
        self.opened().tables.insert(table.id, open.clone());
        Ok(open)
    }

    /// For a statement that writes nothing. In an atomic script, the metastore changes without a new version.
    pub(super) fn use_kept_tables(&mut self) -> Result<&Self> {
        let (principal, workspace) = (self.caller.principal().id, self.caller.workspace().id);
        let reader = Reader { principal, workspace, metastore_version: self.store().version()? };
        self.reader = Some(reader).filter(|_| !self.atomic);
        Ok(self)
    }

    fn may_see_files(&self, table: &Securable) -> Result<bool> {
        let reads_all = || {
            self.caller
                .decide(Privilege::Select, table)
                .is_ok_and(|read| read.is_allowed() && read.restrictions().is_empty())
        };
        Ok(self.caller.may_inspect(table)?.is_allowed() || reads_all())
    }

    /// The table's record, with the columns and properties that this version of it has.
    pub(super) fn as_found(&self, table: &Securable, open: &OpenTable) -> Result<Securable> {
        let mut current = self.with_found_columns(table, open.columns(), &self.store().rules_above(table)?)?;
        current.properties.retain(|key, _| !key.to_ascii_lowercase().starts_with("delta."));
        current.properties.extend(open.properties());
        if let Details::Table(details) = &mut current.details {
            details.partition_columns = open.partition_columns();
        }
        Ok(table.with(current))
    }

    /// A table with the columns that it has now, and its raw rows. Only the gate may hand those on.
    pub(super) async fn table_data(&self, table: &Securable) -> Result<(Securable, Arc<dyn TableProvider>)> {
        if let Some(given) = &self.stand_ins {
            return Ok((table.clone(), super::draft::stand_in(table, given)?));
        }
        let open = self.open_table(table).await?;
        Ok((self.as_found(table, &open)?, open.provider(self.gate().planner().state())?))
    }

    /// Whether a filter or mask is left for anyone who is bound, once their identity is folded in.
    pub(super) async fn is_restricted(
        &self,
        verdict: &Verdict,
        open: &OpenTable,
        also: &[Column],
        rights: &Rights,
    ) -> Result<bool> {
        let (mut table, mut columns) = (self.as_found(verdict.object(), open)?.object().clone(), open.columns());
        for column in also {
            if table.column(&Name::new(&column.name)?).is_none() {
                table.columns.push(column.clone());
                columns.push(column.clone());
            }
        }
        let (found, names) = self.restrictions(verdict, &verdict.object().with(table), rights).await?;
        for restrictions in found.iter().filter(|restrictions| !restrictions.is_empty()) {
            let schema = if also.is_empty() { open.schema() } else { arrow_schema(&columns)?.into() };
            if self.gate().is_restricted(restrictions, &names, &schema)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Opens a table for an `operation` that would show or change what a filter or mask hides.
    pub(super) async fn open_unrestricted(
        &self,
        verdict: &Verdict,
        operation: &str,
        rights: &Rights,
    ) -> Result<Arc<OpenTable>> {
        if verdict.object().shared_as().is_some() {
            bail!(UnsupportedStatement, "{operation} is not possible on a provider's table.");
        }
        let open = self.open_table(verdict.object()).await?;
        if self.is_restricted(verdict, &open, &[], rights).await? {
            Err(restricted(operation, verdict.object()))
        } else {
            Ok(open)
        }
    }

    /// Takes the write lock after a commit that may have changed a table's columns or properties.
    pub(super) async fn record_to_update(&self, id: ObjectId) -> Result<(Self, Securable)> {
        let writing = self.for_writing()?;
        if !writing.store().holds_object(id)? {
            bail!(NotFound(Kind::Table.namespace()), "The table was dropped meanwhile.");
        }
        let table = writing.load(id)?;
        let table = writing.as_found(&table, &*writing.open_table(&table).await?)?;
        Ok((writing, table))
    }

    pub(super) fn keep_record(&self, record: &Object) -> Result<()> {
        self.store().put_object(record)?;
        self.decided()?;
        self.commit()
    }
}

pub(super) fn restricted(operation: &str, table: &Securable) -> Error {
    ErrorClass::PolicyRestrictsOperation.error(format_args!(
        "{operation} is for those who see all of {table}, and a row filter or mask on it applies here. Queries and INSERT are allowed."
    ))
}

//! Opens, creates, adopts and replaces tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use lakewarden_interceptor::sql_type;
use lakewarden_policies::*;

use super::Run;
use super::attach::arrow_schema;
use super::create::{Place, require_distinct};
use super::insert::checked_rows;
use crate::Done;
use crate::statement::{Create, InsertColumns, TableDefinition};
use crate::storage::{DeltaFolder, Folder, Layout, MANAGED_FOLDER, OpenTable, io_error};

/// Stands for the id of a table until the write lock is taken.
const UNREGISTERED: ObjectId = ObjectId(0);

impl Run {
    pub(super) async fn open_table(&self, table: &Securable, details: &Table) -> Result<Arc<OpenTable>> {
        if let Some(open) = self.opened().tables.get(&table.id) {
            return Ok(open.clone());
        }
        let open = async { DeltaFolder::new(self.folder_of(details)?)?.open().await }.await;
        let open = match open {
            Ok(open) => Arc::new(open),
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

    fn may_see_files(&self, table: &Securable) -> Result<bool> {
        let reads_all = || {
            self.caller
                .decide(Privilege::Select, table)
                .is_ok_and(|read| read.is_allowed() && read.restrictions().is_empty())
        };
        Ok(self.caller.may_inspect(table)?.is_allowed() || reads_all())
    }

    /// A table with the columns that it has now, and its raw rows. Only the gate may hand those on.
    pub(super) async fn table_data(&self, table: &Securable) -> Result<(Securable, Arc<dyn TableProvider>)> {
        let Details::Table(details) = &table.details else { bail!(InternalError, "The {table} has no files.") };
        if let Some(given) = &self.stand_ins {
            return Ok((table.clone(), super::draft::stand_in(table, given)?));
        }
        let (open, rules) = (self.open_table(table, details).await?, self.store().rules_above(table)?);
        let mut current = table.object().clone();
        current.columns = merged_columns(table, open.columns(), &rules)?;
        Ok((table.with(current), open.provider(self.gate().planner().state())?))
    }

    /// Rows are written before the metastore is locked, and the table is registered only once they are there.
    pub(super) async fn create_table(
        &self,
        place: Place,
        create: &Create,
        definition: &TableDefinition,
    ) -> Result<Done> {
        let (mut details, external) = self.table_home(&place, definition)?;
        let path = self.folder_of(&details)?;
        let source = match &definition.query {
            Some(_) if !definition.columns.is_empty() => {
                bail!(InvalidQuery, "A table takes its columns from a list or from AS SELECT, not both.")
            }
            Some(query) => Some(self.plan(query.clone(), &self.own_rights()).await?.0),
            None => None,
        };
        let mut columns = definition.columns.clone();
        for field in source.iter().flat_map(|plan| self.output_fields(plan.schema().as_arrow())) {
            columns.push(Column::new(field.name(), sql_type(field.data_type())));
        }
        let found = DeltaFolder::new(path.clone());
        let adopts = place.replaces.is_none()
            && external.is_some()
            && (columns.is_empty() || found.as_ref().is_ok_and(DeltaFolder::has_log));
        if adopts {
            let open = found?.open().await?;
            (columns, details.partition_columns) = (adopted_columns(&open, definition)?, open.partition_columns());
        } else {
            require_storable(&columns)?;
            details.partition_columns = partition_columns(&columns, &definition.partition_columns)?;
            self.require_writable(&details)?;
            match (&place.replaces, found) {
                (Some(existing), _) => self.refuse_rows_in_atomic_script(existing, &details)?,
                (None, Ok(folder)) if !folder.is_empty().await => {
                    bail!(LocationOverlap, "{} holds files but no Delta table. Choose an empty folder.", path.display())
                }
                (None, _) => {}
            }
        }
        let draft = self.table_record(&place, create, definition, &details, columns.clone()).await?;
        let schema = Arc::new(arrow_schema(&draft.columns)?);
        let verified = source
            .map(|source| self.fitted(source, &InsertColumns::InOrder, &schema, &details.partition_columns))
            .transpose()?;
        self.trace.decided(None)?;

        let mut done = Done::default();
        if !adopts {
            if place.replaces.is_none() && (details.managed || self.atomic) {
                self.unit.claim(path.clone());
            }
            std::fs::create_dir_all(&path).map_err(|error| io_error(&path, error))?;
            let rows = match verified {
                Some(plan) => Some(checked_rows(plan, schema.clone(), None).await?),
                None => None,
            };
            let layout = Layout {
                schema,
                partition_columns: details.partition_columns.clone(),
                properties: create.properties.clone(),
            };
            let written = DeltaFolder::new(path)?.create(layout, rows, place.replaces.is_some()).await?;
            done.rows_written = definition.query.is_some().then_some(written);
        }

        let writing = self.for_writing()?;
        let now = writing.place(create)?;
        let same_place =
            |now: &Place| now.replaces.as_ref().map(|old| old.id) == place.replaces.as_ref().map(|old| old.id);
        let Some(now) = now else {
            return Ok(Done::notice(format!("Skipped. The table {} exists already.", place.name)));
        };
        if !same_place(&now) {
            bail!(
                AlreadyExists(Kind::Table.namespace()),
                "Another statement created or dropped {} meanwhile. Try again.",
                place.name
            );
        }
        let mut record = writing.table_record(&now, create, definition, &details, columns).await?;
        if now.replaces.is_none() {
            record.id = writing.store().new_object_id()?;
            for dropped in external.map_or(Ok(Vec::new()), |folder| writing.claim_folder(&folder))? {
                writing.store().forget_dropped(dropped)?;
            }
        }
        writing.store().put_object(&record)?;
        if !self.atomic {
            self.unit.release();
        }
        writing.commit().map(|()| done)
    }

    /// Where the files go, and for a new external table the folder that it claims.
    fn table_home(&self, place: &Place, definition: &TableDefinition) -> Result<(Table, Option<Folder>)> {
        let folder = definition.location.as_deref().map(Folder::parse).transpose()?;
        if let Some(Details::Table(existing)) = place.replaces.as_ref().map(|existing| &existing.details) {
            if folder.is_some_and(|folder| folder.url != existing.location) {
                bail!(
                    UnsupportedStatement,
                    "A replaced table keeps its folder. To move it, drop it and create it again."
                );
            }
            // The new rows would be readable between their commit and the filter's.
            if definition.query.is_some() && definition.row_filter.is_some() {
                bail!(
                    UnsupportedStatement,
                    "Set the row filter with ALTER TABLE first. It survives CREATE OR REPLACE TABLE … AS SELECT."
                );
            }
            return Ok((existing.clone(), None));
        }
        let mut table = Table::default();
        table.managed = folder.is_none();
        table.location = match &folder {
            Some(folder) => self.claim_folder(folder).map(|_| folder.url.clone())?,
            None => format!("{MANAGED_FOLDER}/{}", uuid::Uuid::new_v4()),
        };
        Ok((table, folder))
    }

    /// The table as the metastore will hold it, with every filter and mask checked against its columns.
    async fn table_record(
        &self,
        place: &Place,
        create: &Create,
        definition: &TableDefinition,
        details: &Table,
        columns: Vec<Column>,
    ) -> Result<Object> {
        let mut object = self.draft(place, create, || Ok(UNREGISTERED))?;
        object.details = Details::Table(details.clone());
        object.columns = self.carry_over(&place.parent.child(object.clone()), columns)?;
        let table = place.parent.child(object.clone());
        if let Some(call) = &definition.row_filter {
            object.row_filter = Some(self.attachable(&table, None, call).await?);
        }
        for (column, call) in &definition.masks {
            object.column_mut(column)?.mask = Some(self.attachable(&table, Some(column), call).await?);
        }
        if let Some(replaced) = &place.replaces {
            self.refuse_undoing_files(replaced, &object)?;
            self.check_attachments(&table.with(object.clone())).await?;
        }
        Ok(object)
    }
}

/// The log's columns, with what the metastore holds about them.
pub(super) fn merged_columns(table: &Securable, mut columns: Vec<Column>, rules: &[Arc<Rule>]) -> Result<Vec<Column>> {
    for stored in &table.columns {
        let name = Name::new(&stored.name)?;
        let is_read = || rules.iter().any(|rule| rule.uses_column(table.full_name(), &name));
        match columns.iter_mut().find(|column| name.is(&column.name)) {
            Some(column) => {
                (column.mask, column.tags, column.comment) =
                    (stored.mask.clone(), stored.tags.clone(), stored.comment.clone())
            }
            // Another writer took it away, or renamed it. Its policies then fail to bind, which closes the table.
            None if stored.mask.is_some() || !stored.tags.is_empty() || is_read() => columns.push(stored.clone()),
            None => {}
        }
    }
    Ok(columns)
}

fn adopted_columns(open: &OpenTable, definition: &TableDefinition) -> Result<Vec<Column>> {
    let mut columns = open.columns();
    let outline = |columns: &[Column]| {
        columns.iter().map(|column| format!("{} {}", column.name, column.data_type)).collect::<Vec<_>>().join(", ")
    };
    if definition.query.is_some() {
        bail!(LocationOverlap, "That folder holds a Delta table already. Leave out AS SELECT to adopt it.");
    }
    if !definition.columns.is_empty() && outline(&definition.columns).to_lowercase() != outline(&columns).to_lowercase()
    {
        bail!(
            InvalidArgument,
            "That folder holds a Delta table with other columns: {}. Leave the list out to adopt it.",
            outline(&columns)
        );
    }
    for (column, declared) in columns.iter_mut().zip(&definition.columns) {
        column.comment = declared.comment.clone().or(column.comment.take());
    }
    Ok(columns)
}

fn require_storable(columns: &[Column]) -> Result<()> {
    if columns.is_empty() {
        bail!(InvalidArgument, "A table needs a list of columns, AS SELECT, or the LOCATION of a Delta table.");
    }
    require_distinct(columns.iter().map(|column| column.name.as_str()))?;
    for Column { name, data_type, .. } in columns {
        let mut types = data_type.split(['<', '>', ',']).filter_map(|part| part.rsplit(':').next());
        if let Some(unstorable) = types.find(|part| matches!(*part, "void" | "interval" | "time")) {
            bail!(
                InvalidArgument,
                "Delta cannot store the column {name}, of type {unstorable}. CAST it to another type."
            );
        }
    }
    Ok(())
}

fn partition_columns(columns: &[Column], names: &[Name]) -> Result<Vec<String>> {
    require_distinct(names.iter().map(Name::as_str))?;
    if !names.is_empty() && names.len() >= columns.len() {
        bail!(InvalidArgument, "A table needs at least one column that it is not partitioned by.");
    }
    let declared = |name: &Name| match columns.iter().find(|column| name.is(&column.name)) {
        Some(column) if column.data_type == "binary" => {
            bail!(UnsupportedStatement, "A table cannot be partitioned by the binary column {name}.")
        }
        Some(column) => Ok(column.name.clone()),
        None => bail!(NotFound("COLUMN"), "PARTITIONED BY names {name}, which is not a column of the table."),
    };
    names.iter().map(declared).collect()
}

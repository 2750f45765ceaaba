//! Creates, adopts and replaces tables.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use lakewarden_interceptor::{DECLARED_TYPE, arrow_type, explain_error, is_char, sql_type};
use lakewarden_policies::*;

use super::Run;
use super::attach::arrow_schema;
use super::copy::LOADED_FILES;
use super::create::{Place, require_distinct};
use super::derivation::{Derivation, dataset};
use super::inheritance::WriteTarget;
use super::table_record::NewTable;
use crate::Done;
use crate::statement::{ConstraintRule, Create, InsertColumns, TableDefinition};
use crate::storage::{
    Blueprint, DeltaFolder, Folder, Journal, Layout, MANAGED_FOLDER, NewFolder, OpenTable, Reads, Write, columns_of,
};

/// Stands for the id of a table until the write lock is taken.
pub(super) const UNREGISTERED: ObjectId = ObjectId(0);

/// The rows that a new table starts with.
pub(super) struct Filling<'a> {
    /// Whose gate has handed out what the plan reads.
    pub(super) reader: &'a Run,
    pub(super) plan: LogicalPlan,
    pub(super) columns: Vec<Column>,
    /// For a materialized view: its query, and the mark of the sources that it read.
    pub(super) materializes: Option<(View, (&'static str, i64))>,
}

impl Filling<'_> {
    fn derivation(&self, replaced: Option<ObjectId>) -> Result<Derivation> {
        // A materialized view can declare other types than its query gives.
        let typed = |((column, field), declared): ((_, &FieldRef), &Column)| {
            let value = Expr::from((column, field));
            let is_typed = sql_type(field.data_type()) == declared.data_type;
            Ok(if is_typed { value } else { cast(value, arrow_type(&declared.data_type)?) })
        };
        let outputs = self.plan.schema().iter().zip(&self.columns).map(typed).collect::<Result<Vec<_>>>()?;
        let outputs =
            outputs.into_iter().enumerate().map(|(position, output)| output.alias(format!("__new_{position}")));
        let plan = LogicalPlanBuilder::from(self.plan.clone()).project(outputs).and_then(|plan| plan.build());
        let names = self.columns.iter().map(|column| &column.name).collect();
        self.reader.derivation_of_write(
            replaced.map_or(WriteTarget::New, WriteTarget::Existing),
            &plan.map_err(explain_error)?,
            &[names],
        )
    }
}

impl Run {
    pub(super) async fn create_table(
        &self,
        place: Place,
        create: &Create,
        definition: &TableDefinition,
    ) -> Result<Done> {
        let Some((query, _)) = &definition.query else { return self.make_table(place, create, definition, None).await };
        if !definition.columns.is_empty() {
            bail!(InvalidQuery, "A table takes its columns from a list or from AS SELECT, not both.");
        }
        let (plan, _) = self.plan(query.clone(), &self.own_rights()).await?;
        let fields = self.output_fields(plan.schema().as_arrow());
        let columns = fields.iter().map(|field| Column::new(field.name(), sql_type(field.data_type()))).collect();
        self.make_table(place, create, definition, Some(Filling { reader: self, plan, columns, materializes: None }))
            .await
    }

    /// Rows are written before the metastore is locked, and the table is registered only once they are there.
    pub(super) async fn make_table(
        &self,
        place: Place,
        create: &Create,
        definition: &TableDefinition,
        filling: Option<Filling<'_>>,
    ) -> Result<Done> {
        let (mut details, external) = self.table_home(&place, definition, filling.is_some())?;
        details.materializes = filling.as_ref().and_then(|filling| Some(filling.materializes.clone()?.0));
        let folder = DeltaFolder::new(self.rechecked(self.store_at(self.folder_of(&details)?)?))?;
        if let Some(existing) = &place.replaces {
            self.require_current_names(existing).await?;
        }
        let mut columns = filling.as_ref().map_or(&definition.columns, |filling| &filling.columns).clone();
        for (column, field) in columns.iter_mut().zip(filling.iter().flat_map(|filling| filling.plan.schema().fields()))
        {
            column.padded = is_char(field);
        }
        let replaced = place.replaces.as_ref().map(|existing| existing.id);
        let derivation = filling.as_ref().map(|filling| filling.derivation(replaced)).transpose()?.unwrap_or_default();
        let mut new = NewTable { create, definition, details, columns, derivation, is_adopted: false };
        let NewTable { details, columns, .. } = &mut new;
        let mut done = Done::default();
        if external.is_some() && (columns.is_empty() || folder.has_log().await?) {
            self.require_finished_or_managed(folder.place())?;
            let open = folder.open().await?;
            open.require_properties(&create.properties)?;
            (*columns, details.partition_columns) = (adopted_columns(&open, definition)?, open.partition_columns());
            new.is_adopted = true;
        } else {
            require_storable(columns)?;
            for rule in definition.constraints.iter().map(|constraint| &constraint.rule) {
                let is_key = |column: &&mut Column| matches!(rule, ConstraintRule::PrimaryKey(key) if key.iter().any(|name| name.is(&column.name)));
                columns.iter_mut().filter(is_key).for_each(|column| column.nullable = false);
            }
            details.partition_columns = partition_columns(columns, &definition.partition_columns)?;
            let draft = self.table_record(&place, &new, UNREGISTERED).await?;
            if let Some(existing) = &place.replaces {
                self.protect_replaced(existing, &draft, &new.derivation).await?;
            }
            let stored;
            (done.rows_written, stored) = self.write_table(&place, &draft, definition, folder, filling).await?;
            for (column, stored) in new.columns.iter_mut().zip(stored) {
                (column.id, column.padded) = (stored.id, stored.padded);
            }
        }

        let writing = self.for_writing()?;
        let Some(now) = writing.place(create)? else {
            return Ok(Done::notice(format!("Skipped. The table {} exists already.", place.name)));
        };
        if now.replaces.as_ref().map(|old| old.id) != replaced {
            bail!(
                AlreadyExists(Kind::Table.namespace()),
                "Another statement created or dropped {} meanwhile. Try again.",
                place.name
            );
        }
        for dropped in external.map_or(Ok(Vec::new()), |folder| writing.claim_folder(&folder))? {
            writing.store().forget_dropped(dropped)?;
        }
        if let Some(url) = new.details.url().filter(|url| writing.location_of(url).is_ok_and(|found| found.is_none())) {
            bail!(PermissionDenied, "The external location of {url} was dropped meanwhile.");
        }
        let id = now.replaces.as_ref().map_or_else(|| writing.store().new_object_id(), |old| Ok(old.id))?;
        let table = now.parent.child(writing.table_record(&now, &new, id).await?);
        // The name may have been left only now, and an adopted table has had no draft.
        for note in std::mem::take(&mut writing.opened().notes) {
            let mut opened = self.opened();
            if !opened.notes.contains(&note) {
                opened.notes.insert(0, note);
            }
        }
        writing.store().put_object(&table)?;
        self.note_lineage(dataset(&table), now.replaces.is_some(), new.derivation);
        writing.relink_views(&table)?;
        self.decided()?;
        if !self.atomic {
            self.unit.release();
            writing.unit.journals().append(&mut self.unit.journals());
        }
        writing.commit().map(|()| done)
    }

    /// Commits the table's first version, or the one that replaces it. Gives the number of rows, if it is filled, and the log's columns.
    async fn write_table(
        &self,
        place: &Place,
        draft: &Object,
        definition: &TableDefinition,
        folder: DeltaFolder,
        filling: Option<Filling<'_>>,
    ) -> Result<(Option<u64>, Vec<Column>)> {
        let Some(details) = draft.table() else { bail!(InternalError, "The record is not a table's.") };
        let store = folder.store.clone();
        self.require_writable(folder.place())?;
        let replaced = match &place.replaces {
            Some(existing) => {
                self.refuse_write_in_atomic_script(existing, folder.place())?;
                Some(self.open_table(existing).await?)
            }
            None if details.managed || Journal::is_free(&self.engine.home, &store).await? => None,
            None => {
                bail!(LocationOverlap, "{} holds files but no Delta table. Choose an empty folder.", folder.place())
            }
        };
        let mut declared_types = definition.declared_types.clone();
        // A column that is copied unchanged keeps its declared type.
        for (field, column) in filling.iter().flat_map(|filling| filling.plan.schema().fields()).zip(&draft.columns) {
            if let Some(declared) = field.metadata().get(DECLARED_TYPE) {
                declared_types.entry(column.name.clone()).or_insert_with(|| declared.clone());
            }
        }
        let layout = Layout {
            schema: delta_schema(&draft.columns, &declared_types)?,
            partition_columns: details.partition_columns.clone(),
            properties: draft.properties.clone(),
        };
        let blueprint = Blueprint::new(layout, replaced.as_deref()).await?;
        let blueprint = self.with_checks(blueprint, draft, &definition.constraints).await?;
        let (rules, stored) = (self.row_rules(&blueprint, None)?, columns_of(&blueprint.schema()));
        let mark = filling.as_ref().and_then(|filling| Some(filling.materializes.as_ref()?.1));
        let rows = filling
            .map(|Filling { reader, plan, .. }| reader.fitted(plan, &InsertColumns::InOrder, &blueprint))
            .transpose()?;
        let mut write = match &replaced {
            Some(replaced) => Write::onto(replaced, blueprint)?,
            None => Write::new(folder, None, blueprint)?,
        };
        self.decided()?;

        if replaced.is_none() {
            let (name, location) = (place.name.to_string(), details.location.clone());
            let journal = Journal::begin(&self.engine.home, name, location, details.managed, &store)?;
            self.unit.journals().push(journal);
        }
        if replaced.is_none() && (details.managed || self.atomic) {
            self.unit.claim(NewFolder::new(store, details.managed));
        }
        let mut written = None;
        let fill = async {
            write.remove(None).await?;
            // A replaced table has loaded no file.
            replaced.iter().map(|_| (LOADED_FILES, 0)).chain(mark).for_each(|(name, value)| write.mark(name, value));
            if let Some(rows) = rows {
                written = Some(write.add_all(rules.admitted(rows).await?).await?);
            }
            let name = match (replaced.is_some(), written.is_some()) {
                (false, false) => "CREATE TABLE",
                (false, true) => "CREATE TABLE AS SELECT",
                (true, false) => "CREATE OR REPLACE TABLE",
                (true, true) => "CREATE OR REPLACE TABLE AS SELECT",
            };
            Ok(self.operation(name, Reads::AllRows))
        };
        let filled = fill.await;
        write.commit(filled).await?;
        Ok((written, stored))
    }

    /// Where the files go, and for a new external table the folder that it claims.
    fn table_home(
        &self,
        place: &Place,
        definition: &TableDefinition,
        has_rows: bool,
    ) -> Result<(Table, Option<Folder>)> {
        let folder = definition.location.as_deref().map(Folder::parse).transpose()?;
        if let Some(existing) = place.replaces.as_ref().and_then(|existing| existing.table()) {
            if folder.is_some_and(|folder| folder.url != existing.location) {
                bail!(
                    UnsupportedStatement,
                    "A replaced table keeps its folder. To move it, drop it and create it again."
                );
            }
            // The new rows would be readable between their commit and the filter's.
            if has_rows && (definition.row_filter.is_some() || !definition.masks.is_empty()) {
                bail!(
                    UnsupportedStatement,
                    "Set the row filter or mask with ALTER first. It survives CREATE OR REPLACE … AS SELECT."
                );
            }
            return Ok((existing.clone(), None));
        }
        let mut table = Table::default();
        let root = place.parent.chain().into_iter().rev().find_map(|link| link.managed_location.as_deref());
        table.managed = folder.is_none();
        table.location = match (&folder, root) {
            (Some(folder), _) => self.claim_folder(folder).map(|_| folder.url.clone())?,
            (None, Some(root)) => format!("{root}{MANAGED_FOLDER}/{}/", uuid::Uuid::new_v4()),
            (None, None) => format!("{MANAGED_FOLDER}/{}", uuid::Uuid::new_v4()),
        };
        Ok((table, folder))
    }
}

/// With the columns' comments and declared lengths, as other readers and writers of the table expect them.
pub(super) fn delta_schema(columns: &[Column], declared_types: &BTreeMap<String, String>) -> Result<Schema> {
    let plain = arrow_schema(columns)?;
    let fields = plain.fields().iter().zip(columns).map(|(field, column)| {
        let metadata = [("comment", column.comment.as_ref()), (DECLARED_TYPE, declared_types.get(&column.name))];
        let metadata = metadata.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone())));
        (**field).clone().with_metadata(metadata.collect())
    });
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}

fn adopted_columns(open: &OpenTable, definition: &TableDefinition) -> Result<Vec<Column>> {
    let mut columns = open.columns();
    let outline = |columns: &[Column]| {
        columns.iter().map(|column| format!("{} {}", column.name, column.data_type)).collect::<Vec<_>>().join(", ")
    };
    if definition.query.is_some() {
        bail!(LocationOverlap, "That folder holds a Delta table already. Leave out AS SELECT to adopt it.");
    }
    if definition.constraints.iter().any(|constraint| matches!(constraint.rule, ConstraintRule::Check(_))) {
        bail!(InvalidArgument, "That folder holds a Delta table already. Adopt it, and then ADD CONSTRAINT.");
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

pub(super) fn require_storable(columns: &[Column]) -> Result<()> {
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

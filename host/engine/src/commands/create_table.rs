//! Creates, adopts and replaces tables.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use lakewarden_catalog::{Done, Place, place_of};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::lengths::{DECLARED_TYPE, is_char};
use lakewarden_policies::*;
use lakewarden_query::{
    Binder, Derivation, Stores, WriteTarget, bind_query, claim_folder, dataset, derivation_of_write, folder_of,
    note_lineage, open_writable, output_fields, relink_views, require_finished_or_managed, require_writable, store_at,
};
use lakewarden_sql::{ConstraintRule, Create, InsertColumns, TableDefinition, arrow_type, sql_type};
use lakewarden_sql::{FieldChange, schema_of};
use lakewarden_storage::Identity;
use lakewarden_storage::{
    DeltaFolder, DeltaSnapshot, Folder, Journal, Layout, MANAGED_FOLDER, NewFolder, Reads, TableMetadata,
    TableSnapshot, Write, columns_of,
};

use super::table_record::NewTable;
use crate::commands::constraints::with_checks;
use crate::commands::table_record::{protect_replaced, require_current_names, table_record};
use crate::context::StatementContext;
use crate::layout::{LOADED_FILES, delta_schema, partition_columns, require_storable};
use lakewarden_query::{RowRules, fitted, operation_of};

/// Stands for the id of a table until the write lock is taken.
pub(crate) const UNREGISTERED: ObjectId = ObjectId(0);

/// The rows that a new table starts with.
pub(crate) struct Filling<'a> {
    /// Whose gate has handed out what the plan reads.
    pub(crate) reader: &'a Binder,
    pub(crate) plan: LogicalPlan,
    pub(crate) columns: Vec<Column>,
    /// For a materialized view: its query, and the mark of the sources that it read.
    pub(crate) materializes: Option<(View, (&'static str, i64))>,
    /// For a clone, the identity columns of the table that its rows are from.
    pub(crate) clones: Option<Vec<Identity>>,
}

impl<'a> Filling<'a> {
    pub(crate) fn new(reader: &'a Binder, plan: LogicalPlan, columns: Vec<Column>) -> Self {
        Self { reader, plan, columns, materializes: None, clones: None }
    }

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
        derivation_of_write(
            self.reader,
            replaced.map_or(WriteTarget::New, WriteTarget::Existing),
            &plan.map_err(explain_error)?,
            &[names],
        )
    }
}

pub(crate) async fn create_table(
    context: &StatementContext,
    place: Place,
    create: &Create,
    definition: &TableDefinition,
) -> Result<Done> {
    let binder = context.binder();

    let Some((query, _)) = &definition.query else { return make_table(context, place, create, definition, None).await };
    if !definition.columns.is_empty() {
        bail!(InvalidQuery, "A table takes its columns from a list or from AS SELECT, not both.");
    }
    let (plan, _) = bind_query(binder, query.clone(), &context.caller().security_context()).await?;
    let fields = output_fields(binder, plan.schema().as_arrow());
    let columns = fields.iter().map(|field| Column::new(field.name(), sql_type(field.data_type()))).collect();
    make_table(context, place, create, definition, Some(Filling::new(binder, plan, columns))).await
}

/// Rows are written before the metastore is locked, and the table is registered only once they are there.
pub(crate) async fn make_table(
    context: &StatementContext,
    place: Place,
    create: &Create,
    definition: &TableDefinition,
    filling: Option<Filling<'_>>,
) -> Result<Done> {
    let (mut details, external) = table_home(context.stores(), &place, definition, filling.is_some())?;
    details.materializes = filling.as_ref().and_then(|filling| Some(filling.materializes.clone()?.0));
    let folder = DeltaFolder::new(
        store_at(context.stores(), folder_of(context.stores(), &details)?)?
            .with_commit_check(context.stores().commit_check()),
    )?;
    if let Some(existing) = &place.replaces {
        require_current_names(context, existing).await?;
    }
    let mut columns = filling.as_ref().map_or(&definition.columns, |filling| &filling.columns).clone();
    for (column, field) in columns.iter_mut().zip(filling.iter().flat_map(|filling| filling.plan.schema().fields())) {
        column.padded = is_char(field);
    }
    let replaced = place.replaces.as_ref().map(|existing| existing.id);
    let derivation = filling.as_ref().map(|filling| filling.derivation(replaced)).transpose()?.unwrap_or_default();
    let mut new = NewTable { create, definition, details, columns, derivation, is_adopted: false };
    let NewTable { details, columns, .. } = &mut new;
    let mut done = Done::default();
    if external.is_some() && (columns.is_empty() || folder.has_log().await?) {
        require_finished_or_managed(context.stores(), folder.place())?;
        let open = folder.open().await?;
        open.require_properties(&create.properties)?;
        (*columns, details.partition_columns) = (adopted_columns(&open, definition)?, open.partition_columns());
        new.is_adopted = true;
    } else {
        require_storable(columns)?;
        if columns.is_empty() && place.replaces.is_some() {
            bail!(InvalidArgument, "A table that replaces another needs a list of columns, or AS SELECT.");
        }
        for rule in definition.constraints.iter().map(|constraint| &constraint.rule) {
            let is_key = |column: &&mut Column| matches!(rule, ConstraintRule::PrimaryKey(key) if key.iter().any(|name| name.is(&column.name)));
            columns.iter_mut().filter(is_key).for_each(|column| column.nullable = false);
        }
        details.partition_columns = partition_columns(columns, &definition.partition_columns)?;
        let draft = table_record(context.binder(), &place, &new, UNREGISTERED).await?;
        if let Some(existing) = &place.replaces {
            protect_replaced(context, existing, &draft, &new.derivation).await?;
        }
        let stored;
        (done.rows_written, stored) = write_table(context, &place, &draft, definition, folder, filling).await?;
        for (column, stored) in new.columns.iter_mut().zip(stored) {
            (column.id, column.padded, column.generated_from) = (stored.id, stored.padded, stored.generated_from);
        }
    }

    while !register_table(context, &place, &new, external.as_ref(), &mut done).await? {}
    Ok(done)
}

/// Checks the right to create the table again, and stores its record. It gives `false` if another change got in its way.
async fn register_table(
    context: &StatementContext,
    place: &Place,
    new: &NewTable<'_>,
    external: Option<&Folder>,
    done: &mut Done,
) -> Result<bool> {
    let (create, replaced) = (new.create, place.replaces.as_ref().map(|existing| existing.id));
    let writing = context.for_writing()?;
    let Some(now) = place_of(writing.caller(), create)? else {
        *done = Done::notice(format!("Skipped. The table {} exists already.", place.name));
        return Ok(true);
    };
    if now.replaces.as_ref().map(|old| old.id) != replaced {
        bail!(
            AlreadyExists(Kind::Table.namespace()),
            "Another statement created or dropped {} meanwhile. Try again.",
            place.name
        );
    }
    for dropped in external.map_or(Ok(Vec::new()), |folder| claim_folder(writing.stores(), folder))? {
        writing.store().forget_dropped(dropped)?;
    }
    if let Some(url) =
        new.details.url().filter(|url| writing.store().location_of(url).is_ok_and(|found| found.is_none()))
    {
        bail!(PermissionDenied, "The external location of {url} was dropped meanwhile.");
    }
    let id = now.replaces.as_ref().map_or_else(|| writing.store().new_object_id(), |old| Ok(old.id))?;
    let table = now.parent.child(table_record(writing.binder(), &now, new, id).await?);
    writing.store().put_object(&table)?;
    if !writing.try_lock()? {
        return Ok(false);
    }
    // The name may have been left only now, and an adopted table has had no draft.
    writing.caller().take_notices().into_iter().for_each(|notice| context.caller().notice_first(notice));
    let is_made_anew = now.replaces.is_some() || !new.derivation.flows.is_empty();
    note_lineage(context.caller(), dataset(&table), is_made_anew, new.derivation.clone());
    relink_views(writing.stores(), &table)?;
    let audited = context.audit()?;
    if !context.is_in_transaction() {
        context.stores().new_tables().release();
        writing.stores().new_tables().journals().append(&mut context.stores().new_tables().journals());
    }
    writing.commit(audited).map(|()| true)
}

/// Commits the table's first version, or the one that replaces it. Gives the number of rows, if it is filled, and the log's columns.
async fn write_table(
    context: &StatementContext,
    place: &Place,
    draft: &Object,
    definition: &TableDefinition,
    folder: DeltaFolder,
    filling: Option<Filling<'_>>,
) -> Result<(Option<u64>, Vec<Column>)> {
    let Some(details) = draft.table() else { bail!(InternalError, "The record is not a table's.") };
    let store = folder.store.clone();
    require_writable(context.stores(), folder.place())?;
    let replaced = match &place.replaces {
        Some(existing) => Some(open_writable(context.binder(), existing).await?),
        None if details.managed || Journal::is_free(&context.stores().resources().home, &store).await? => None,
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
    for (_, change) in &definition.edits {
        if let FieldChange::Generated(value) = change {
            context.binder().require_alike_in_utc(&format!("({value}) IS NULL"), &schema_of(&draft.columns)?)?;
        }
    }
    let layout = Layout {
        schema: delta_schema(&draft.columns, &declared_types)?,
        edits: definition.edits.clone(),
        partition_columns: details.partition_columns.clone(),
        clustering: definition.clustering.clone(),
        properties: draft.properties.clone(),
    };
    let table_metadata = TableMetadata::new(layout, replaced.as_ref()).await?;
    let table_metadata = with_checks(context.binder(), table_metadata, draft, &definition.constraints).await?;
    let (mut rules, stored) =
        (RowRules::of(context.binder(), table_metadata.clone()).await?, columns_of(&table_metadata.schema()));
    rules.require_sound()?;
    if let Some(theirs) = filling.as_ref().and_then(|filling| filling.clones.as_ref()) {
        rules = rules.for_whole_rows();
        table_metadata
            .identities()
            .iter()
            .zip(theirs)
            .for_each(|(own, theirs)| theirs.last().into_iter().for_each(|last| own.pass(last)));
    }
    let mark = filling.as_ref().and_then(|filling| Some(filling.materializes.as_ref()?.1));
    let rows = filling
        .map(|Filling { reader, plan, .. }| fitted(reader, plan, &InsertColumns::InOrder, &rules, false))
        .transpose()?;
    let mut write = match &replaced {
        Some(replaced) => Write::onto(replaced, table_metadata)?,
        None => Write::new(folder, None, table_metadata)?,
    };
    let audited = context.audit()?;
    if replaced.is_none() {
        let (name, location) = (place.name.to_string(), details.location.clone());
        let journal = Journal::begin(&context.stores().resources().home, name, location, details.managed, &store)?;
        context.stores().new_tables().journals().push(journal);
    }
    if replaced.is_none() && (details.managed || context.is_in_transaction()) {
        context.stores().new_tables().claim(NewFolder::new(store, details.managed));
    }
    let mut written = None;
    let fill = async {
        write.remove_all().await?;
        // A replaced table has loaded no file.
        replaced.iter().map(|_| (LOADED_FILES, 0)).chain(mark).for_each(|(name, value)| write.mark(name, value));
        if let Some(rows) = rows {
            written = Some(write.add_all(rules.admitted(rows, audited).await?).await?);
        }
        let name = match (replaced.is_some(), written.is_some()) {
            _ if definition.model.as_ref().is_some_and(|model| model.with_rows) => "CLONE",
            (false, false) => "CREATE TABLE",
            (false, true) => "CREATE TABLE AS SELECT",
            (true, false) => "CREATE OR REPLACE TABLE",
            (true, true) => "CREATE OR REPLACE TABLE AS SELECT",
        };
        Ok(operation_of(context.caller(), audited, name, Reads::AllRows))
    };
    let filled = fill.await;
    write.commit(filled).await?;
    Ok((written, stored))
}

/// Where the files go, and for a new external table the folder that it claims.
fn table_home(
    stores: &Stores,
    place: &Place,
    definition: &TableDefinition,
    has_rows: bool,
) -> Result<(Table, Option<Folder>)> {
    let folder = definition.location.as_deref().map(Folder::parse).transpose()?;
    if let Some(existing) = place.replaces.as_ref().and_then(|existing| existing.table()) {
        if folder.is_some_and(|folder| folder.url != existing.location) {
            bail!(UnsupportedStatement, "A replaced table keeps its folder. To move it, drop it and create it again.");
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
        (Some(folder), _) => claim_folder(stores, folder).map(|_| folder.url.clone())?,
        (None, Some(root)) => format!("{root}{MANAGED_FOLDER}/{}/", uuid::Uuid::new_v4()),
        (None, None) => {
            stores.resources().home.require_shared_by_all("Give the catalog or the schema a MANAGED LOCATION.")?;
            format!("{MANAGED_FOLDER}/{}", uuid::Uuid::new_v4())
        }
    };
    Ok((table, folder))
}

fn adopted_columns(open: &DeltaSnapshot, definition: &TableDefinition) -> Result<Vec<Column>> {
    let mut columns = open.columns();
    let outline = |columns: &[Column]| {
        columns.iter().map(|column| format!("{} {}", column.name, column.data_type)).collect::<Vec<_>>().join(", ")
    };
    if definition.query.is_some() || definition.model.is_some() {
        bail!(
            LocationOverlap,
            "That folder holds a Delta table already. Leave out AS SELECT, LIKE or CLONE to adopt it."
        );
    }
    if !definition.edits.is_empty() || !definition.clustering.is_empty() {
        bail!(
            InvalidArgument,
            "That folder holds a Delta table already, with its own defaults and clustering. Leave those out to adopt it."
        );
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

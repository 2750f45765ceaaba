//! `COPY INTO`, `COPY … TO` and `import`.

use datafusion::arrow::datatypes::Field;
use lakewarden_query::{offer_file_metadata, output_fields};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;
use lakewarden_audit::Dataset;
use lakewarden_catalog::{Authorized, Caller, Done, complete, place_of, right};
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::*;
use lakewarden_query::{
    Binder, BoundPlan, Selection, authorize_in_location, bind_tree_beside, derivation_of, note_lineage, open_history,
    own_files, plan_of_files, unclaimed_files, verified_query, writable_file,
};
use lakewarden_sql::{
    COPIED_FILES, CopyInto, Create, Definition, FileFormat, IfExists, Import, ImportMode, InsertColumns, Options,
    TableDefinition, Target, sql_type,
};
use lakewarden_storage::{Encoder, FileSet, Folder, Loaded, Progress, ReadOptions, Reads, SourceFile, Write};
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::create_table::Filling;
use crate::commands::create_table::make_table;
use crate::commands::query::rows_of;
use crate::context::StatementContext;
use crate::inheritance::writes::follow_rows;
use crate::layout::LOADED_FILES;
use crate::reply::Reply;
use lakewarden_query::{Destination, fitted, operation_of};

fn creation(table: Target, mode: ImportMode) -> Create {
    let if_exists = if mode == ImportMode::Replace { IfExists::Replace } else { IfExists::Fail };
    Create::new(table, if_exists, Definition::Table(Box::default()))
}

fn with_advice(error: Error) -> Error {
    match error.class {
        ErrorClass::AlreadyExists(_) => {
            error.class.error(format_args!("{} Choose --append or --replace.", error.message))
        }
        _ => error,
    }
}

/// The files that the table has not loaded, how many were found, and its list with the new ones.
async fn new_files(
    context: &StatementContext,
    destination: &Destination,
    copy: &CopyInto,
) -> Result<(Vec<SourceFile>, usize, Loaded)> {
    let mut files = Vec::new();
    for path in &copy.paths {
        let selection = Selection::parse(path)?;
        authorize_in_location(context.stores(), context.caller().decider(), &selection.root, Privilege::ReadFiles)?
            .require()?;
        files.extend(unclaimed_files(context.stores(), &selection).await?);
    }
    let newest =
        open_history(context.binder(), &destination.table, "COPY INTO").await?.restored_mark(LOADED_FILES).await?;
    let (mut loaded, found) = (Loaded::read(&destination.open.folder.store, newest, copy.force).await?, files.len());
    files.retain(|file| loaded.insert(&file.place.url) || copy.force);
    Ok((files, found, loaded))
}

pub(crate) async fn copy_into(
    context: &StatementContext,
    table: Authorized<right::Modify>,
    copy: CopyInto,
) -> Result<Done> {
    let binder = context.binder();
    let (destination, options) =
        (Destination::open(binder, table).await?, ReadOptions::try_from(copy.options.clone())?);
    let (files, found, loaded) = new_files(context, &destination, &copy).await?;
    let summary = format!("{} new file(s), of {found} found", files.len());
    if files.is_empty() {
        return Ok(Done { notice: Some(format!("Loaded {summary}.")), ..Done::wrote(0) });
    }
    let rows = match copy.select {
        Some(select) => fitted(
            binder,
            selected_rows(binder, select, files, options).await?,
            &InsertColumns::ByName,
            &destination.rules,
            copy.evolves,
        )?,
        None => file_rows(binder, &destination, files, (options, copy.evolves), None).await?,
    };
    let written = append(context, &destination, rows, "COPY INTO", Some(loaded)).await?;
    Ok(Done { notice: Some(format!("Loaded {written} row(s) from {summary}.")), ..Done::wrote(written) })
}

/// The columns that the new files bring, and whether their types are declared.
pub(crate) async fn copied_fields(
    context: &StatementContext,
    destination: &Destination,
    copy: CopyInto,
) -> Result<(Vec<Field>, bool)> {
    let (files, options) = (new_files(context, destination, &copy).await?.0, ReadOptions::try_from(copy.options)?);
    match copy.select.filter(|_| !files.is_empty()) {
        Some(select) => Ok((
            output_fields(
                context.binder(),
                selected_rows(context.binder(), select, files, options).await?.schema().as_arrow(),
            ),
            true,
        )),
        None => fields_in(destination, files, options).await,
    }
}

pub(crate) async fn imported_fields(
    context: &StatementContext,
    destination: &Destination,
    import: Import,
) -> Result<(Vec<Field>, bool)> {
    fields_in(destination, own_files(context.stores(), &import.path).await?, options_of(&import)?).await
}

async fn fields_in(
    destination: &Destination,
    files: Vec<SourceFile>,
    mut options: ReadOptions,
) -> Result<(Vec<Field>, bool)> {
    // Without a header, a file's columns are the table's, by their order.
    if files.is_empty() || (!options.header && !destination.rules.schema.fields().is_empty()) {
        return Ok(Default::default());
    }
    // A column keeps its type for good, so every row has a say in it.
    options.sample_rows = u64::MAX;
    let set = FileSet::inspect(files, options, None).await?;
    Ok((
        set.schema.fields().iter().map(|field| Field::clone(field)).collect(),
        matches!(set.format, FileFormat::Parquet | FileFormat::Avro),
    ))
}

fn options_of(import: &Import) -> Result<ReadOptions> {
    let mut options = Options::default();
    options.extend(import.options.clone());
    options.try_into()
}

/// The caller must be known to have a right to the files. With `evolves`, the table has just got their columns.
async fn file_rows(
    binder: &Binder,
    destination: &Destination,
    files: Vec<SourceFile>,
    (mut options, evolves): (ReadOptions, bool),
    progress: Option<Progress>,
) -> Result<BoundPlan> {
    let rules = destination.rules.clone();
    options.fillers = rules.fillers()?;
    if evolves {
        options.hints = Default::default();
    }
    let mut set = FileSet::inspect(files, options, Some(rules.schema.clone())).await?;
    if rules.takes_rows_as_given() {
        set.inspector = Some(Arc::new(move |rows| rules.first_breach(rows)));
    }
    set.progress = progress;
    fitted(binder, plan_of(binder, set)?, &InsertColumns::InOrder, &destination.rules, false)
}

async fn selected_rows(
    binder: &Binder,
    mut select: Box<Query>,
    files: Vec<SourceFile>,
    mut options: ReadOptions,
) -> Result<datafusion::logical_expr::LogicalPlan> {
    options.has_metadata |= offer_file_metadata(&mut select.body, Some(COPIED_FILES));
    let files = [(FullName::parse(COPIED_FILES)?, plan_of(binder, FileSet::inspect(files, options, None).await?)?)];
    let sources = bind_tree_beside(binder, &mut select, files.into(), &binder.caller().security_context()).await?;
    binder.planner()?.query(select, &sources.names)
}

fn plan_of(binder: &Binder, mut set: FileSet) -> Result<datafusion::logical_expr::LogicalPlan> {
    // An import that starts again must not tell of its first reading.
    binder.caller().take_notices();
    set.notes.drain(..).for_each(|note| binder.caller().notice(note));
    plan_of_files(binder, set, &binder.time_zone())
}

async fn append(
    context: &StatementContext,
    destination: &Destination,
    rows: BoundPlan,
    name: &'static str,
    loaded: Option<Loaded>,
) -> Result<u64> {
    let (mut write, store) =
        (Write::onto(&destination.open, destination.rules.table.clone())?, &destination.open.folder.store);
    let audited = follow_rows(context, destination, false, rows.plan()).await?;
    let fill = async {
        if let Some(loaded) = loaded {
            write.mark(LOADED_FILES, loaded.write(store).await?);
        }
        write.add_all(destination.rules.admitted(rows, audited).await?).await
    };
    let written = fill.await;
    write
        .commit(written.clone().map(|_| operation_of(context.caller(), audited, name, Reads::Nothing)))
        .await
        .and(written)
}

pub(crate) fn would_append(caller: &Caller, table: &Target, mode: ImportMode) -> bool {
    matches!(mode, ImportMode::Append | ImportMode::MergeSchema) && caller.find_named(table, Privilege::Modify).is_ok()
}

pub(crate) fn check_import(caller: &Caller, table: &str, mode: ImportMode) -> Result<()> {
    let table = Target { kind: Kind::Table, name: FullName::parse(table)? };
    match would_append(caller, &table, mode) {
        true => caller.authorize::<right::Modify>(&table).map(drop),
        false => place_of(caller, &creation(table, mode)).map(drop).map_err(with_advice),
    }
}

pub(crate) async fn import(context: &StatementContext, import: Import) -> Result<Done> {
    let binder = context.binder();
    let caller = context.caller();
    let (mut options, table) =
        (options_of(&import)?, Target { kind: Kind::Table, name: FullName::parse(&import.table)? });
    let appends = would_append(caller, &table, import.mode);
    let files = own_files(context.stores(), &import.path).await?;
    let progress = || {
        let (loaded, total, report) =
            (AtomicU64::new(0), files.iter().map(|file| file.meta.size).sum(), import.progress.clone()?);
        Some(Arc::new(move |bytes| report(loaded.fetch_add(bytes, Ordering::Relaxed) + bytes, total)) as Progress)
    };
    let name = complete(&table, &caller.settings().schema)?;
    if appends {
        let destination = Destination::open(context.binder(), caller.authorize(&table)?).await?;
        let rows = file_rows(
            binder,
            &destination,
            files.clone(),
            (options, import.mode == ImportMode::MergeSchema),
            progress(),
        )
        .await?;
        let written = append(context, &destination, rows, "WRITE", None).await?;
        return Ok(Done { notice: Some(format!("Added {written} row(s) to {name}.")), ..Done::wrote(written) });
    }
    let create = creation(table, import.mode);
    loop {
        let place = place_of(caller, &create).map_err(with_advice)?;
        let Some(place) = place else { bail!(InternalError, "An import is never skipped.") };
        let mut set = FileSet::inspect(files.clone(), options.clone(), None).await?;
        set.progress = progress();
        let columns: Vec<_> =
            set.schema.fields().iter().map(|field| Column::new(field.name(), sql_type(field.data_type()))).collect();
        let outline: Vec<_> =
            columns.iter().map(|column| format!("{} {}", sql::quote_name(&column.name), column.data_type)).collect();
        let filling = Filling::new(binder, plan_of(binder, set)?, columns);
        match make_table(context, place, &create, &TableDefinition::default(), Some(filling)).await {
            // The first rows gave a column a type that a later one does not have.
            Err(error) if error.class == ErrorClass::InvalidFile && options.sample_rows != u64::MAX => {
                options.sample_rows = u64::MAX
            }
            Err(error) => return Err(error),
            Ok(done) => {
                let notice = format!(
                    "Imported {} row(s) into {name} ({}).",
                    done.rows_written.unwrap_or_default(),
                    outline.join(", ")
                );
                return Ok(Done { notice: Some(notice), ..done });
            }
        }
    }
}

/// The file appears whole, or not at all.
pub(crate) async fn copy_to(
    context: &StatementContext,
    query: Box<Query>,
    path: &str,
    mut options: Options,
) -> Result<Done> {
    let (store, name) = writable_file(context.stores(), path)?;
    let in_lines = options.names_json_lines(path);
    let Some(format) = options.format()?.or(FileFormat::of_file(path)) else {
        bail!(InvalidArgument, "End the file's name in .csv, .json or .parquet, or add: STORED AS csv");
    };
    let tab = path.to_lowercase().ends_with(".tsv").then_some(b'\t');
    let (separator, header, guards) =
        (options.separator()?.or(tab), options.flag("header")?, options.flag("escapeFormulas")?);
    let marks = options.flag("markNullRows")?;
    options.finish().and_then(|()| options.check_for(format))?;
    let (columns, rows) = verified_query(context.binder(), query).await?;
    let derivation = derivation_of(context.binder(), rows.plan(), columns.iter().map(|column| column.name()))?;
    note_lineage(context.caller(), Dataset::Path(Folder::parse(path)?.to_string()), true, derivation);
    let Reply::Rows(schema, mut batches, _) = rows_of(context.binder(), columns, rows, context.audit()?).await? else {
        bail!(InternalError, "A query gives rows.")
    };
    let mut encoder = Encoder::new(format, schema)?;
    if in_lines {
        encoder.write_lines();
    }
    if let Some(csv) = encoder.csv() {
        (csv.separator, csv.header, csv.guards_formulas) =
            (separator.unwrap_or(b','), header.unwrap_or(true), guards.unwrap_or(true));
        csv.marks_null_rows = marks.unwrap_or(true);
    }
    let (mut file, mut written, mut notice) = (BufWriter::new(Arc::new(store.clone()), name), 0, None);
    let fill = async {
        while let Some(batch) = batches.try_next().await? {
            written += batch.num_rows() as u64;
            file.put(encoder.encode(&batch)?.into()).await.map_err(|error| store.failed(error))?;
        }
        notice = encoder.notice();
        context.recheck()?;
        file.put(encoder.finish()?.into()).await.map_err(|error| store.failed(error))
    };
    if let Err(error) = fill.await {
        // Parts that are left never become a file.
        let _ = file.abort().await;
        return Err(error);
    }
    file.shutdown().await.map_err(|error| store.failed(error)).map(|()| Done { notice, ..Done::wrote(written) })
}

//! Tables that are made from what is there: `LIKE`, `DEEP CLONE` and `CONVERT TO DELTA`.

use lakewarden_catalog::{Done, Place, right};
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_policies::*;
use lakewarden_query::{
    Selection, bind_query, claim_folder, earlier_version, from_template, open_table, open_unrestricted, operation_of,
    require_writable, store_at, unclaimed_files,
};
use lakewarden_sql::{Constraint, ConstraintRule, Create, Model, TableDefinition};
use lakewarden_storage::{
    CONSTRAINT_PREFIX, DeltaFolder, Folder, Reads, TableMetadata, TableSnapshot, convert_to_delta, is_settable,
};

use crate::commands::create_table::{Filling, make_table};
use crate::context::StatementContext;
use crate::inheritance::lifting::INHERIT_POLICIES;

/// Rows bring their filters, masks and tags along, as with `AS SELECT`. `LIKE` has none, and so gets none.
pub(crate) async fn create_like(
    context: &StatementContext,
    place: Place,
    create: &Create,
    given: &TableDefinition,
    model: &Model,
) -> Result<Done> {
    let (binder, security) = (context.binder(), context.caller().security_context());
    let source = context.caller().authorize::<right::Read>(&model.table)?;
    let (mut create, mut definition, mut columns) = (create.clone(), given.clone(), source.columns.clone());
    let (mut stored, mut query) = (None, format!("SELECT * FROM {}", source.full_name()));
    if model.with_rows && !source.kind().stores_rows() {
        bail!(InvalidArgument, "The {source} holds no rows of its own. Use CREATE TABLE … AS SELECT.");
    } else if model.with_rows {
        let mut open = open_unrestricted(binder, &source, "DEEP CLONE", &security).await?.history;
        if let Some(moment) = model.moment.clone() {
            open = earlier_version(binder, &source, &open, moment, &security).await?;
            query += &format!(" VERSION AS OF {}", open.version());
        }
        stored = Some(open.0);
    } else if source.kind().stores_rows() {
        let open = open_table(binder, &source).await?;
        (columns, stored) = (open.columns(), open.writable().cloned());
    }
    let mut identities = Vec::new();
    if let Some(open) = stored {
        let table = TableMetadata::of(&open).await?;
        (columns, definition.edits, identities) = (open.columns(), table.column_rules(), table.identities().to_vec());
        let schema = table.schema();
        let declared = schema
            .fields()
            .iter()
            .filter_map(|field| Some((field.name().clone(), field.metadata().get(DECLARED_TYPE)?.clone())));
        definition.declared_types = declared.collect();
        if given.partition_columns.is_empty() && given.clustering.is_empty() {
            definition.partition_columns =
                table.partition_columns().iter().map(|name| Name::new(name)).collect::<Result<_>>()?;
            definition.clustering = table.clustered_by();
        }
        for (key, value) in open.properties() {
            if let Some(name) = key.strip_prefix(CONSTRAINT_PREFIX) {
                definition
                    .constraints
                    .push(Constraint { name: Some(Name::new(name)?), rule: ConstraintRule::Check(value) });
            } else if is_settable(&key)
                && key != INHERIT_POLICIES
                && create.properties.keys().all(|own| !own.eq_ignore_ascii_case(&key))
            {
                create.properties.insert(key, value);
            }
        }
    }
    let bare = |own: Column| Column {
        nullable: own.nullable,
        comment: own.comment,
        padded: own.padded,
        ..Column::new(own.name, own.data_type)
    };
    let columns: Vec<_> = columns.into_iter().map(bare).collect();
    create.comment = create.comment.or(source.comment.clone());
    if !model.with_rows {
        definition.columns = columns;
        return make_table(context, place, &create, &definition, None).await;
    }
    let (plan, _) = bind_query(binder, from_template(&query, &[])?, &security).await?;
    make_table(
        context,
        place,
        &create,
        &definition,
        Some(Filling { clones: Some(identities), ..Filling::new(binder, plan, columns) }),
    )
    .await
}

/// It takes what creating a table in the folder takes, and registers none.
pub(crate) async fn convert(context: &StatementContext, path: &str, partitions: &[Column]) -> Result<Done> {
    let (stores, place) = (context.stores(), Folder::parse(path)?);
    claim_folder(stores, &place).and_then(|_| require_writable(stores, &place))?;
    let folder = DeltaFolder::new(store_at(stores, place.clone())?.with_commit_check(stores.commit_check()))?;
    if folder.has_log().await? {
        return Ok(Done::notice(format!("Skipped. {place} is a Delta table already.")));
    }
    let files = unclaimed_files(stores, &Selection::parse(path)?).await?;
    if files.is_empty() || files.iter().any(|file| file.place == place || !file.place.url.starts_with(&place.url)) {
        bail!(InvalidArgument, "CONVERT TO DELTA takes a folder that holds Parquet files, and {place} is none.");
    }
    let (count, operation) = (files.len(), operation_of(context.caller(), context.audit()?, "CONVERT", Reads::AllRows));
    convert_to_delta(folder, files, partitions, operation).await?;
    Ok(Done::notice(format!(
        "Converted {count} file(s). Register the table with: CREATE TABLE name LOCATION {}",
        sql::quote_string(path)
    )))
}

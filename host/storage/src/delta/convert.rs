//! `CONVERT TO DELTA`: gives a folder of Parquet files a log, and leaves the files as they are.

use std::collections::HashMap;

use deltalake::kernel::{Action, Add};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::{Column, Result, bail};
use lakewarden_sql::{Options, schema_of, sql_type};
use percent_encoding::percent_decode_str;

use super::reader::Part;
use super::vectors::with_statistic;
use crate::delta::commit::Operation;
use crate::delta::metadata::{Layout, TableMetadata};
use crate::delta::snapshot::DeltaFolder;
use crate::delta::write::Write;
use crate::files::set::FileSet;
use crate::files::source::SourceFile;

/// The files lie inside the folder, in one level of folders such as `year=2026` for each of `partitions`.
pub async fn convert_to_delta(
    folder: DeltaFolder,
    files: Vec<SourceFile>,
    partitions: &[Column],
    operation: Operation,
) -> Result<()> {
    let mut options = Options::default();
    options.extend([("format", "parquet".to_owned())]);
    let set = FileSet::inspect(files.clone(), options.try_into()?, None).await?;
    set.require_readable_in_place()?;
    let is_partition = |name: &str| partitions.iter().any(|own| own.name.to_lowercase() == name.to_lowercase());
    let own = set.schema.fields().iter().filter(|field| !is_partition(field.name()));
    let own = own.map(|field| Column::new(field.name(), sql_type(field.data_type())));
    let layout = Layout {
        schema: schema_of(&own.chain(partitions.iter().cloned()).collect::<Vec<_>>())?,
        edits: Vec::new(),
        partition_columns: partitions.iter().map(|column| column.name.clone()).collect(),
        clustering: Vec::new(),
        properties: Default::default(),
    };
    let table_metadata = TableMetadata::new(layout, None).await?;
    let additions: Vec<_> = files.iter().map(|file| addition(&folder, file, partitions)).collect();
    let additions: Vec<_> = stream::iter(additions).buffered(16).try_collect().await?;
    let values: Vec<_> = additions.iter().map(|file| &file.partition_values).collect();
    table_metadata.columns.partitions_of(&table_metadata.schema(), &values).map_err(|error| folder.failed(error))?;
    let mut write = Write::new(folder, None, table_metadata)?;
    write.actions.extend(additions.into_iter().map(Action::Add));
    write.commit(Ok(operation)).await
}

async fn addition(folder: &DeltaFolder, file: &SourceFile, partitions: &[Column]) -> Result<Add> {
    let (path, size) = (file.meta.location.to_string(), file.meta.size);
    let (mut partition_values, mut folders) = (HashMap::new(), path.rsplit('/').skip(1));
    for column in partitions.iter().rev() {
        let own = folders.next().and_then(|folder| folder.split_once('='));
        let Some((_, value)) = own.filter(|(name, _)| name.to_lowercase() == column.name.to_lowercase()) else {
            bail!(
                InvalidArgument,
                "{} is not in a folder for {}. PARTITIONED BY lists the folders' columns, in order.",
                file.place,
                column.name
            )
        };
        let value =
            (value != "__HIVE_DEFAULT_PARTITION__").then(|| percent_decode_str(value).decode_utf8_lossy().into_owned());
        partition_values.insert(column.name.clone(), value);
    }
    if folders.next().is_some() {
        bail!(
            InvalidArgument,
            "{} is in a folder that PARTITIONED BY does not list. Give each such column and its type.",
            file.place
        );
    }
    let rows = Part { path: path.clone(), size, ..Part::default() }.count(folder).await?;
    let (size, modification_time) = (size.cast_signed(), file.meta.last_modified.timestamp_millis());
    Ok(with_statistic(
        Add { path, partition_values, size, modification_time, data_change: true, ..Add::default() },
        "numRecords",
        rows,
    ))
}

//! Deletion vectors: the positions of the rows that a file holds and its table no longer does.

use crate::files::json_text::members;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use delta_kernel::actions::deletion_vector::{DeletionVectorDescriptor as KernelVector, DeletionVectorStorageType};
use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use deltalake::kernel::{Add, DeletionVectorDescriptor, StorageType};
use lakewarden_policies::{ErrorClass, Result};
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;
use serde_json::json;

use crate::delta::snapshot::DeltaFolder;
use crate::stores::paths::vector_path;

/// So many go into one file, whose offsets have 31 bits.
const VECTORS_PER_FILE: usize = 256;

/// Empty for a file without one.
pub(crate) async fn read(folder: &DeltaFolder, vector: Option<&DeletionVectorDescriptor>) -> Result<RoaringTreemap> {
    let Some(vector) = vector else { return Ok(RoaringTreemap::new()) };
    let (storage_type, path_or_inline_dv) = match vector_path(vector) {
        Some(path) => {
            let (mut url, file) = (folder.url.clone(), folder.inside(&path)?);
            if let Ok(mut parts) = url.path_segments_mut() {
                parts.pop_if_empty().extend(file.parts());
            }
            (DeletionVectorStorageType::PersistedAbsolute, url.into())
        }
        None => (DeletionVectorStorageType::Inline, vector.path_or_inline_dv.clone()),
    };
    let (offset, size_in_bytes, cardinality) = (vector.offset, vector.size_in_bytes, vector.cardinality);
    let descriptor = KernelVector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality };
    let (storage, root) = (folder.log.engine(None).storage_handler(), folder.url.clone());
    let damaged = || ErrorClass::DeltaError.error(format_args!("A deletion vector at {} is damaged.", folder.place()));
    let positions =
        tokio::task::spawn_blocking(move || descriptor.read(storage, &root)).await.map_err(|_| damaged())?;
    let positions = positions.map_err(|error| folder.failed(error))?;
    if positions.len() == cardinality.unsigned_abs() { Ok(positions) } else { Err(damaged()) }
}

/// Stores each file's vector. Gives the additions that name them.
pub(crate) async fn write(folder: &DeltaFolder, files: Vec<(Add, RoaringTreemap)>) -> Result<Vec<Add>> {
    let mut added = Vec::new();
    for files in files.chunks(VECTORS_PER_FILE) {
        let (id, mut bytes) = (uuid::Uuid::new_v4(), Vec::new());
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        for (file, positions) in files {
            let mut vector = KernelDeletionVector::new();
            vector.add_deleted_row_indexes(positions);
            let written = writer.write_deletion_vector(vector).map_err(|error| folder.failed(error))?;
            let deletion_vector = Some(DeletionVectorDescriptor {
                storage_type: StorageType::UuidRelativePath,
                path_or_inline_dv: z85::encode(id.as_bytes()),
                offset: Some(written.offset),
                size_in_bytes: written.size_in_bytes,
                cardinality: written.cardinality,
            });
            // The row with the least or the greatest value may be gone.
            added.push(with_statistic(Add { deletion_vector, ..file.clone() }, "tightBounds", false));
        }
        writer.finalize().map_err(|error| folder.failed(error))?;
        let path = format!("deletion_vector_{id}.bin").into();
        folder.store.put(&path, bytes.into()).await.map_err(|error| folder.store.failed(error))?;
    }
    Ok(added)
}

pub(crate) fn with_statistic(file: Add, name: &str, value: impl ToString) -> Add {
    // Each is kept as it was spelled, since a long decimal would not survive being a float.
    let others = members(file.stats.as_deref().unwrap_or_default()).filter(|(own, _)| own != name);
    let others: String = others.map(|(own, text)| format!(",{}:{text}", json!(own))).collect();
    Add { stats: Some(format!("{{{}:{}{others}}}", json!(name), value.to_string())), ..file }
}

/// Those positions of a file with so many rows, or with `are_left_out` all the others.
pub(crate) fn selection(positions: &RoaringTreemap, rows: u64, are_left_out: bool) -> Result<RowSelection> {
    if positions.max().is_some_and(|last| last >= rows) {
        return Err(ErrorClass::DeltaError.error("A deletion vector names a row that its file does not have."));
    }
    let (mut start, rows) = (0, rows as usize);
    let positions = positions.iter().map(|position| position as usize);
    Ok(match are_left_out {
        true => {
            let gaps = positions.chain([rows]).map(|end| std::mem::replace(&mut start, end + 1)..end);
            RowSelection::from_consecutive_ranges(gaps, rows)
        }
        false => RowSelection::from_consecutive_ranges(positions.map(|position| position..position + 1), rows),
    })
}

//! Updates and deletes rows by their addresses, with deletion vectors or by writing their files again.
//!
//! The query that picks the rows may see only some of them, and only masked. The raw rows are read here alone.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat_batches, filter_record_batch, interleave, not, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::execution::SessionState;
use deltalake::kernel::LogicalFileView;
use futures::TryStreamExt;
use lakewarden_functions::budget;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{Error, ErrorClass, ReadGrant, Result};
use roaring::RoaringTreemap;

use super::reader::{Output, Part, Reader};
use super::row_ids::{tracked_part, whole_rows};
use super::scan::POSITION_BITS;
use super::vectors;
use crate::delta::snapshot::DeltaSnapshot;
use crate::delta::write::{NewRows, Write};
use crate::source::TableSnapshot;

/// The address of a row that is not there yet.
pub const NEW_ROW: i64 = -1;
const LAST_POSITION: i64 = (1 << POSITION_BITS) - 1;
/// If a file has fewer changes, only their rows are read.
const FEW_CHANGES: usize = 8_192;

/// Gives the new rows for some changes, from the old rows if they have any.
type Revise<'a> = &'a (dyn Fn(Option<&RecordBatch>, &RecordBatch) -> Result<RecordBatch> + Send + Sync);

pub struct Edits<'a> {
    /// In order of their first column, an address that occurs once. The second is false for a row that is deleted.
    pub changes: NewRows,
    /// Whether some row that is there may get new values.
    pub updates: bool,
    pub revise: Revise<'a>,
}

fn failed(error: ArrowError) -> Error {
    explain_error(error.into())
}

fn lost() -> Error {
    ErrorClass::InternalError.error("A row that was to be changed is not in its file.")
}

fn addresses(changes: &RecordBatch) -> &[i64] {
    changes.column(0).as_primitive::<Int64Type>().values()
}

fn positions(changes: &RecordBatch) -> impl Iterator<Item = u64> {
    addresses(changes).iter().map(|address| (address & LAST_POSITION).unsigned_abs())
}

/// The changes that are not yet made.
struct Queue {
    rest: Option<NewRows>,
    read: Option<RecordBatch>,
}

impl Queue {
    /// Reads on until it holds so many, or one that lies beyond `last`.
    async fn fill(&mut self, count: usize, last: i64) -> Result<&[i64]> {
        let is_enough = |read: &RecordBatch| read.num_rows() >= count || addresses(read).last() > Some(&last);
        while !self.read.as_ref().is_some_and(is_enough)
            && let Some(rest) = &mut self.rest
        {
            match (rest.try_next().await?, self.read.take()) {
                (Some(more), Some(read)) if read.num_rows() > 0 => {
                    self.read = Some(concat_batches(&more.schema(), [&read, &more]).map_err(failed)?)
                }
                (Some(more), _) => self.read = Some(more),
                (None, read) => (self.rest, self.read) = (None, read),
            }
        }
        Ok(self.read.as_ref().map_or(&[], addresses))
    }

    /// Those up to that address, or about `count` of them. `None` if there are no more.
    async fn take(&mut self, count: usize, last: i64) -> Result<Option<RecordBatch>> {
        let taken = self.fill(count, last).await?.partition_point(|address| *address <= last);
        let Some(read) = self.read.as_mut().filter(|_| taken > 0) else { return Ok(None) };
        Ok(Some(std::mem::replace(read, read.slice(taken, read.num_rows() - taken)).slice(0, taken)))
    }
}

struct Editor<'a> {
    write: &'a mut Write,
    table: &'a DeltaSnapshot,
    state: &'a SessionState,
    queue: Queue,
    revise: Revise<'a>,
    uses_vectors: bool,
}

impl Write {
    /// The addresses are those of a scan of the version that it builds on.
    pub async fn edit(&mut self, _: &ReadGrant, state: &SessionState, edits: Edits<'_>) -> Result<()> {
        let table = self.base.clone().ok_or_else(lost)?;
        let (uses_vectors, needs_rows) = (self.table_metadata.uses_vectors(), edits.updates || self.records_changes());
        let queue = Queue { rest: Some(edits.changes), read: None };
        let mut editor = Editor { write: self, table: &table, state, queue, revise: edits.revise, uses_vectors };
        while let Some(address) = editor.queue.fill(1, i64::MAX).await?.first().copied() {
            if address == NEW_ROW {
                editor.insert().await?;
                continue;
            }
            let live = table.live().await?;
            let file = live.files.get((address >> POSITION_BITS) as usize).ok_or_else(lost)?;
            editor.write.remove_files(std::slice::from_ref(file), true).await?;
            match needs_rows {
                true => editor.change(file, address | LAST_POSITION).await?,
                false => editor.delete(file, address | LAST_POSITION).await?,
            }
        }
        Ok(())
    }
}

impl Editor<'_> {
    async fn insert(&mut self) -> Result<()> {
        while let Some(changes) = self.queue.take(1, NEW_ROW).await? {
            let rows = (self.revise)(None, &changes)?;
            self.write.add(&rows).await?;
            self.write.add_changes(&rows, "insert").await?;
        }
        Ok(())
    }

    /// The columns, the row ids if the table keeps them, and with `counts` the positions.
    async fn rows(&mut self, mut part: Part, counts: bool) -> Result<NewRows> {
        let mut outputs = whole_rows(self.table.columns.physical.len(), &self.write.table_metadata.row_id_fields());
        let (field, constant) = (Field::new("__lakewarden_row", DataType::Int64, true), part.constants.len());
        outputs.extend(counts.then_some(Output::Extra { field, constant, counts, stored: None }));
        part.constants.push(0_i64.into());
        Reader { table: self.table, schema: self.table.schema(), outputs }.rows(self.state, vec![part]).await
    }

    /// `last` is the last address that the file could have.
    async fn delete(&mut self, file: &LogicalFileView, last: i64) -> Result<()> {
        let (part, folder) = (tracked_part(file), &self.table.folder);
        let mut gone = vectors::read(folder, part.vector.as_ref()).await?;
        while let Some(changes) = self.queue.take(1, last).await? {
            gone.extend(positions(&changes));
        }
        let count = part.count(folder).await?;
        if self.uses_vectors || gone.len() == count {
            self.write.keep_without(file, count, gone);
            return Ok(());
        }
        let mut kept = RoaringTreemap::new();
        kept.insert_range(0..count);
        let mut rows = self.rows(Part { only: Some(kept - gone), ..part }, false).await?;
        while let Some(rows) = rows.try_next().await? {
            budget::check().map_err(explain_error)?;
            self.write.add_copies(rows.columns()).await?;
        }
        Ok(())
    }

    async fn change(&mut self, file: &LogicalFileView, last: i64) -> Result<()> {
        let (mut part, folder) = (tracked_part(file), &self.table.folder);
        let mut gone = RoaringTreemap::new();
        if self.uses_vectors {
            gone = vectors::read(folder, part.vector.as_ref()).await?;
            let known = self.queue.fill(FEW_CHANGES, last).await?;
            let own = known.iter().take_while(|address| **address <= last);
            let own: RoaringTreemap = own.map(|address| (address & LAST_POSITION).unsigned_abs()).collect();
            part.only = ((own.len() as usize) < FEW_CHANGES).then_some(own);
        }
        let mut rows = self.rows(part.clone(), true).await?;
        while let Some(mut rows) = rows.try_next().await? {
            budget::check().map_err(explain_error)?;
            let own = rows.remove_column(rows.num_columns() - 1);
            let own = own.as_primitive::<Int64Type>().values();
            let Some(end) = own.last() else { continue };
            match self.queue.take(usize::MAX, last - LAST_POSITION + end).await? {
                Some(changes) => {
                    gone.extend(positions(&changes).filter(|_| self.uses_vectors));
                    let index = |position: u64| own.binary_search(&position.cast_signed()).map(|index| index as u32);
                    let indices = positions(&changes).map(index).collect::<Result<Vec<_>, _>>().map_err(|_| lost())?;
                    self.apply(&rows, indices, &changes).await?
                }
                None if self.uses_vectors => {}
                None => self.write.add_copies(rows.columns()).await?,
            }
        }
        if self.queue.take(1, last).await?.is_some() {
            return Err(lost());
        } else if self.uses_vectors {
            self.write.keep_without(file, part.count(folder).await?, gone);
        }
        Ok(())
    }

    /// `indices` says where the row of each change is.
    async fn apply(&mut self, rows: &RecordBatch, indices: Vec<u32>, changes: &RecordBatch) -> Result<()> {
        let (stays, width) = (changes.column(1).as_boolean(), self.table.columns.physical.len());
        let changed = take_record_batch(rows, &UInt32Array::from(indices.clone())).map_err(failed)?;
        let updated = filter_record_batch(&changed, stays).map_err(failed)?;
        let own_columns = |rows: &RecordBatch| rows.project(&Vec::from_iter(0..width)).map_err(failed);
        let old = own_columns(&updated)?;
        let new = (self.revise)(Some(&old), &filter_record_batch(changes, stays).map_err(failed)?)?;
        if self.write.records_changes() {
            let deleted = not(stays).and_then(|goes| filter_record_batch(&changed, &goes)).map_err(failed)?;
            for (rows, kind) in
                [(&own_columns(&deleted)?, "delete"), (&old, "update_preimage"), (&new, "update_postimage")]
            {
                self.write.add_changes(rows, kind).await?;
            }
        }
        // An updated row keeps its id, and gets the version of this commit.
        let ids = updated.columns().get(width).map(|ids| [ids.clone(), new_null_array(ids.data_type(), ids.len())]);
        let new: Vec<ArrayRef> = new.columns().iter().cloned().chain(ids.into_iter().flatten()).collect();
        if self.uses_vectors {
            return self.write.add_copies(&new).await;
        }
        let (mut changes, mut next) = (indices.into_iter().zip(stays.values()).peekable(), 0..);
        let place = |row: usize| match changes.next_if(|(index, _)| *index as usize == row) {
            Some((_, stays)) => stays.then(|| next.next().map(|row| (1, row))).flatten(),
            None => Some((0, row)),
        };
        let order: Vec<_> = (0..rows.num_rows()).filter_map(place).collect();
        let columns = rows.columns().iter().zip(&new).map(|(old, new)| interleave(&[old, new], &order));
        self.write.add_copies(&columns.collect::<Result<Vec<_>, _>>().map_err(failed)?).await
    }
}

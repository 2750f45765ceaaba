//! What becomes of the rows and values of a file that do not fit, under the options `mode` and `rescuedDataColumn`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{ArrayRef, BooleanArray, StringArray};
use datafusion::arrow::datatypes::Field;
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::arrow::util::display::array_value_to_string;
use lakewarden_policies::{Error, Result};
use serde_json::json;

use super::options::{Mode, ReadOptions};
use super::source::SourceFile;

pub(super) struct Fault {
    /// In its chunk.
    pub(super) row: usize,
    /// The column whose value has no place. `None` if the row itself is malformed.
    pub(super) column: Option<String>,
    /// The value as JSON, or the row as it was written.
    pub(super) text: String,
    pub(super) error: Error,
}

impl Fault {
    pub(super) fn in_value(row: usize, column: &str, values: &ArrayRef, error: Error) -> Self {
        let (field, options, mut json) =
            (Arc::new(Field::new(column, values.data_type().clone(), true)), EncoderOptions::default(), Vec::new());
        let text = match make_encoder(&field, values, &options) {
            Ok(mut encoder) => {
                encoder.encode(row, &mut json);
                String::from_utf8_lossy(&json).into_owned()
            }
            Err(_) => json!(array_value_to_string(values, row).unwrap_or_default()).to_string(),
        };
        Self { row, column: Some(column.to_owned()), text, error }
    }
}

/// The rows that a set of files has not given as they were.
#[derive(Default)]
pub(super) struct Tally {
    dropped: AtomicU64,
    rescued: AtomicU64,
    emptied: AtomicU64,
}

impl Tally {
    pub(super) fn notice(&self) -> Option<String> {
        let counts = [
            (&self.dropped, "were dropped"),
            (&self.rescued, "had values rescued"),
            (&self.emptied, "have NULL for what could not be read"),
        ];
        let counts = counts
            .map(|(count, fate)| (count.load(Ordering::Relaxed), fate))
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, fate)| format!("{count} row(s) {fate}")).collect();
        (!counts.is_empty()).then(|| format!("Of the files' rows, {}.", counts.join(", and ")))
    }
}

/// For each row of a chunk.
pub(super) struct Fates {
    pub(super) is_kept: BooleanArray,
    pub(super) rescued: ArrayRef,
    pub(super) corrupt: ArrayRef,
}

/// Fails at the first fault that the options give no other end.
pub(super) fn fates(
    faults: Vec<Fault>,
    rows: usize,
    file: &SourceFile,
    options: &ReadOptions,
    tally: &Tally,
) -> Result<Fates> {
    let (mut is_kept, mut rescued, mut corrupt) = (vec![true; rows], vec![None; rows], vec![None; rows]);
    let mut by_row = BTreeMap::<_, Vec<_>>::new();
    faults.into_iter().for_each(|fault| by_row.entry(fault.row).or_default().push(fault));
    for (row, faults) in by_row {
        let (saved, lost): (Vec<_>, Vec<_>) =
            faults.into_iter().partition(|fault| fault.column.is_some() && options.rescued.is_some());
        let count = match (lost.first(), options.mode) {
            (Some(fault), Mode::FailFast) => return Err(fault.error.clone()),
            (Some(_), Mode::DropMalformed) => {
                is_kept.get_mut(row).into_iter().for_each(|is_kept| *is_kept = false);
                &tally.dropped
            }
            (Some(_), Mode::Permissive) => &tally.emptied,
            (None, _) => &tally.rescued,
        };
        count.fetch_add(1, Ordering::Relaxed);
        let members = |faults: &[Fault]| {
            faults.iter().map(|fault| format!("{}:{}", json!(fault.column), fault.text)).collect::<Vec<_>>().join(",")
        };
        if let Some(slot) = rescued.get_mut(row).filter(|_| !saved.is_empty()) {
            *slot = Some(format!("{{{},\"_file_path\":{}}}", members(&saved), json!(file.place.to_string())));
        }
        if let Some(slot) = corrupt.get_mut(row).filter(|_| !lost.is_empty()) {
            let whole = lost.iter().find(|fault| fault.column.is_none());
            *slot = Some(whole.map_or_else(|| format!("{{{}}}", members(&lost)), |fault| fault.text.clone()));
        }
    }
    Ok(Fates {
        is_kept: is_kept.into(),
        rescued: Arc::new(StringArray::from(rescued)),
        corrupt: Arc::new(StringArray::from(corrupt)),
    })
}

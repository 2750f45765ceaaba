//! The columns that are in no file: `_metadata`, the rescued data and the corrupt record.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray, StructArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use lakewarden_sql::timestamp;

use super::options::ReadOptions;
use super::source::SourceFile;

pub const METADATA_COLUMN: &str = "_metadata";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Added {
    Metadata,
    Rescued,
    Corrupt,
}

impl Added {
    pub(super) fn named(name: &str, options: &ReadOptions) -> Option<Self> {
        let is = |own: Option<&str>| own.is_some_and(|own| own.to_lowercase() == name.to_lowercase());
        [
            (Self::Metadata, options.has_metadata.then_some(METADATA_COLUMN)),
            (Self::Rescued, options.rescued.as_deref()),
            (Self::Corrupt, options.corrupt.as_deref()),
        ]
        .into_iter()
        .find_map(|(kind, own)| is(own).then_some(kind))
    }
}

/// With Spark's names.
fn metadata_fields() -> Fields {
    let texts = ["file_path", "file_name"].map(|name| Field::new(name, DataType::Utf8, true));
    let sizes =
        ["file_size", "file_block_start", "file_block_length"].map(|name| Field::new(name, DataType::Int64, true));
    texts.into_iter().chain(sizes).chain([Field::new("file_modification_time", timestamp(), true)]).collect()
}

pub(super) fn metadata_field() -> Field {
    Field::new_struct(METADATA_COLUMN, metadata_fields(), true)
}

pub(super) fn metadata_of(file: &SourceFile, rows: usize) -> ArrayRef {
    let texts = [file.place.to_string(), file.place.name().to_owned()]
        .map(|text| Arc::new(StringArray::new_repeated(text, rows)) as ArrayRef);
    let sizes = [file.meta.size, 0, file.meta.size]
        .map(|size| Arc::new(Int64Array::from_value(size.cast_signed(), rows)) as ArrayRef);
    let time = TimestampMicrosecondArray::from_value(file.meta.last_modified.timestamp_micros(), rows)
        .with_data_type(timestamp());
    let columns = texts.into_iter().chain(sizes).chain([Arc::new(time) as ArrayRef]);
    Arc::new(StructArray::new(metadata_fields(), columns.collect(), None))
}

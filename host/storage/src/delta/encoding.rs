//! How a table's Parquet files are written.
//!
//! Parquet's bounds leave out NaN, and the log's are taken from them. Readers then skip a file that holds one for
//! `x > 9`, or take `x` for a constant. So floats get no statistics in a file that may hold NaN.

use datafusion::arrow::array::{ArrayData, Float32Array, Float64Array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::basic::{Compression, Type};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use deltalake::DeltaResult;
use deltalake::kernel::Metadata;

use super::properties::CODEC;

pub(crate) fn has_nan(data: &ArrayData) -> bool {
    match data.data_type() {
        DataType::Float32 => Float32Array::from(data.clone()).iter().flatten().any(f32::is_nan),
        DataType::Float64 => Float64Array::from(data.clone()).iter().flatten().any(f64::is_nan),
        _ => data.child_data().iter().any(has_nan),
    }
}

/// With the table's codec, or else the `usual` one.
pub(crate) fn encoding(metadata: &Metadata, usual: Compression) -> WriterProperties {
    let codec = match metadata.configuration().get(CODEC).map(|name| name.to_lowercase()).as_deref() {
        Some("none" | "uncompressed") => Compression::UNCOMPRESSED,
        Some("snappy") => Compression::SNAPPY,
        Some("gzip") => Compression::GZIP(Default::default()),
        Some("zstd") => Compression::ZSTD(Default::default()),
        _ => usual,
    };
    WriterProperties::builder().set_compression(codec).build()
}

/// For a file that may hold one.
pub(crate) fn fit_for_nan(encoding: WriterProperties, schema: &Schema) -> DeltaResult<WriterProperties> {
    let (leaves, mut builder) = (ArrowSchemaConverter::new().convert(schema)?, encoding.into_builder());
    for leaf in leaves.columns().iter().filter(|leaf| matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE)) {
        builder = builder.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
    }
    Ok(builder.build())
}

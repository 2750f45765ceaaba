//! Spark's functions that read and write values as text or bytes: JSON, `VARIANT`, CSV, XML, number formats, encodings,
//! hashes and ciphers.
//!
//! Each format goes through one `Value` for each row, so it needs a reader and a writer, and knows nothing of Arrow.

mod bytes;
mod ciphers;
mod csv;
mod json;
mod murmur;
mod number_formats;
mod number_patterns;
mod options;
mod path;
mod shape;
mod value;
mod variant;
mod xml;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::ScalarUDF;
use lakewarden_functions::scalar::native::Native;

use self::options::Options;
pub use self::variant::casts::{as_json, variant_cast};
pub use self::variant::lookups::parse_variants;

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let ours: [&[&Native]; _] = [
        bytes::ALL,
        ciphers::ALL,
        csv::ALL,
        json::lookups::ALL,
        json::typed::ALL,
        json::writer::ALL,
        murmur::ALL,
        number_formats::ALL,
        number_patterns::ALL,
        variant::edits::ALL,
        variant::lookups::ALL,
        xml::typed::ALL,
        xml::xpath::ALL,
    ];
    ours.into_iter().flatten().map(|function| function.udf())
}

/// What `schema_of_json`, `schema_of_csv` or `schema_of_xml` gives. A query's types can depend on it.
pub fn schema_of(format: &str, sample: &str, options: &[&str]) -> Result<String> {
    match format {
        "json" => json::typed::schema_of(sample, &Options::read(options, json::typed::OPTIONS)?),
        "csv" => csv::schema_of(sample, &Options::read(options, csv::OPTIONS)?),
        _ => xml::typed::schema_of(sample, &Options::read(options, xml::typed::OPTIONS)?),
    }
}

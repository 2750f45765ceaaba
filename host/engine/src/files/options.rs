//! The options of `read_files`, `COPY` and `import`, under the names that Spark and Databricks give them.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, Fields};
use encoding_rs::Encoding;
use lakewarden_interceptor::arrow_type;
use lakewarden_policies::{Error, ErrorClass, Result, bail};

/// Types are found from this many rows of each CSV file, unless `sampleRows` says otherwise.
const SAMPLE_ROWS: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    Csv,
    Json,
    Parquet,
}

impl FileFormat {
    /// By the extension of a file's name.
    pub fn of_file(name: &str) -> Option<Self> {
        Self::named(name.rsplit_once('.')?.1)
    }

    fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }
}

/// Options as a statement gives them. Whoever uses one takes it, and what is left over is an error.
#[derive(Clone, Default)]
pub(crate) struct Options {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl<K: AsRef<str>> Extend<(K, String)> for Options {
    fn extend<T: IntoIterator<Item = (K, String)>>(&mut self, pairs: T) {
        self.given.extend(pairs.into_iter().map(|(key, value)| (key.as_ref().to_lowercase().replace('_', ""), value)));
    }
}

impl Options {
    /// `names` holds the option's name, and then its other names.
    pub(crate) fn take<T>(
        &mut self,
        names: &'static str,
        wanted: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let name = names.split(' ').next().unwrap_or(names);
        self.known.push(name);
        let value = names.split(' ').filter_map(|name| self.given.remove(&name.to_lowercase())).last();
        let wrong = |value| {
            ErrorClass::InvalidArgument.error(format_args!("The option {name} takes {wanted}, and not '{value}'."))
        };
        value.map(|value| read(&value).ok_or_else(|| wrong(value))).transpose()
    }

    pub(crate) fn flag(&mut self, names: &'static str) -> Result<Option<bool>> {
        self.take(names, "true or false", |text| text.to_lowercase().parse().ok())
    }

    fn character(&mut self, names: &'static str) -> Result<Option<u8>> {
        self.take(names, "one ASCII character", |text| match text.as_bytes() {
            b"\\t" | b"tab" => Some(b'\t'),
            [character] if !b"\r\n".contains(character) => Some(*character),
            _ => None,
        })
    }

    pub(crate) fn separator(&mut self) -> Result<Option<u8>> {
        self.character("sep delimiter")
    }

    pub(crate) fn format(&mut self) -> Result<Option<FileFormat>> {
        self.take("format", "csv, json or parquet", FileFormat::named)
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.given.keys().next() {
            Some(key) => {
                bail!(InvalidArgument, "There is no option {key}. The options are: {}.", self.known.join(", "))
            }
            None => Ok(()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct ReadOptions {
    pub(crate) format: Option<FileFormat>,
    /// The columns to read the files as.
    pub(super) schema: Option<Fields>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) separator: Option<u8>,
    pub(super) quote: u8,
    pub(super) escape: Option<u8>,
    pub(super) header: bool,
    pub(super) skip_rows: Option<u64>,
    pub(super) null: Option<String>,
    /// In `chrono`'s notation.
    pub(super) date_format: Option<String>,
    pub(super) decimal_point: Option<char>,
    pub(super) infers_types: bool,
    pub(crate) sample_rows: u64,
}

impl TryFrom<Options> for ReadOptions {
    type Error = Error;

    fn try_from(mut options: Options) -> Result<Self> {
        let columns = |text: &str| match arrow_type(&format!("struct<{text}>")) {
            Ok(DataType::Struct(fields)) => Some(fields),
            _ => None,
        };
        let rows = options.take("sampleRows", "a number, or 0 for all rows", |text| text.parse().ok())?;
        let read = Self {
            format: options.format()?,
            schema: options.take("schema", "columns, as in 'id INT, name STRING'", columns)?,
            encoding: options
                .take("encoding charset", "a name such as windows-1252", |name| Encoding::for_label(name.as_bytes()))?,
            separator: options.separator()?,
            quote: options.character("quote")?.unwrap_or(b'"'),
            escape: options.character("escape")?,
            header: options.flag("header")?.unwrap_or(true),
            skip_rows: options.take("skipRows", "a number of lines", |text| text.parse().ok())?,
            null: options.take("nullValue", "text", |text| Some(text.to_owned()))?,
            date_format: options.take("dateFormat timestampFormat", "a pattern such as dd/MM/yyyy", date_pattern)?,
            decimal_point: options
                .take("decimal", "'.' or ','", |text| text.parse().ok().filter(|point| ".,".contains(*point)))?,
            infers_types: options.flag("inferSchema inferColumnTypes")?.unwrap_or(true),
            sample_rows: rows.map_or(SAMPLE_ROWS, |rows| if rows == 0 { u64::MAX } else { rows }),
        };
        options.take("mode", "FAILFAST", |mode| mode.eq_ignore_ascii_case("failfast").then_some(()))?;
        // Both are always on.
        let _ = (options.flag("multiLine")?, options.flag("mergeSchema")?);
        options.finish().map(|()| read)
    }
}

/// The date of a Java pattern. A time of day after it needs no pattern.
fn date_pattern(java: &str) -> Option<String> {
    let date = java.get(..=java.rfind(['y', 'M', 'd'])?)?;
    let parts = date.as_bytes().chunk_by(|left, right| left == right).map(|run| match run {
        b"yyyy" => Some("%Y"),
        b"yy" => Some("%y"),
        b"M" | b"MM" => Some("%m"),
        b"MMM" | b"MMMM" => Some("%B"),
        b"d" | b"dd" => Some("%d"),
        _ => str::from_utf8(run).ok().filter(|text| text.chars().all(|c| " -/.,".contains(c))),
    });
    parts.collect()
}

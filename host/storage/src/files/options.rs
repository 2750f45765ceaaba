//! The options of `read_files`, `COPY` and `import`, under the names that Spark and Databricks give them.

use datafusion::common::ScalarValue;
use lakewarden_policies::Name;
use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::arrow::datatypes::{DataType, Fields};
use encoding_rs::Encoding;
use lakewarden_policies::{Error, Result};
use lakewarden_sql::{FileFormat, Options, arrow_type, ascii_character, misplaced_option};
use regex::Regex;

/// Types are found from this many rows of each CSV file, unless `sampleRows` says otherwise.
const SAMPLE_ROWS: u64 = 100_000;

/// What becomes of a row that is malformed, or has a value that does not fit its column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    FailFast,
    Permissive,
    DropMalformed,
}

#[derive(Clone)]
pub struct ReadOptions {
    pub format: Option<FileFormat>,
    /// The columns to read the files as.
    pub schema: Option<Fields>,
    /// The types of some columns, where the others' are inferred.
    pub hints: Fields,
    /// By a column's name in lower case, its value for the rows of a file that lacks it.
    pub fillers: HashMap<String, ScalarValue>,
    pub(super) mode: Mode,
    /// The names of the columns for values that have no place, and for malformed rows.
    pub(super) rescued: Option<String>,
    pub(super) corrupt: Option<String>,
    pub has_metadata: bool,
    pub(super) is_whole_text: bool,
    pub(super) encoding: Option<&'static Encoding>,
    pub separator: Option<u8>,
    /// `None` if quotes are plain text.
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    pub header: bool,
    pub(super) skip_rows: Option<u64>,
    /// `None` skips those that our writer has not marked.
    pub(super) skips_empty_rows: Option<bool>,
    pub(super) null: Option<String>,
    /// In `chrono`'s notation.
    pub(super) date_formats: Vec<String>,
    pub(super) decimal_point: Option<char>,
    pub(super) infers_types: bool,
    pub sample_rows: u64,
    pub(super) multi_line: bool,
    pub(super) merges_schemas: bool,
    /// Whether an apostrophe before a formula is taken off. With `None`, only our writer's guard is.
    pub(super) has_guarded_formulas: Option<bool>,
    given: Options,
}

impl ReadOptions {
    /// Whether a row or a value that does not fit may be no error.
    pub(super) fn is_lenient(&self) -> bool {
        self.mode != Mode::FailFast || self.rescued.is_some()
    }

    /// The format may only be known from the files' names.
    pub fn check_for(&self, format: FileFormat) -> Result<()> {
        match format {
            FileFormat::Parquet | FileFormat::Avro if !self.infers_types => {
                Err(misplaced_option("inferSchema = false", format))
            }
            _ => self.given.check_for(format),
        }
    }
}

impl TryFrom<Options> for ReadOptions {
    type Error = Error;

    fn try_from(mut options: Options) -> Result<Self> {
        let columns = |text: &str| match arrow_type(&format!("struct<{text}>")) {
            Ok(DataType::Struct(fields)) => Some(fields),
            _ => None,
        };
        let rows = options.take("sampleRows", "a number, or 0 for all rows", |text| text.parse().ok())?;
        let mut date_formats: Vec<String> = Vec::new();
        for name in ["dateFormat", "timestampFormat"] {
            date_formats.extend(options.take(
                name,
                "a pattern such as dd/MM/yyyy or dd/MM/yyyy HH:mm:ss",
                date_pattern,
            )?);
        }
        date_formats.dedup();
        let modes =
            [("FAILFAST", Mode::FailFast), ("PERMISSIVE", Mode::Permissive), ("DROPMALFORMED", Mode::DropMalformed)];
        let mode =
            |text: &str| modes.into_iter().find_map(|(name, mode)| text.eq_ignore_ascii_case(name).then_some(mode));
        let mode = options.take("mode", "FAILFAST, PERMISSIVE or DROPMALFORMED", mode)?.unwrap_or(Mode::FailFast);
        let name = |text: &str| Name::new(text).ok().map(|_| text.to_owned());
        let corrupt = options.take("columnNameOfCorruptRecord", "a column's name", name)?;
        let quote = |text: &str| if text.is_empty() { Some(None) } else { ascii_character(text).map(Some) };
        let read = Self {
            format: options.format()?,
            schema: options.take("schema", "columns, as in 'id INT, name STRING'", columns)?,
            hints: options.take("schemaHints", "columns, as in 'id INT, name STRING'", columns)?.unwrap_or_default(),
            fillers: HashMap::new(),
            mode,
            rescued: options.take("rescuedDataColumn", "a column's name", name)?,
            corrupt,
            has_metadata: options.flag("withMetadata")?.unwrap_or(false),
            is_whole_text: options.flag("wholeText")?.unwrap_or(false),
            encoding: options
                .take("encoding charset", "a name such as windows-1252", |name| Encoding::for_label(name.as_bytes()))?,
            separator: options.separator()?,
            quote: options.take("quote", "one ASCII character, or '' for none", quote)?.unwrap_or(Some(b'"')),
            escape: options.character("escape")?,
            header: options.flag("header")?.unwrap_or(true),
            skip_rows: options.take("skipRows", "a number of lines", |text| text.parse().ok())?,
            skips_empty_rows: options.flag("skipEmptyRows")?,
            null: options.take("nullValue", "text", |text| Some(text.to_owned()))?,
            date_formats,
            decimal_point: options
                .take("decimal", "'.' or ','", |text| text.parse().ok().filter(|point| ".,".contains(*point)))?,
            infers_types: options.flag("inferSchema inferColumnTypes")?.unwrap_or(true),
            sample_rows: rows.map_or(SAMPLE_ROWS, |rows| if rows == 0 { u64::MAX } else { rows }),
            multi_line: options.flag("multiLine")?.unwrap_or(true),
            merges_schemas: options.flag("mergeSchema")?.unwrap_or(true),
            has_guarded_formulas: options.flag("escapeFormulas")?,
            given: options,
        };
        read.given.finish().map(|()| read)
    }
}

/// The times of day that are read after a date, as Java patterns.
static TIME_PATTERN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^(('T'|,? )(HH?:mm(:ss(\.S+)?)?|hh?:mm(:ss(\.S+)?)? ?a) ?(X+|x+|Z+|z|'Z')?)?$").ok());

/// The date of a Java pattern. A time of day after it must be in a form that is read anyway.
fn date_pattern(java: &str) -> Option<String> {
    let (date, time) = java.split_at_checked(java.rfind(['y', 'M', 'd'])? + 1)?;
    if !TIME_PATTERN.as_ref()?.is_match(&time.replace(['[', ']'], "")) {
        return None;
    }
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

//! One file to read, on a thread that may block.

use super::faults::Fault;
use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::DataFusionError;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{StreamExt, TryStreamExt};
use lakewarden_functions::errors::{carry, explain_error};
use lakewarden_policies::{Error, ErrorClass, Result};
use lakewarden_sql::FileFormat;
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::files::options::ReadOptions;
use crate::stores::paths::Folder;
use crate::stores::scoped::ScopedStore;

pub(super) const BATCH_ROWS: usize = 8_192;
/// Also ends the search for a closing quote or brace that is missing.
pub(super) const MAX_ROW_BYTES: u64 = 64 << 20;
pub(super) const MAX_COLUMNS: usize = 10_000;
pub(super) const MAX_CHUNK_BYTES: usize = 32 << 20;

pub(super) const NOT_UTF8: &str =
    "this is not UTF-8 text. Save the file as UTF-8, or set an option such as encoding = 'windows-1252'.";
pub(super) const SPANS_LINES: &str = "the row goes on in the next line. Set the option multiLine = true.";

/// Is told each further number of bytes that has been loaded.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;

#[derive(Clone)]
pub struct SourceFile {
    pub store: ScopedStore,
    /// Its location is the way from the store's folder.
    pub meta: ObjectMeta,
    pub place: Folder,
    /// The path or pattern that selected it.
    pub named_by: Arc<str>,
}

/// Some rows of a file, in its own columns.
pub(super) struct Chunk {
    pub(super) columns: Vec<ArrayRef>,
    /// The line that each row starts on, or in Parquet its number, which is 0 if row groups may have been skipped.
    pub(super) lines: Vec<u64>,
    /// Empty unless the options are lenient. What they speak of is NULL in the columns.
    pub(super) faults: Vec<Fault>,
    /// For lenient options and a JSON file, each row as it was written.
    pub(super) objects: Vec<Option<String>>,
}

/// Takes a chunk, and says whether more are wanted.
pub(super) type Sink<'a> = &'a mut dyn FnMut(Chunk) -> Result<bool>;

impl SourceFile {
    fn compressed_name(&self) -> Option<&str> {
        self.place.name().rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gz")).map(|(name, _)| name)
    }

    pub fn format(&self) -> Option<FileFormat> {
        FileFormat::of_file(self.compressed_name().unwrap_or(self.place.name()))
    }

    pub(super) fn is_tsv(&self) -> bool {
        self.compressed_name().unwrap_or(self.place.name()).to_lowercase().ends_with(".tsv")
    }

    pub(super) fn invalid(&self, problem: impl Display) -> Error {
        ErrorClass::InvalidFile.error(format_args!("{}: {problem}", self.place))
    }

    pub(super) fn invalid_at(&self, line: u64, problem: impl Display) -> Error {
        ErrorClass::InvalidFile.error(format_args!("{}, line {line}: {problem}", self.place))
    }

    pub fn unreadable(&self, error: &std::io::Error) -> Error {
        match error.get_ref().and_then(|cause| cause.downcast_ref::<Error>()) {
            Some(ours) => ours.clone(),
            None => self.invalid(error),
        }
    }

    /// Unpacked, if its name ends in `.gz`.
    pub(super) fn bytes(&self, progress: Option<Progress>) -> Result<Box<dyn Read>> {
        let found = Handle::current()
            .block_on(self.store.get(&self.meta.location))
            .map_err(|error| self.store.failed(error))?;
        let is_packed = self.compressed_name().is_some();
        let report = move |bytes: usize| progress.iter().for_each(|progress| progress(bytes as u64));
        Ok(match found.payload {
            GetResultPayload::File(file, _) if !is_packed => Box::new(Counted(file, report)),
            _ => {
                let store = self.store.clone();
                let bytes = found.into_stream().inspect_ok(move |bytes| report(bytes.len()));
                let bytes = bytes.map_err(move |error| carry(store.failed(error))).boxed();
                let packing = if is_packed { FileCompressionType::GZIP } else { FileCompressionType::UNCOMPRESSED };
                let bytes = packing.convert_stream(bytes).map_err(explain_error)?.map_err(|error| match error {
                    DataFusionError::IoError(damage)
                        if damage.get_ref().is_none_or(|cause| !cause.is::<DataFusionError>()) =>
                    {
                        damage
                    }
                    other => std::io::Error::other(explain_error(other)),
                });
                Box::new(SyncIoBridge::new(StreamReader::new(bytes)))
            }
        })
    }

    /// Its bytes as UTF-8, by its byte-order mark or the option `encoding`.
    pub fn text(&self, options: &ReadOptions, progress: Option<Progress>) -> Result<Box<dyn Read>> {
        let (bytes, mut decoder) = (self.bytes(progress)?, DecodeReaderBytesBuilder::new());
        Ok(Box::new(
            decoder.encoding(options.encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes),
        ))
    }
}

struct Counted<R, F>(R, F);

impl<R: Read, F: Fn(usize)> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| self.1(*bytes))
    }
}

/// A value for a message, cut to a length that can be read.
pub(super) fn shown(value: &str) -> String {
    let start: String = value.chars().take(60).collect();
    format!("'{}{}'", start.escape_debug(), if start.len() < value.len() { "…" } else { "" })
}

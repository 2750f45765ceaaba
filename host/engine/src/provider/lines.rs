//! The lines of a reply about a table, in either of the protocol's formats.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_functions::errors::explain_error;
use lakewarden_interceptor::RowCheck;
use lakewarden_policies::{Error, ErrorClass, Result};
use lakewarden_storage::{History, LoggedDefinition, LoggedFile, Role};
use object_store::path::Path;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::provider::links::Links;
use crate::provider::requests::Answer;

const CHUNK_BYTES: usize = 64 << 10;
const MAX_KNOWN_PARTITIONS: usize = 10_000;

/// Python's client ends a line at each of Unicode's line breaks, and JSON by itself escapes only some.
pub fn json_line(value: &Value) -> String {
    let mut line = value.to_string();
    if !line.is_ascii() {
        line = line.replace('\u{85}', r"\u0085").replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029");
    }
    line + "\n"
}

/// What the header `delta-sharing-capabilities` says that the client takes.
pub(crate) struct Capabilities(HashMap<String, Vec<String>>);

impl Capabilities {
    pub(crate) fn parse(header: &str) -> Self {
        let header = header.to_lowercase().replace(' ', "");
        let pairs = header.split(';').filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(key, values)| (key.to_owned(), values.split(',').map(str::to_owned).collect())).collect())
    }

    fn has(&self, key: &str, value: &str) -> bool {
        self.0.get(key).is_some_and(|values| values.iter().any(|known| known == value))
    }

    /// Whether the client would read such a table's own files rightly.
    pub(crate) fn reads(&self, table: &LoggedDefinition) -> bool {
        table.is_plain
            || (self.has("responseformat", "delta")
                && table.features.iter().all(|feature| self.has("readerfeatures", feature)))
    }
}

/// Picks files by their partitions.
#[derive(Default)]
pub(crate) struct Picker {
    /// The partition columns, if there is a test.
    pub(crate) columns: Option<SchemaRef>,
    pub(crate) shared: Option<RowCheck>,
    pub(crate) hinted: Option<RowCheck>,
    pub(crate) known: HashMap<Vec<Option<String>>, bool>,
    pub(crate) limit: Option<u64>,
}

impl Picker {
    fn picks(&mut self, file: &LoggedFile) -> Result<bool> {
        let Some(schema) = &self.columns else { return Ok(true) };
        let values = schema.fields().iter().map(|field| file.partition_values.get(field.name()).cloned().flatten());
        let values: Vec<_> = values.map(|value| value.filter(|value| !value.is_empty())).collect();
        if let Some(known) = self.known.get(&values) {
            return Ok(*known);
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let cells = values.iter().zip(schema.fields()).map(|(value, field)| {
            cast_with_options(&StringArray::from(vec![value.as_deref()]), field.data_type(), &strict)
        });
        let row = cells.collect::<Result<_, _>>().and_then(|cells| RecordBatch::try_new(schema.clone(), cells));
        let passes = |check: &RowCheck| match &row {
            Ok(row) => check.first_failure(row).map(|failure| failure.is_none()),
            Err(error) => Err(explain_error(datafusion::error::DataFusionError::Execution(error.to_string()))),
        };
        let picks = self.shared.as_ref().map_or(Ok(true), passes)?
            && self.hinted.as_ref().is_none_or(|hint| passes(hint).unwrap_or(true));
        if self.known.len() == MAX_KNOWN_PARTITIONS {
            self.known.clear();
        }
        self.known.insert(values, picks);
        Ok(picks)
    }
}

#[expect(clippy::large_enum_variant, reason = "a request has only one")]
pub(crate) enum Files {
    Held(History),
    Changed(Vec<LoggedFile>),
}

pub(crate) struct Lines {
    version: u64,
    in_delta: bool,
    marks_end: bool,
    text: String,
    /// Definitions that are still to be sent, each before the files of its version.
    later: VecDeque<(u64, LoggedDefinition)>,
    /// The ids and URLs of one commit's files. A client pairs a removal with the addition that has its URL.
    commit_links: (u64, HashMap<Path, (String, String)>),
}

impl Lines {
    /// It begins with the protocol and the metadata.
    pub(crate) fn new(client: &Capabilities, table: LoggedDefinition, version: u64) -> Self {
        Self::of_changes(client, version, (version, table), VecDeque::new())
    }

    /// For changes from the version `first` on. It begins with `head`, and the `later` definitions follow among the files.
    pub(crate) fn of_changes(
        client: &Capabilities,
        first: u64,
        head: (u64, LoggedDefinition),
        later: VecDeque<(u64, LoggedDefinition)>,
    ) -> Self {
        let is_simple = head.1.is_plain && head.1.features.is_empty();
        let in_delta = client.has("responseformat", "delta") && !(is_simple && client.has("responseformat", "parquet"));
        let protocol =
            if in_delta { json!({"deltaProtocol": head.1.protocol}) } else { json!({"minReaderVersion": 1}) };
        let (text, marks_end) =
            (json_line(&json!({"protocol": protocol})), client.has("includeendstreamaction", "true"));
        let mut lines = Self { version: first, in_delta, marks_end, text, later, commit_links: Default::default() };
        lines.add_metadata(head);
        lines
    }

    fn add_metadata(&mut self, (version, table): (u64, LoggedDefinition)) {
        let mut metadata = table.metadata;
        let metadata = match metadata.as_object_mut() {
            Some(fields) if !self.in_delta => {
                let configuration = json!({"enableChangeDataFeed": table.has_feed.to_string()});
                fields.extend([("configuration".to_owned(), configuration), ("version".to_owned(), version.into())]);
                metadata
            }
            _ => json!({"deltaMetadata": metadata, "version": version}),
        };
        self.add(json!({"metaData": metadata}));
    }

    fn add_metadata_up_to(&mut self, version: u64) {
        while self.later.front().is_some_and(|(since, _)| *since <= version)
            && let Some(next) = self.later.pop_front()
        {
            self.add_metadata(next);
        }
    }

    fn answer(&self, body: BoxStream<'static, Result<Bytes>>) -> Answer {
        let format = if self.in_delta { "responseformat=delta" } else { "responseformat=parquet" };
        let capabilities = format!("{format}{}", if self.marks_end { ";includeendstreamaction=true" } else { "" });
        Answer { version: self.version, capabilities, body }
    }

    fn add(&mut self, line: Value) {
        self.text += &json_line(&line);
    }

    fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.text).into()
    }

    pub(crate) fn without_files(mut self) -> Answer {
        if self.marks_end {
            self.add(json!({"endStreamAction": {}}));
        }
        let text = self.take();
        self.answer(stream::iter([Ok(text)]).boxed())
    }

    /// The lines are made as the client takes them. After a failure the stream breaks, so that no part passes for the whole.
    pub(crate) fn with_files(mut self, files: Files, mut picker: Picker, links: Links) -> Answer {
        let (sender, mut receiver) = mpsc::channel(1);
        let broken = || ErrorClass::InternalError.error("The list of files broke off.");
        let mut has_ended = false;
        // `None` marks the end. A task that dies sends none.
        let body = stream::poll_fn(move |task| match has_ended {
            true => std::task::Poll::Ready(None),
            false => receiver.poll_recv(task).map(|message: Option<Option<Bytes>>| {
                has_ended = !matches!(message, Some(Some(_)));
                message.ok_or_else(broken).transpose()
            }),
        });
        let answer = self.answer(body.boxed());
        tokio::spawn(async move {
            let expiry = links.expiry();
            let listed = self.list(files, &mut picker, &links, &sender).await;
            match listed {
                Ok(()) if self.marks_end => self.add(json!({"endStreamAction": {"minUrlExpirationTimestamp": expiry}})),
                Ok(()) => {}
                Err(_) => self.add(json!({"endStreamAction": {"errorMessage": broken().message}})),
            }
            if sender.send(Some(self.take())).await.is_ok() && listed.is_ok() {
                let _ = sender.send(None).await;
            }
        });
        answer
    }

    async fn list(
        &mut self,
        files: Files,
        picker: &mut Picker,
        links: &Links,
        sender: &mpsc::Sender<Option<Bytes>>,
    ) -> Result<()> {
        let (table, mut rows);
        let mut files = match files {
            Files::Held(open) => {
                table = open;
                table.held_files()
            }
            Files::Changed(files) => stream::iter(files).map(Ok).boxed(),
        };
        rows = 0_u64;
        while picker.limit.is_none_or(|limit| rows < limit)
            && let Some(file) = files.try_next().await?
        {
            self.add_metadata_up_to(file.commit.map_or(0, |(version, _)| version));
            if picker.picks(&file)? {
                rows = rows.saturating_add(picker.limit.and_then(|_| file.rows()).unwrap_or_default());
                self.add_file(file, links).await?;
            }
            if self.text.len() >= CHUNK_BYTES {
                sender.send(Some(self.take())).await.map_err(|_| Error::cancelled())?;
            }
            tokio::task::consume_budget().await;
        }
        self.add_metadata_up_to(u64::MAX);
        Ok(())
    }

    async fn link(&mut self, file: &LoggedFile, links: &Links) -> Result<(String, String)> {
        let (path, (commit, known)) = (file.path()?, &mut self.commit_links);
        let Some((version, _)) = file.commit else { return links.to(&path).await };
        if std::mem::replace(commit, version) != version {
            known.clear();
        }
        let link = links.to(&path).await?;
        Ok(known.entry(path).or_insert(link).clone())
    }

    async fn add_file(&mut self, file: LoggedFile, links: &Links) -> Result<()> {
        let (expiry, (id, url)) = (links.expiry(), self.link(&file, links).await?);
        let mut entry = serde_json::Map::from_iter([
            ("id".to_owned(), id.into()),
            ("expirationTimestamp".to_owned(), expiry.into()),
        ]);
        let mut set = |key: &str, value: Value| drop((!value.is_null()).then(|| entry.insert(key.to_owned(), value)));
        let (version, time) = file.commit.unzip();
        set("version", version.into());
        set("timestamp", time.into());
        set("size", file.size.into());
        let (in_parquet, in_delta) = match file.role {
            Role::Held => ("file", "add"),
            Role::Added => ("add", "add"),
            Role::Removed => ("remove", "remove"),
            Role::Changes => ("cdf", "cdc"),
        };
        if !self.in_delta {
            if file.vector.is_some() {
                return Err(ErrorClass::DeltaError
                    .error("A file has a deletion vector that the table's protocol does not allow."));
            }
            let values = file.partition_values.into_iter().map(|(key, value)| (key, value.unwrap_or_default()));
            set("partitionValues", values.collect());
            set("url", url.into());
            set("stats", file.stats.into());
            self.add(json!({in_parquet: entry}));
            return Ok(());
        }
        let mut vector = file.vector.clone();
        if let Some((vector, path)) = vector.as_mut().zip(file.vector_path()?) {
            let (id, url) = links.to(&path).await?;
            (vector.storage_type, vector.path_or_inline_dv) = (deltalake::kernel::StorageType::AbsolutePath, url);
            set("deletionVectorFileId", id.into());
        }
        let mut action = json!({
            "path": url,
            "partitionValues": file.partition_values,
            "size": file.size,
            "dataChange": file.role != Role::Changes,
            "modificationTime": (in_delta == "add").then(|| time.unwrap_or_default()),
            "extendedFileMetadata": (file.role == Role::Removed).then_some(true),
            "stats": file.stats,
            "deletionVector": vector,
        });
        action.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        set("deltaSingleAction", json!({in_delta: action}));
        self.add(json!({"file": entry}));
        Ok(())
    }
}

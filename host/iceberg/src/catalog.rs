//! The three things that a client does: it loads a table, plans a scan, and reads a file.

use std::io::SeekFrom;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::request::Parts;
use lakewarden_engine::sharing::SharedBytes;
use lakewarden_engine::{Engine, Outcome, Session, Survey};
use lakewarden_policies::sql::backticked;
use lakewarden_policies::{Error, ErrorClass, FullName, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use crate::data_files::{DataFile, write_data_files};
use crate::filter::{condition, residual};
use crate::keys::{Keys, not_these_keys};
use crate::manifests::write_manifests;
use crate::metadata::table_metadata;
use crate::schema::Columns;
use crate::signature::header;
use crate::snapshot::{BUCKET, MANIFEST_LIST, METADATA, Snapshot, scope_of};
use crate::store::SnapshotStore;
use crate::unwritten;

/// Lists a snapshot's data files, for scan planning.
const FILES: &str = "files.json";
const READ_BYTES: usize = 1 << 20;

/// Serves the tables and views of one engine.
pub struct Catalog {
    engine: Engine,
    limit: u64,
    key_seconds: u32,
}

/// The body of a request to plan a scan. Its other fields are hints, which whole files without statistics satisfy.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ScanRequest {
    snapshot_id: Option<i64>,
    start_snapshot_id: Option<i64>,
    end_snapshot_id: Option<i64>,
    filter: Option<Value>,
}

/// A request for a file, from the holder of good keys.
pub struct KeyHolder {
    /// That for which the keys were made.
    pub session: Session,
    keys: Keys,
}

fn no_such_file<E>(_: E) -> Error {
    ErrorClass::NotFound("FILE").error("The snapshot has no such file, or has been removed. Load the table again.")
}

impl Catalog {
    /// `limit` bounds the bytes of all snapshots together.
    pub fn new(engine: Engine, limit: u64, key_seconds: u32) -> Self {
        Self { engine, limit, key_seconds }
    }

    fn store(&self) -> Result<SnapshotStore> {
        Ok(SnapshotStore { root: self.engine.folder_for_copies()?, limit: self.limit })
    }

    /// Removes the snapshots that nobody has read for an hour. It blocks.
    pub fn remove_unused(&self) -> Result<()> {
        self.store().map(|store| store.remove_unused())
    }

    /// The answer to `loadTable`. `endpoint` is the URL of this server, and a first read can take as long as `patience`.
    pub async fn load(&self, session: &Session, table: &FullName, endpoint: &str, patience: Duration) -> Result<Value> {
        let survey = session.survey("loadIcebergTable", table).await?;
        let (columns, snapshot) = (Columns::of(&survey.schema)?, Snapshot::current(&survey));
        self.store()?;
        let keys = Keys::new(table.clone(), scope_of(&survey), self.key_seconds);
        let config = json!({
            "s3.endpoint": endpoint,
            "s3.path-style-access": "true",
            "s3.region": "us-east-1",
            "client.region": "us-east-1",
            "s3.request-timeout": patience.as_secs().to_string(),
            "s3.access-key-id": keys.id,
            "s3.secret-access-key": keys.secret,
            "s3.session-token": session.delegate(&keys)?,
            "s3.session-token-expires-at-ms": (keys.expires_at * 1_000).to_string(),
        });
        let metadata = table_metadata(survey.id, &columns, &snapshot, keys.made_at);
        Ok(json!({"metadata-location": snapshot.url(METADATA), "metadata": metadata, "config": config}))
    }

    /// The answer to `planTableScan`. It writes only the rows that the filter leaves, unless all are there already.
    pub async fn plan(&self, session: &Session, table: &FullName, scan: ScanRequest) -> Result<Value> {
        let survey = session.survey("planIcebergScan", table).await?;
        if scan.start_snapshot_id.or(scan.end_snapshot_id).is_some() {
            bail!(
                UnsupportedStatement,
                "A table has one snapshot here, so there are no changes between snapshots to scan."
            );
        }
        let Some(whole) =
            scan.snapshot_id.map_or(Some(Snapshot::current(&survey)), |id| Snapshot::with_id(&survey, id))
        else {
            bail!(
                InvalidArgument,
                "There is no such snapshot, or its columns or policies have changed. Load the table again."
            );
        };
        let (store, columns) = (self.store()?, Columns::of(&survey.schema)?);
        let condition = scan
            .filter
            .as_ref()
            .filter(|_| !store.touch(&whole.folder))
            .and_then(|filter| condition(filter, &columns.arrow));
        let snapshot = condition.as_ref().map_or(whole.clone(), |condition| whole.part(condition));
        write_if_missing(&store, session, table, &survey, &snapshot, condition).await?;
        let files = tokio::fs::read(store.root.join(&snapshot.folder).join(FILES)).await.map_err(no_such_file)?;
        // Without a residual filter, pyiceberg counts every row of a file as a match.
        let residual = scan.filter.map_or(json!(true), residual);
        let task = |file: DataFile| {
            let data_file = json!({
                "content": "data", "spec-id": 0, "partition": [], "file-format": "parquet",
                "file-path": snapshot.url(&file.name), "record-count": file.rows, "file-size-in-bytes": file.bytes,
            });
            json!({"data-file": data_file, "residual-filter": residual})
        };
        let tasks = serde_json::from_slice::<Vec<DataFile>>(&files).map_err(unwritten)?.into_iter().map(task);
        Ok(
            json!({"status": "completed", "plan-id": uuid::Uuid::new_v4().to_string(), "file-scan-tasks": tasks.collect::<Vec<_>>()}),
        )
    }

    /// Checks the keys and the signature of a request to the S3-style endpoint.
    pub fn admit(&self, request: &Parts) -> Result<KeyHolder> {
        Keys::of(&self.engine, request).map(|(session, keys)| KeyHolder { session, keys })
    }

    /// Decides the read again, and gives the file only if the principal would get it under the same terms today.
    pub async fn read(&self, KeyHolder { session, keys }: KeyHolder, request: &Parts) -> Result<SharedBytes> {
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let (folder, file) = match request.uri.path().split('/').collect::<Vec<_>>()[..] {
            ["", BUCKET, folder, file] if folder.starts_with(&keys.scope) && is_plain(folder) && is_plain(file) => {
                (folder, file)
            }
            _ => return Err(not_these_keys()),
        };
        let survey = session.survey_again("readIcebergFile", &keys.table).await.ok();
        let survey = survey.filter(|survey| scope_of(survey) == keys.scope).ok_or_else(not_these_keys)?;
        let (store, range) = (self.store()?, header(request, "range"));
        match (Snapshot::in_folder(&survey, folder), file) {
            (Some(snapshot), METADATA) => {
                let metadata = table_metadata(survey.id, &Columns::of(&survey.schema)?, &snapshot, keys.made_at);
                let bytes = Bytes::from(metadata.to_string());
                let (size, range) = (bytes.len() as u64, SharedBytes::part(range, bytes.len() as u64));
                let part =
                    range.clone().map_or(Some(&bytes[..]), |range| bytes.get(range.start as usize..range.end as usize));
                let body = stream::iter([Ok(Bytes::copy_from_slice(part.unwrap_or_default()))]).boxed();
                return Ok(SharedBytes { size, range, body });
            }
            (Some(snapshot), MANIFEST_LIST) => {
                write_if_missing(&store, &session, &keys.table, &survey, &snapshot, None).await?
            }
            _ => drop(store.touch(folder)),
        }
        let mut file = tokio::fs::File::open(store.root.join(folder).join(file)).await.map_err(no_such_file)?;
        let size = file.metadata().await.map_err(unwritten)?.len();
        let range = SharedBytes::part(range, size);
        let part = range.clone().unwrap_or(0..size);
        file.seek(SeekFrom::Start(part.start.min(size))).await.map_err(unwritten)?;
        let body = ReaderStream::with_capacity(file.take(part.end.saturating_sub(part.start)), READ_BYTES);
        Ok(SharedBytes { size, range, body: body.map_err(unwritten).boxed() })
    }
}

async fn write_if_missing(
    store: &SnapshotStore,
    session: &Session,
    table: &FullName,
    survey: &Survey,
    snapshot: &Snapshot,
    condition: Option<String>,
) -> Result<()> {
    if store.touch(&snapshot.folder) {
        return Ok(());
    }
    let name = table.0.iter().map(|part| backticked(part.as_str())).collect::<Vec<_>>().join(".");
    let query = format!("SELECT * FROM {name}{}", condition.map(|sql| format!(" WHERE {sql}")).unwrap_or_default());
    let Outcome::Rows(mut rows) = session.fork().sql(&query).await? else {
        bail!(InternalError, "A query gave no rows.")
    };
    let columns = Columns::of(&survey.schema)?;
    // The query was decided later than the survey.
    if session.survey_again("readIcebergFile", table).await?.terms != survey.terms
        || Columns::of(&rows.schema())?.json != columns.json
    {
        bail!(ConcurrentWrite, "The table's columns or policies have just changed. Load the table again.");
    }
    let (store, snapshot) = (store.clone(), snapshot.clone());
    // The rows stay with this future, so that the query ends when the client leaves. `None` is their true end.
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let write = tokio::task::spawn_blocking(move || {
        let batches = std::iter::from_fn(|| receiver.blocking_recv().unwrap_or(Some(Err(Error::cancelled()))));
        let written = store.begin(&snapshot.folder)?;
        let files = write_data_files(written.path(), &columns.arrow, batches, || store.make_room(&written))?;
        write_manifests(written.path(), &snapshot, &columns, &files)?;
        std::fs::write(written.path().join(FILES), json!(files).to_string()).map_err(unwritten)?;
        store.finish(&written, &snapshot.folder)
    });
    loop {
        let batch = rows.next().await;
        let is_last = !matches!(batch, Some(Ok(_)));
        if sender.send(batch).await.is_err() || is_last {
            break write.await.map_err(unwritten)?;
        }
    }
}

//! Tries what a table needs of a store.

use futures::TryFutureExt;
use lakewarden_policies::Result;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

use crate::stores::failures::io_error;
use crate::stores::scoped::ScopedStore;

/// Each operation with its outcome, or `None` where it was not tried. The file that it writes is removed.
pub async fn probe(store: &ScopedStore, writes: bool) -> Vec<(&'static str, Option<Result<()>>)> {
    let file = Path::from(format!("_lakewarden_validate_{}", uuid::Uuid::new_v4().simple()));
    let outcome = |result: object_store::Result<()>| Some(result.map_err(|error| store.failed(error)));
    let listed = store.some_files("", 1).await;
    let written = if writes { outcome(store.put(&file, "probe".into()).await.map(drop)) } else { None };
    let is_written = written == Some(Ok(()));
    let readable = if is_written { Some(&file) } else { listed.iter().flatten().map(|found| &found.location).next() };
    let (mut read, mut exclusive, mut deleted) = (None, None, None);
    if let Some(readable) = readable {
        read = outcome(store.get(readable).await.map(drop));
    }
    if is_written {
        exclusive = match store.put_opts(&file, "again".into(), PutMode::Create.into()).await {
            Err(Error::AlreadyExists { .. }) => Some(Ok(())),
            Ok(_) => Some(Err(io_error(
                &store.folder,
                "the store ignores conditional writes, so two writers can lose rows.",
            ))),
            Err(error) => outcome(Err(error)),
        };
        // A store may drop the connection on which it has refused a write.
        deleted = outcome(store.delete(&file).or_else(|_| store.delete(&file)).await);
    }
    vec![
        ("LIST", Some(listed.map(drop))),
        ("READ", read),
        ("WRITE", written),
        ("CONDITIONAL WRITE", exclusive),
        ("DELETE", deleted),
    ]
}

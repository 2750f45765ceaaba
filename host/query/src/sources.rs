//! From a table's record to its source. A new kind of source gets a variant here.

use std::sync::Arc;

use lakewarden_connectors::SharingSource;
use lakewarden_metastore::outdated;
use lakewarden_policies::*;
use lakewarden_storage::{
    DeltaFolder, DeltaSource, Folder, PendingCommit, ScopedStore, TableLock, TableSnapshot, TableSource,
};
use serde::{Deserialize, Serialize};

use crate::locations::folder_of;
use crate::providers::client_of;
use crate::scoped_stores::{credential_for, store_with};
use crate::stores::Stores;

/// Where a table's rows are. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceSpec {
    /// A local folder has no storage credential.
    Delta { url: String, credential: Option<ObjectId> },
    /// `name` is the share, the schema and the table, as the provider spells them.
    Share { provider: ObjectId, name: [String; 3] },
}

pub(crate) fn source_spec(stores: &Stores, table: &Securable) -> Result<SourceSpec> {
    let Some(details) = table.table() else { bail!(InvalidArgument, "The {table} has no files of its own.") };
    Ok(match (&details.shared_as, table.catalog().and_then(|catalog| catalog.foreign_share())) {
        (Some([schema, name]), Some((provider, share))) => {
            SourceSpec::Share { provider: *provider, name: [share, schema, name].map(String::clone) }
        }
        (Some(_), None) => bail!(InternalError, "The {table} has no provider."),
        (None, _) => {
            let folder = folder_of(stores, details)?;
            SourceSpec::Delta { credential: credential_for(stores.store(), &folder.url, &folder)?, url: folder.url }
        }
    })
}

/// If it `may_share`, it can give a snapshot that other statements have too.
pub(crate) async fn open_source(
    stores: &Stores,
    table: ObjectId,
    source: &SourceSpec,
    version: Option<u64>,
    may_share: bool,
) -> Result<Arc<dyn TableSnapshot>> {
    match source {
        SourceSpec::Delta { url, credential } => {
            open_delta(stores, table, store_with(stores, *credential, Folder::stored(url)?)?, version, may_share).await
        }
        SourceSpec::Share { provider, name } => {
            let client = client_of(stores, &*stores.store().object(*provider)?)?;
            SharingSource { client, name: name.clone() }.open(version).await
        }
    }
}

async fn open_delta(
    stores: &Stores,
    table: ObjectId,
    store: ScopedStore,
    version: Option<u64>,
    may_share: bool,
) -> Result<Arc<dyn TableSnapshot>> {
    let (work, lock) = (stores.tables(), TableLock::of(&stores.resources().home, table));
    let is_pinned = work.staged.as_ref().is_some_and(|staged| staged.is_pinned(table));
    if !is_pinned {
        work.opened().insert(table);
        if let Some(last) = stores.store().table_commit(table)? {
            // That transaction may also have changed a table which this one has pinned from before it.
            if work.staged.as_ref().and_then(|staged| staged.pinned_since()).is_some_and(|since| last.version > since) {
                return Err(outdated());
            }
            if let Some(pending) = last.pending {
                let _held = lock.hold().await?;
                roll_forward(&DeltaFolder::new(store.clone())?, &pending).await?;
            }
        }
    }
    let staging = work.staged.as_ref().map(|staged| staged.staging(table, store.clone(), stores.store().version()));
    let source = match &staging {
        _ if may_share && !is_pinned => DeltaSource::Shared(store, stores.resources().snapshots.clone(), table),
        Some(staging) => DeltaSource::Staged(staging.clone()),
        None => DeltaSource::Own(store.with_commit_check(stores.commit_check()).with_table_lock(lock)),
    };
    let open = source.open(version).await?;
    staging.iter().filter(|_| work.repeats_reads && version.is_none()).for_each(|staging| staging.pin(open.version()));
    Ok(open)
}

/// Puts the commit of a transaction that has landed into the log, unless it is there. The caller holds the table's lock.
pub async fn roll_forward(folder: &DeltaFolder, pending: &str) -> Result<()> {
    folder.publish(&PendingCommit::from_json(pending)?).await.map_err(|error| match error.class {
        ErrorClass::ConcurrentWrite => ErrorClass::DeltaError.error(
            "A transaction has landed, and another engine made a conflicting change before this table's log had it. \
             To use the table without that transaction, drop it and register its folder again.",
        ),
        _ => error,
    })
}

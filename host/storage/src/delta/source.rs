//! A Delta table in a folder, as a source.

use std::sync::Arc;

use async_trait::async_trait;
use lakewarden_policies::{ObjectId, Result};

use crate::delta::cache::SnapshotCache;
use crate::delta::snapshot::{AsOf, DeltaFolder, History};
use crate::delta::staged::Staging;
use crate::source::{TableSnapshot, TableSource};
use crate::stores::scoped::ScopedStore;

pub enum DeltaSource {
    /// For a statement that writes nothing: the snapshots that statements share, and this table's key among them.
    Shared(ScopedStore, SnapshotCache, ObjectId),
    Own(ScopedStore),
    Staged(Staging),
}

#[async_trait]
impl TableSource for DeltaSource {
    async fn open(&self, version: Option<u64>) -> Result<Arc<dyn TableSnapshot>> {
        let newest = match self {
            Self::Shared(store, cache, table) => cache.open(*table, store.clone()).await?,
            Self::Own(store) => DeltaFolder::new(store.clone())?.open().await?,
            Self::Staged(staging) => staging.folder().await?.open().await?,
        };
        Ok(Arc::new(match version.filter(|version| *version != newest.version()) {
            Some(version) => History(newest).as_of(AsOf::Version(version)).await?.0,
            None => newest,
        }))
    }
}

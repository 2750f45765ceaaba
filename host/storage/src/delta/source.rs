//! A Delta table in a folder, as a source.

use std::sync::Arc;

use async_trait::async_trait;
use lakewarden_policies::{ObjectId, Result};

use crate::delta::cache::SnapshotCache;
use crate::delta::snapshot::{AsOf, DeltaFolder, History};
use crate::source::{TableSnapshot, TableSource};
use crate::stores::scoped::ScopedStore;

pub struct DeltaSource {
    pub store: ScopedStore,
    /// For a statement that writes nothing: the snapshots that statements share, and this table's key among them.
    pub cache: Option<(SnapshotCache, ObjectId)>,
}

#[async_trait]
impl TableSource for DeltaSource {
    async fn open(&self, version: Option<u64>) -> Result<Arc<dyn TableSnapshot>> {
        let newest = match &self.cache {
            Some((cache, table)) => cache.open(*table, self.store.clone()).await?,
            None => DeltaFolder::new(self.store.clone())?.open().await?,
        };
        Ok(Arc::new(match version.filter(|version| *version != newest.version()) {
            Some(version) => History(newest).as_of(AsOf::Version(version)).await?.0,
            None => newest,
        }))
    }
}

//! The footers of Parquet files, kept from one query to the next.
//!
//! DataFusion knows a file only by its path inside a store, its size and its time. Two tables can agree in all three,
//! and one would then be read by the other's footer. So a statement has no cache, and each kept snapshot has its own keys.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::common::{HashMap, Result, TableReference};
use datafusion::execution::cache::cache_manager::{
    CacheManager, CacheManagerConfig, CachedFileMetadataEntry as Footer,
};
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheEntryInfo};
use object_store::path::{Path, PathPart};

/// For all tables together. Past it, the footer that was used longest ago goes.
const MAX_BYTES: usize = 64 << 20;

static FOOTERS: LazyLock<DefaultCache<Path, Footer>> = LazyLock::new(|| DefaultCache::new(MAX_BYTES));

pub fn no_caches() -> CacheManagerConfig {
    CacheManagerConfig::default()
        .with_metadata_cache_limit(0)
        .with_file_statistics_cache_limit(0)
        .with_list_files_cache_limit(0)
}

/// A part of the cache that no other caller gets.
pub(crate) fn own_footers() -> Result<Arc<CacheManager>> {
    let own = Own(uuid::Uuid::new_v4().simple().to_string());
    CacheManager::try_new(&no_caches().with_file_metadata_cache(Some(Arc::new(own))))
}

struct Own(String);

impl Own {
    fn key(&self, file: &Path) -> Path {
        [PathPart::from(self.0.as_str())].into_iter().chain(file.parts()).collect()
    }
}

impl Cache<Path, Footer> for Own {
    fn get(&self, file: &Path) -> Option<Footer> {
        FOOTERS.get(&self.key(file))
    }

    fn put(&self, file: &Path, footer: Footer) -> Option<Footer> {
        FOOTERS.put(&self.key(file), footer)
    }

    fn remove(&self, file: &Path) -> Option<Footer> {
        FOOTERS.remove(&self.key(file))
    }

    fn contains_key(&self, file: &Path) -> bool {
        FOOTERS.contains_key(&self.key(file))
    }

    fn list_entries(&self) -> HashMap<Path, CacheEntryInfo<Footer>> {
        let (entries, prefix) = (FOOTERS.list_entries().into_iter(), self.key(&Path::default()));
        entries.filter_map(|(key, entry)| Some((key.prefix_match(&prefix)?.collect(), entry))).collect()
    }

    fn len(&self) -> usize {
        self.list_entries().len()
    }

    fn clear(&self) {
        self.list_entries().keys().for_each(|file| drop(self.remove(file)));
    }

    fn name(&self) -> String {
        "footers".to_owned()
    }

    fn cache_limit(&self) -> usize {
        MAX_BYTES
    }

    fn cache_ttl(&self) -> Option<Duration> {
        None
    }

    // One table changes none of the shared settings, and a path belongs to no named table.
    fn update_cache_limit(&self, _: usize) {}

    fn update_cache_ttl(&self, _: Option<Duration>) {}

    fn drop_table_entries(&self, _: &TableReference) -> Result<()> {
        Ok(())
    }
}

//! A provider's table as a source. It can only be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use lakewarden_metastore::digest;
use lakewarden_policies::{Column, ReadGrant, Result};
use lakewarden_storage::{DeltaSnapshot, TableSnapshot, TableSource};

use crate::sharing::client::SharingClient;
use crate::sharing::files::snapshot_of;

pub struct SharingSource {
    pub client: SharingClient,
    /// The share, the schema and the table, as the provider spells them.
    pub name: [String; 3],
}

impl SharingSource {
    /// The table's columns and those that it is partitioned by. It asks for no file.
    pub async fn describe(&self) -> Result<(Vec<Column>, Vec<String>)> {
        let table =
            snapshot_of(self.client.clone(), self.name.clone(), self.client.metadata(&self.name).await?).await?;
        Ok((table.columns(), table.partition_columns()))
    }
}

#[async_trait]
impl TableSource for SharingSource {
    async fn open(&self, version: Option<u64>) -> Result<Arc<dyn TableSnapshot>> {
        let mut listed = self.client.files(&self.name, None).await?;
        // A table that is shared without its history cannot be asked for by version, even for the newest.
        if version.is_some_and(|version| version != listed.version) {
            listed = self.client.files(&self.name, version).await?;
        }
        let mut files: Vec<_> = listed.files.iter().map(|file| file.id.as_str()).collect();
        files.sort_unstable();
        let (version, fingerprint) = (listed.version, digest(format!("{} {files:?}", listed.version).as_bytes()));
        let table = snapshot_of(self.client.clone(), self.name.clone(), listed).await?;
        Ok(Arc::new(SharedSnapshot { table, version, fingerprint }))
    }
}

struct SharedSnapshot {
    /// Its log is made up, and always has the version 0.
    table: DeltaSnapshot,
    version: u64,
    fingerprint: String,
}

impl TableSnapshot for SharedSnapshot {
    fn version(&self) -> u64 {
        self.version
    }

    fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn columns(&self) -> Vec<Column> {
        self.table.columns()
    }

    fn partition_columns(&self) -> Vec<String> {
        self.table.partition_columns()
    }

    fn properties(&self) -> BTreeMap<String, String> {
        self.table.properties()
    }

    fn scan(&self, grant: &ReadGrant) -> Result<Arc<dyn TableProvider>> {
        self.table.scan(grant)
    }
}

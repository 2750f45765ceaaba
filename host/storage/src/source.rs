//! Where a table's rows come from. Reading is required of every source, and the other abilities are optional.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use lakewarden_policies::{Column, ReadGrant, Result};

use crate::delta::snapshot::{DeltaSnapshot, History, Maintenance};

#[async_trait]
pub trait TableSource: Send + Sync {
    /// Opens that version of the table, or with `None` the newest.
    async fn open(&self, version: Option<u64>) -> Result<Arc<dyn TableSnapshot>>;
}

/// One version of a table. Its rows can be had only with a [`ReadGrant`].
///
/// ```compile_fail,E0061
/// fn rows(table: &dyn lakewarden_storage::TableSnapshot) {
///     table.scan();
/// }
/// ```
pub trait TableSnapshot: Send + Sync {
    fn version(&self) -> u64;

    /// A text that differs whenever the rows may differ.
    fn fingerprint(&self) -> String;

    fn schema(&self) -> SchemaRef;

    /// Its columns, without tags and masks.
    fn columns(&self) -> Vec<Column>;

    fn partition_columns(&self) -> Vec<String>;

    fn properties(&self) -> BTreeMap<String, String>;

    /// Its raw rows. A plan that holds them passes the verifier only if the gate has governed them.
    fn scan(&self, grant: &ReadGrant) -> Result<Arc<dyn TableProvider>>;

    /// What a write can build on.
    fn writable(&self) -> Option<&DeltaSnapshot> {
        None
    }

    fn history(&self) -> Option<History> {
        None
    }

    fn maintenance(&self) -> Option<Maintenance> {
        None
    }
}

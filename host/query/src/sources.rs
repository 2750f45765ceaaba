//! From a table's record to its source. A new kind of source gets a variant here.

use lakewarden_connectors::SharingSource;
use lakewarden_policies::*;
use lakewarden_storage::{DeltaSource, Folder, TableSource};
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

/// With a `cache_key`, the source may give a snapshot that other statements share.
pub(crate) fn connect(
    stores: &Stores,
    source: &SourceSpec,
    cache_key: Option<ObjectId>,
) -> Result<Box<dyn TableSource>> {
    Ok(match source {
        SourceSpec::Delta { url, credential } => {
            let store = store_with(stores, *credential, Folder::stored(url)?)?;
            Box::new(match cache_key {
                Some(table) => DeltaSource { store, cache: Some((stores.resources().snapshots.clone(), table)) },
                None => DeltaSource { store: store.with_commit_check(stores.commit_check()), cache: None },
            })
        }
        SourceSpec::Share { provider, name } => Box::new(SharingSource {
            client: client_of(stores, &*stores.store().object(*provider)?)?,
            name: name.clone(),
        }),
    })
}

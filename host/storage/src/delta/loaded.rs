//! The files that `COPY INTO` has loaded into a table.
//!
//! They are in a chain of lists, none of which ever changes or goes, so each version of the table keeps its own.
//! A list is under half as long as the one before it, which keeps the chain short and the lists' sum small.

use std::collections::BTreeSet;

use futures::TryFutureExt;
use lakewarden_policies::{Result, bail};
use object_store::path::Path;
use object_store::{GetResult, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::stores::scoped::ScopedStore;

#[derive(Default, Serialize, Deserialize)]
struct List {
    /// The id of the list that goes on from this one, or 0.
    #[serde(default)]
    rest: i64,
    urls: BTreeSet<String>,
}

pub struct Loaded {
    /// Each with its id, the newest first.
    lists: Vec<(i64, List)>,
    new: BTreeSet<String>,
}

fn path(id: i64) -> Path {
    format!("_lakewarden/loaded-{id}.v1.json").into()
}

impl Loaded {
    /// From the id of the newest list, which is 0 for a table that has loaded nothing.
    pub async fn read(store: &ScopedStore, mut id: i64, may_be_lost: bool) -> Result<Self> {
        let mut lists: Vec<(i64, List)> = Vec::new();
        while id != 0 && lists.iter().all(|(seen, _)| *seen != id) {
            let list: List = match store.get(&path(id)).and_then(GetResult::bytes).await {
                Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| store.failed(error))?,
                Err(object_store::Error::NotFound { .. }) if may_be_lost => {
                    lists.clear();
                    break;
                }
                Err(object_store::Error::NotFound { .. }) => bail!(
                    DeltaError,
                    "The table's list of loaded files is gone. COPY_OPTIONS ('force' = 'true') loads every file and begins a new one."
                ),
                Err(error) => return Err(store.failed(error)),
            };
            lists.push((std::mem::replace(&mut id, list.rest), list));
        }
        Ok(Self { lists, new: BTreeSet::new() })
    }

    /// Whether the file is new.
    pub fn insert(&mut self, url: &str) -> bool {
        self.lists.iter().all(|(_, list)| !list.urls.contains(url)) && self.new.insert(url.to_owned())
    }

    /// Gives the id of the newest list.
    pub async fn write(self, store: &ScopedStore) -> Result<i64> {
        let mut newest = List { rest: 0, urls: self.new };
        for (id, list) in self.lists {
            if list.urls.len() > 2 * newest.urls.len() {
                newest.rest = id;
                break;
            }
            newest.urls.extend(list.urls);
        }
        let id = (uuid::Uuid::new_v4().as_u64_pair().1 >> 1).cast_signed();
        let text = serde_json::json!(newest).to_string();
        store.put(&path(id), text.into()).await.map(|_| id).map_err(|error| store.failed(error))
    }
}

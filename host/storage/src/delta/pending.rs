//! A transaction's commit to one table, which any process can put into the log, and only once.

use super::conflicts::Reads;
use super::stamps::Stamps;
use deltalake::kernel::Action;
use deltalake::logstore::get_actions;
use lakewarden_policies::{ErrorClass, Result};
use serde::{Deserialize, Serialize};

use crate::delta::commit::{Checkpoints, Terms, id_of};
use crate::delta::snapshot::DeltaFolder;

/// Its JSON is part of the metastore's format.
#[derive(Serialize, Deserialize)]
pub struct PendingCommit {
    /// No commit up to this version conflicts with it.
    pub(crate) after: u64,
    pub(crate) reads: Reads,
    pub(crate) checkpoints: Checkpoints,
    #[serde(default)]
    pub(crate) stamps: Stamps,
    pub(crate) text: String,
}

impl PendingCommit {
    pub fn from_json(text: &str) -> Result<Self> {
        serde_json::from_str(text)
            .map_err(|_| ErrorClass::MetastoreError.error("The record of a transaction cannot be read."))
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    fn actions(&self, folder: &DeltaFolder) -> Result<Vec<Action>> {
        get_actions(self.after, &self.text.clone().into()).map_err(|error| folder.failed(error))
    }
}

impl DeltaFolder {
    /// Fails on a conflict. Afterwards the commit counts as made, so only a change of the same files can stop it.
    pub async fn prepare(&self, commit: &mut PendingCommit) -> Result<()> {
        let next = self.first_free(commit.after + 1, &commit.actions(self)?, commit.reads, &Terms::default()).await?;
        (commit.after, commit.reads) = (next - 1, Reads::Nothing);
        Ok(())
    }

    async fn holds(&self, commit: &PendingCommit) -> Result<bool> {
        let own = commit.actions(self)?;
        for file in self.log_from(commit.after + 1).await?.iter().filter(|file| file.is_commit) {
            if self.commit_at(file.version).await?.is_some_and(|found| id_of(&found) == id_of(&own)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The caller holds the table's lock. If it has lost that, the commit still lands only once.
    pub async fn publish(&self, commit: &PendingCommit) -> Result<()> {
        if self.holds(commit).await? {
            return Ok(());
        }
        let (actions, terms) =
            (commit.actions(self)?, Terms { may_be_there: true, stamps: commit.stamps, ..Terms::default() });
        match self.append_to_log(Some(commit.after), &actions, commit.text.clone(), commit.reads, &terms).await {
            Ok(version) => self.checkpoint_if_due(version, commit.checkpoints, false).await,
            Err(error) if error.class == ErrorClass::ConcurrentWrite && self.holds(commit).await? => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

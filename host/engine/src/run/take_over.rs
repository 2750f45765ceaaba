//! A restored home changes nothing outside its own folder until it takes over, since the live home may still use that storage.

use lakewarden_policies::*;

use super::Run;
use crate::Done;
use crate::storage::Folder;

impl Run {
    /// Why this home may not write to a folder, if it may not.
    pub(super) fn refusal_before_take_over(&self, folder: &Folder) -> Result<Option<Error>> {
        if !self.store().is_restored()? || folder.url.starts_with(&Folder::on_disk(&self.engine.home)?.url) {
            return Ok(None);
        }
        Ok(Some(ErrorClass::PermissionDenied.error(
            "This home was restored from a backup, and changes nothing outside its own folder. \
             Once the original home is out of use, an admin can run: ALTER METASTORE TAKE OVER",
        )))
    }

    pub(super) fn take_over(&self, with_tokens: bool) -> Result<Done> {
        if !self.store().is_restored()? {
            bail!(InvalidArgument, "This home was not restored from a backup, or has taken over already.");
        }
        self.store().take_over(with_tokens)?;
        // The original home may have brought one of them back after the backup.
        Ok(match self.store().restart_undrop_period()? {
            0 => Done::default(),
            count => Done::notice(format!(
                "{count} dropped table(s) in managed locations can be brought back for another 7 days. See SHOW TABLES DROPPED."
            )),
        })
    }
}

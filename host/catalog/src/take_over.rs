//! Makes a restored home the live one.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use crate::authorized::Authorized;
use crate::done::Done;
use crate::right;

pub fn take_over(store: &Transaction, _: &Authorized<right::AccountAdmin>, with_tokens: bool) -> Result<Done> {
    if !store.is_restored()? {
        bail!(InvalidArgument, "This home was not restored from a backup, or has taken over already.");
    }
    store.take_over(with_tokens)?;
    // The original home may have brought one of them back after the backup.
    Ok(match store.restart_undrop_period()? {
        0 => Done::default(),
        count => Done::notice(format!(
            "{count} dropped table(s) in managed locations can be brought back for another 7 days. See SHOW TABLES DROPPED."
        )),
    })
}

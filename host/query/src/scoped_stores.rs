//! Opens a folder with its location's own credential.

use lakewarden_audit::Audited;
use lakewarden_interceptor::Unrestricted;
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_storage::{AwsKeys, Folder, ScopedStore, vend_keys};

use crate::credentials::unsealed_credential;
use crate::locations::refusal_before_take_over;
use crate::stores::Stores;

/// It decides nothing: the caller must be known to have a right to what it reads or writes there.
pub fn store_at(stores: &Stores, folder: Folder) -> Result<ScopedStore> {
    store_in(stores, &folder.url.clone(), folder)
}

/// The store of the folder that holds a file, and the file's name in it.
pub(crate) fn store_around(stores: &Stores, file: &Folder) -> Result<(ScopedStore, object_store::path::Path)> {
    let (parent, name) = file.split()?;
    Ok((store_in(stores, &file.url, parent)?, name))
}

fn store_in(stores: &Stores, url: &str, folder: Folder) -> Result<ScopedStore> {
    store_with(stores, credential_for(stores.store(), url, &folder)?, folder)
}

/// Every store that can lie outside the home is made here, so that a restored home can change none of them.
pub fn store_with(stores: &Stores, credential: Option<ObjectId>, folder: Folder) -> Result<ScopedStore> {
    let refusal = refusal_before_take_over(stores, &folder)?;
    let store = match credential {
        Some(id) => {
            stores.resources().clients.open(id, unsealed_credential(stores, &*stores.store().object(id)?)?, folder)?
        }
        None => ScopedStore::on_disk(folder),
    };
    stores.new_tables().follow(&store);
    Ok(store.refusing_changes(refusal))
}

/// The credential of the location that holds this URL, which is in the folder. A local folder needs none.
pub(crate) fn credential_for(store: &Transaction, url: &str, folder: &Folder) -> Result<Option<ObjectId>> {
    if folder.local().is_some() {
        return Ok(None);
    }
    match store.location_of(url)?.as_ref().map(|location| &location.details) {
        Some(Details::ExternalLocation(ExternalLocation { credential: Some(id), .. })) => Ok(Some(*id)),
        _ => bail!(
            PermissionDenied,
            "{} is in no external location, so no credential opens it.",
            url.trim_end_matches('/')
        ),
    }
}

/// Short-lived keys to a table's folder, for another engine. A local folder needs none.
pub async fn keys_to(
    stores: &Stores,
    _: &Unrestricted,
    audited: Audited,
    folder: &Folder,
    writes: bool,
    lifetime: std::time::Duration,
) -> Result<Option<AwsKeys>> {
    let Some(id) = credential_for(stores.store(), &folder.url, folder)? else { return Ok(None) };
    vend_keys(audited, &unsealed_credential(stores, &*stores.store().object(id)?)?, folder, writes, lifetime)
        .await
        .map(Some)
}

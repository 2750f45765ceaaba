//! Storage credentials, whose secret options are sealed.

use std::collections::BTreeMap;

use lakewarden_policies::*;
use lakewarden_sql::{Credential, Target};
use lakewarden_storage::{Folder, require_reach, seal, unseal};

use crate::stores::Stores;

fn options_of(credential: &Object) -> BTreeMap<String, String> {
    match &credential.details {
        Details::StorageCredential(details) => details.options.clone(),
        _ => BTreeMap::new(),
    }
}

/// Binds secrets to their credential and its endpoint, so that an edit of the metastore cannot send them elsewhere.
fn credential_purpose(credential: &Object) -> String {
    serde_json::json!([credential.id.0, options_of(credential)]).to_string()
}

/// Stores the object with these options. The secret ones go apart from it, encrypted.
pub fn put_credential(stores: &Stores, object: &mut Object, credential: &Credential) -> Result<()> {
    if credential.uses_machine_identity() {
        stores.caller().require_metastore_admin()?;
    }
    let mut details = StorageCredential::default();
    let secrets: BTreeMap<_, _>;
    (secrets, details.options) =
        credential.options.clone().into_iter().partition(|(key, _)| SECRET_OPTIONS.contains(&key.as_str()));
    object.details = Details::StorageCredential(details);
    stores.store().put_object(object)?;
    stores.store().put_secret(
        object.id,
        &seal(
            &stores.resources().key_file,
            &credential_purpose(object),
            serde_json::json!(secrets).to_string().into_bytes(),
        )?,
    )
}

pub fn alter_credential(stores: &Stores, object: &mut Object, new: &Credential) -> Result<()> {
    if !stores.store().users_of(&lakewarden_metastore::Reference::Object(object.id))?.is_empty() {
        require_admin_to_redirect(stores, object, new)?;
    }
    put_credential(stores, object, new)
}

/// With another endpoint, others' rows would be written to a store of the caller's choice.
fn require_admin_to_redirect(stores: &Stores, old: &Object, new: &Credential) -> Result<()> {
    // If the key for secrets was lost, the credential must be given again. Only Google's hides its endpoint in a secret.
    let known = match unsealed_credential(stores, old) {
        Ok(old) => Some(old.options),
        Err(_) => Some(options_of(old)).filter(|options| options.get("type").is_some_and(|cloud| cloud != "gcp")),
    };
    if known.is_some_and(|old| new.has_destination_of(&old)) {
        Ok(())
    } else {
        stores.caller().require_metastore_admin()
    }
}

pub(crate) fn unsealed_credential(stores: &Stores, object: &Object) -> Result<Credential> {
    let secrets = unseal(
        &stores.resources().key_file,
        &credential_purpose(object),
        &stores.store().secret(object.id)?.unwrap_or_default(),
    )?;
    let secrets: BTreeMap<_, _> = serde_json::from_slice(&secrets).unwrap_or_default();
    Credential::new(options_of(object).into_iter().chain(secrets).collect())
}

/// A credential with which the caller may register this folder.
pub fn usable_credential(stores: &Stores, credential: &Target, folder: &Folder) -> Result<Securable> {
    let object = stores.caller().require_named(credential, Privilege::CreateExternalLocation)?;
    require_reach(&unsealed_credential(stores, &object)?, folder).map(|()| object)
}

pub fn use_credential(stores: &Stores, location: &mut Object, credential: &Target) -> Result<()> {
    let Details::ExternalLocation(ExternalLocation { url, credential: Some(id), .. }) = &mut location.details else {
        bail!(InvalidArgument, "A local folder takes no storage credential.");
    };
    let new = usable_credential(stores, credential, &Folder::stored(url)?)?;
    require_admin_to_redirect(stores, &*stores.store().object(*id)?, &unsealed_credential(stores, &new)?)?;
    *id = new.id;
    Ok(())
}

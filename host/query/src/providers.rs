//! Providers' tokens, which are sealed, and the clients that show them.

use lakewarden_catalog::sharing_is_on;
use lakewarden_connectors::{ProviderCredential, SharingClient, SharingIdentity};
use lakewarden_policies::*;
use lakewarden_storage::{seal, unseal};

use crate::stores::Stores;

/// Binds a token to its endpoint, so that an edit of the metastore cannot send it elsewhere.
fn provider_purpose(provider: ObjectId, endpoint: &str) -> String {
    format!("provider {} {endpoint}", provider.0)
}

/// The token goes apart from the object, encrypted. An empty one makes the home sign its requests.
pub fn store_provider(stores: &Stores, mut object: Object, endpoint: String, token: String) -> Result<()> {
    let sealed = seal(&stores.resources().key_file, &provider_purpose(object.id, &endpoint), token.into_bytes())?;
    object.details = Details::Provider(Provider { endpoint });
    stores.store().put_object(&object)?;
    stores.store().put_secret(object.id, &sealed)
}

/// It decides nothing.
pub fn client_of(stores: &Stores, provider: &Object) -> Result<SharingClient> {
    let Details::Provider(Provider { endpoint, .. }) = &provider.details else {
        bail!(InternalError, "{} is no provider.", provider.name)
    };
    if !sharing_is_on(stores.store())? {
        bail!(PermissionDenied, "Sharing is off. An admin can run: ALTER METASTORE SET SHARING ON");
    }
    let token = unseal(
        &stores.resources().key_file,
        &provider_purpose(provider.id, endpoint),
        &stores.store().secret(provider.id)?.unwrap_or_default(),
    )?;
    let proof = match String::from_utf8_lossy(&token) {
        token if token.is_empty() => ProviderCredential::Signature(SharingIdentity::of(&stores.resources().key_file)?),
        token => ProviderCredential::Token(token.into_owned()),
    };
    SharingClient::new(&stores.resources().connections, provider.name.clone(), endpoint.clone(), proof)
}

//! Providers, and what this home shows them.

use lakewarden_catalog::{Caller, Done};
use lakewarden_policies::*;
use lakewarden_query::{Stores, client_of, files_at, store_provider};
use lakewarden_sql::{ProviderSource, Target};
use lakewarden_storage::SourceFile;
use object_store::ObjectStoreExt;
use serde_json::Value;

use crate::context::StatementContext;
use crate::reply::{Listing, Reply};
use crate::sharing_settings::{endpoint_at, plain_url};

const MAX_PROFILE_BYTES: u64 = 1 << 20;

/// Its endpoint and token. No message repeats any of it.
fn read_profile(bytes: &[u8]) -> Result<(String, String)> {
    let profile: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).unwrap_or_default();
    let text = |key| profile.get(key).and_then(Value::as_str).map(str::trim).filter(|text| !text.is_empty());
    let version = profile.get("shareCredentialsVersion").map(|version| version.to_string().replace('"', ""));
    match (version.as_deref(), text("endpoint"), text("bearerToken")) {
        (Some("1" | "2"), Some(endpoint), Some(token)) => Ok((plain_url(endpoint)?, token.to_owned())),
        _ => bail!(
            InvalidArgument,
            "A profile is JSON with shareCredentialsVersion 1, an endpoint and a bearerToken. Those for OAuth are not supported."
        ),
    }
}

pub(crate) async fn put_provider(stores: &Stores, object: Object, source: &ProviderSource) -> Result<Done> {
    let (endpoint, token) = match source {
        ProviderSource::Url(url) => (endpoint_at(url)?, String::new()),
        ProviderSource::Profile(text) if text.trim_start().starts_with('{') => read_profile(text.as_bytes())?,
        ProviderSource::Profile(path) => {
            let files = files_at(stores, stores.caller().decider(), path).await?;
            let [SourceFile { store, meta, .. }] = &*files else { bail!(IoError, "{path} is not one file.") };
            let bytes = store.get_range(&meta.location, 0..meta.size.min(MAX_PROFILE_BYTES)).await;
            read_profile(&bytes.map_err(|error| store.failed(error))?)?
        }
    };
    if token.is_empty() {
        // The provider has granted its shares to the whole metastore.
        stores.caller().require_metastore_admin()?;
    }
    store_provider(stores, object, endpoint, token).map(|()| Done::default())
}

pub(crate) fn usable_provider(caller: &Caller, name: &Target) -> Result<Securable> {
    let provider = caller.find_named(name, Privilege::Manage)?;
    match caller.decider().check(Privilege::Manage, &provider)? {
        manages if manages.is_allowed() => caller.enforce(manages)?,
        _ => caller.require_on_metastore(Privilege::UseProvider)?,
    }
    Ok(provider)
}

pub(crate) async fn show_shares_in(context: &StatementContext, provider: &Securable) -> Result<Reply> {
    let (client, mut listing) = (client_of(context.stores(), provider)?, Listing::new(&["name"]));
    context.audit()?;
    client.shares().await?.iter().for_each(|[name]| listing.add([name]));
    listing.reply()
}

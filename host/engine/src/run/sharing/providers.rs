//! Providers, and what this home shows them.

use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::{VisitMut, visit_expressions_mut};
use lakewarden_policies::*;
use object_store::ObjectStoreExt;
use serde_json::Value;

use crate::Done;
use crate::files::SourceFile;
use crate::run::show::Listing;
use crate::run::{Reply, Run};
use crate::sharing::{Client, Identity, Proof, endpoint_at, plain_url, sharing_is_on};
use crate::statement::{ProviderSource, Target};
use crate::storage::{seal, unseal};

const MAX_PROFILE_BYTES: u64 = 1 << 20;

/// Binds a token to its endpoint, so that an edit of the metastore cannot send it elsewhere.
fn purpose(provider: ObjectId, endpoint: &str) -> String {
    format!("provider {} {endpoint}", provider.0)
}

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

impl Run {
    pub(super) async fn put_provider(&self, mut object: Object, source: &ProviderSource) -> Result<Done> {
        let (endpoint, token) = match source {
            ProviderSource::Url(url) => (endpoint_at(url)?, String::new()),
            ProviderSource::Profile(text) if text.trim_start().starts_with('{') => read_profile(text.as_bytes())?,
            ProviderSource::Profile(path) => {
                let (_, files) = self.files_at(&self.caller, path).await?;
                let [SourceFile { store, meta, .. }] = &*files else { bail!(IoError, "{path} is not one file.") };
                let bytes = store.get_range(&meta.location, 0..meta.size.min(MAX_PROFILE_BYTES)).await;
                read_profile(&bytes.map_err(|error| store.failed(error))?)?
            }
        };
        if token.is_empty() {
            // The provider has granted its shares to the whole metastore.
            self.require_admin()?;
        }
        let (sealed, mut provider) =
            (seal(&self.engine.key_file, &purpose(object.id, &endpoint), token.into_bytes())?, Provider::default());
        provider.endpoint = endpoint;
        object.details = Details::Provider(provider);
        self.store().put_object(&object)?;
        self.store().put_secret(object.id, &sealed).map(|()| Done::default())
    }

    pub(super) fn usable_provider(&self, name: &Target) -> Result<Securable> {
        let provider = self.find(&self.caller, name, &self.settings.schema, Privilege::Manage)?;
        match self.caller.check(Privilege::Manage, &provider)? {
            manages if manages.is_allowed() => self.enforce(manages)?,
            _ => self.require_on_metastore(Privilege::UseProvider)?,
        }
        Ok(provider)
    }

    /// It decides nothing.
    pub(super) fn client_of(&self, provider: &Object) -> Result<Client> {
        let Details::Provider(Provider { endpoint, .. }) = &provider.details else {
            bail!(InternalError, "{} is no provider.", provider.name)
        };
        if !sharing_is_on(self.store())? {
            bail!(PermissionDenied, "Sharing is off. An admin can run: ALTER METASTORE SET SHARING ON");
        }
        let token = unseal(
            &self.engine.key_file,
            &purpose(provider.id, endpoint),
            &self.store().secret(provider.id)?.unwrap_or_default(),
        )?;
        let proof = match String::from_utf8_lossy(&token) {
            token if token.is_empty() => Proof::Signature(Identity::of(&self.engine.key_file)?),
            token => Proof::Token(token.into_owned()),
        };
        Client::new(&self.engine, provider.name.clone(), endpoint.clone(), proof)
    }

    pub(super) async fn show_shares_in(&self, provider: &Securable) -> Result<Reply> {
        let (client, mut listing) = (self.client_of(provider)?, Listing::new(&["name"]));
        self.decided()?;
        client.shares().await?.iter().for_each(|[name]| listing.add([name]));
        listing.reply()
    }

    pub(in crate::run) fn fold_current_metastore(&self, tree: &mut impl VisitMut) -> Result<()> {
        let flow = visit_expressions_mut(tree, |expr| {
            if sql::as_plain_call(expr)
                .is_some_and(|(name, arguments)| name == "current_metastore" && arguments.is_empty())
            {
                // Policy files are checked where there may be no home.
                match self.stand_ins.is_none().then(|| Identity::of(&self.engine.key_file)).transpose() {
                    Ok(identity) => *expr = sql::string(&identity.map(|identity| identity.id).unwrap_or_default()),
                    Err(error) => return ControlFlow::Break(error),
                }
            }
            ControlFlow::Continue(())
        });
        flow.break_value().map_or(Ok(()), Err)
    }
}

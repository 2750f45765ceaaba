//! Signs URLs of S3, but only those that end before the keys that sign them.

use std::sync::Arc;
use std::time::Duration;

use lakewarden_sql::Credential;
use object_store::Result;
use object_store::path::Path;
use object_store::signer::Signer;

use super::assumed_role::{AssumedRole, MARGIN};

#[derive(Clone)]
pub(crate) struct UrlSigner {
    store: Arc<dyn Signer>,
    /// How long the keys are sure to last, unless a role's say less.
    longest: Duration,
    role: Option<Arc<AssumedRole>>,
}

impl UrlSigner {
    pub(crate) fn new(store: Arc<dyn Signer>, credential: &Credential, role: Option<Arc<AssumedRole>>) -> Self {
        let longest = match () {
            _ if role.is_some() => MARGIN,
            _ if credential.option("session_token").is_some() => Duration::ZERO,
            _ if !credential.uses_machine_identity() => Duration::MAX,
            // Nothing renews these, or says when they end.
            _ if std::env::var_os("AWS_SESSION_TOKEN").is_some() => Duration::ZERO,
            // `object_store` renews the others so long before they end.
            _ => Duration::from_secs(300),
        };
        Self { store, longest, role }
    }

    /// It gives `None` if the keys may end first.
    pub(crate) async fn url(&self, key: &Path, lifetime: Duration) -> Result<Option<String>> {
        if lifetime > self.longest {
            return Ok(None);
        } else if let Some(role) = &self.role
            && role.lease().await?.time_left() < lifetime
        {
            return Ok(None);
        }
        Ok(Some(self.store.signed_url(http::Method::GET, key, lifetime).await?.into()))
    }
}

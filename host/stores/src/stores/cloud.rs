//! The clients that storage credentials open.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lakewarden_policies::{ErrorClass, ObjectId, Result, bail};
use lakewarden_sql::{Credential, MACHINE_IDENTITY};
use moka::sync::Cache;
use object_store::aws::{AmazonS3Builder, AwsCredentialProvider};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;

use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use super::assumed_role::AssumedRole;
use super::paths::Root;
use super::signing::UrlSigner;
use crate::stores::paths::Folder;
use crate::stores::scoped::ScopedStore;

/// The three builders share these methods, but no trait.
macro_rules! configured {
    ($builder:ident, $credential:expr, $bucket:expr) => {{
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(45) };
        let mut builder = if $credential.uses_machine_identity() { $builder::from_env() } else { $builder::new() };
        builder = builder.with_url($bucket).with_client_options(http_options($credential)).with_retry(retry);
        for (key, value) in &$credential.options {
            if !["type", MACHINE_IDENTITY, "role_arn", "external_id", "sts_endpoint"].contains(&key.as_str()) {
                builder = builder.with_config(key.parse()?, value);
            }
        }
        builder
    }};
}

const MAX_CLIENTS: u64 = 10_000;

/// Caches connections and assumed roles between statements, by credential and bucket.
pub struct Clients(Cache<(ObjectId, String), Arc<Client>>);

impl Default for Clients {
    fn default() -> Self {
        Self(Cache::new(MAX_CLIENTS))
    }
}

struct Client {
    options: BTreeMap<String, String>,
    store: Arc<dyn ObjectStore>,
    signer: Option<UrlSigner>,
}

impl Client {
    fn scoped_store(&self, folder: Folder) -> ScopedStore {
        let mut store = ScopedStore::new(self.store.clone(), folder);
        store.signer.clone_from(&self.signer);
        store
    }
}

impl Clients {
    pub fn open(&self, id: ObjectId, credential: Credential, folder: Folder) -> Result<ScopedStore> {
        require_reach(&credential, &folder)?;
        let Root::Bucket(bucket) = &folder.root else { bail!(InternalError, "{folder} is in no bucket.") };
        let key = (id, bucket.clone());
        if let Some(client) = self.0.get(&key).filter(|client| client.options == credential.options) {
            return Ok(client.scoped_store(folder));
        }
        // The library's message can quote a key that it cannot read.
        let client = new_client(&credential, bucket).map_err(|_| {
            ErrorClass::InvalidArgument
                .error(format_args!("The credential for {bucket} is malformed. Check the form of its key."))
        })?;
        let store = client.scoped_store(folder);
        self.0.insert(key, client.into());
        Ok(store)
    }
}

pub(crate) fn http_options(credential: &Credential) -> ClientOptions {
    let is_plain = |key| credential.option(key).is_some_and(|url| url.to_lowercase().starts_with("http:"));
    ClientOptions::new().with_allow_http(is_plain("endpoint") || is_plain("sts_endpoint"))
}

/// The credential's own keys, before any role is assumed.
pub(crate) fn aws_keys(credential: &Credential, bucket: &str) -> object_store::Result<AwsCredentialProvider> {
    Ok(configured!(AmazonS3Builder, credential, bucket).build()?.credentials().clone())
}

fn new_client(credential: &Credential, bucket: &str) -> object_store::Result<Client> {
    let client = |store, signer| Client { options: credential.options.clone(), store, signer };
    let mut role = None;
    let s3 = Arc::new(match credential.cloud() {
        "azure" => {
            return Ok(client(
                Arc::new(configured!(MicrosoftAzureBuilder, credential, bucket).build()?) as Arc<dyn ObjectStore>,
                None,
            ));
        }
        "gcp" => {
            return Ok(client(Arc::new(configured!(GoogleCloudStorageBuilder, credential, bucket).build()?), None));
        }
        _ if credential.option("role_arn").is_some() => {
            let assumed = AssumedRole::new(credential, None, aws_keys(credential, bucket)?, &http_options(credential))?;
            configured!(AmazonS3Builder, credential, bucket)
                .with_credentials(role.insert(Arc::new(assumed)).clone())
                .build()?
        }
        _ => configured!(AmazonS3Builder, credential, bucket).build()?,
    });
    Ok(client(s3.clone(), Some(UrlSigner::new(s3, credential, role))))
}

pub fn require_reach(credential: &Credential, folder: &Folder) -> Result<()> {
    if !folder.url.starts_with(credential.scheme()) {
        bail!(
            InvalidArgument,
            "A credential of type {} opens {} URLs, and not {folder}.",
            credential.cloud(),
            credential.scheme()
        );
    }
    Ok(())
}

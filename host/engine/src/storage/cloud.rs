//! Storage credentials, and the clients that they open.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lakewarden_policies::{ErrorClass, ObjectId, Result, bail};
use object_store::aws::{AmazonS3Builder, AwsCredentialProvider};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::signer::Signer;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use serde_json::Value;
use url::Url;

use super::assumed_role::AssumedRole;
use super::paths::Root;
use super::{Confined, Folder};

/// These are encrypted, and never shown.
pub(crate) const SECRET_OPTIONS: &[&str] = &[
    "access_key_id",
    "secret_access_key",
    "session_token",
    "account_key",
    "sas_token",
    "client_secret",
    "service_account_key",
];
const MACHINE: &str = "use_machine_identity";
/// The fields of Google's key file that name a server, each with the values that Google itself gives it.
const KEY_FILE_ADDRESSES: [(&str, &[&str]); 3] = [
    ("gcs_base_url", &["https://storage.googleapis.com"]),
    ("token_uri", &["https://oauth2.googleapis.com/token", "https://accounts.google.com/o/oauth2/token"]),
    ("universe_domain", &["googleapis.com"]),
];

struct Cloud {
    name: &'static str,
    scheme: &'static str,
    /// Each is a way to sign in, with the options that it needs.
    identities: &'static [&'static [&'static str]],
    settings: &'static [&'static str],
}

const CLOUDS: &[Cloud] = &[
    Cloud {
        name: "aws",
        scheme: "s3://",
        identities: &[&["access_key_id", "secret_access_key"], &[MACHINE]],
        settings: &["session_token", "region", "endpoint", "role_arn", "external_id", "sts_endpoint"],
    },
    Cloud {
        name: "azure",
        scheme: "abfss://",
        identities: &[&["account_key"], &["sas_token"], &["client_id", "client_secret", "tenant_id"], &[MACHINE]],
        settings: &["endpoint"],
    },
    Cloud { name: "gcp", scheme: "gs://", identities: &[&["service_account_key"], &[MACHINE]], settings: &[] },
];

/// The three builders share these methods, but no trait.
macro_rules! configured {
    ($builder:ident, $credential:expr, $bucket:expr) => {{
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(45) };
        let mut builder = if $credential.uses_machine_identity() { $builder::from_env() } else { $builder::new() };
        builder = builder.with_url($bucket).with_client_options($credential.http()).with_retry(retry);
        for (key, value) in &$credential.options {
            if !["type", MACHINE, "role_arn", "external_id", "sts_endpoint"].contains(&key.as_str()) {
                builder = builder.with_config(key.parse()?, value);
            }
        }
        builder
    }};
}

/// A credential's options, secret ones too.
#[derive(Clone)]
pub(crate) struct Credential {
    cloud: &'static Cloud,
    pub(crate) options: BTreeMap<String, String>,
}

impl Credential {
    /// No message repeats a value: a secret may have been put in the wrong place.
    pub(crate) fn new(mut options: BTreeMap<String, String>) -> Result<Self> {
        let named = options.get("type").map(|name| name.to_lowercase());
        let Some(cloud) = CLOUDS.iter().find(|cloud| Some(cloud.name) == named.as_deref()) else {
            bail!(InvalidArgument, "A storage credential needs type = 'aws', 'azure' or 'gcp'.");
        };
        options.insert("type".to_owned(), cloud.name.to_owned());
        let known = [&cloud.identities.concat(), cloud.settings].concat();
        for (key, value) in options.iter().filter(|(key, _)| *key != "type") {
            let is_url = |url: Url| {
                ["http", "https"].contains(&url.scheme())
                    && url.username().is_empty()
                    && url.password().is_none()
                    && url.query().is_none()
            };
            let (is_valid, wanted) = match key.as_str() {
                other if !known.contains(&other) => {
                    bail!(
                        InvalidArgument,
                        "An option is unknown. Those of type {} are: {}.",
                        cloud.name,
                        known.join(", ")
                    )
                }
                "endpoint" | "sts_endpoint" => (
                    Url::parse(value).is_ok_and(is_url) && value.parse::<http::Uri>().is_ok(),
                    "an http:// or https:// URL with no user or query",
                ),
                "region" => {
                    (value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)), "a name such as eu-west-1")
                }
                MACHINE => (value.eq_ignore_ascii_case("true"), "true, or left out"),
                "service_account_key" => (true, "the text of a key file"),
                _ => (!value.contains(|c: char| c.is_control() || !c.is_ascii()), "ASCII text on one line"),
            };
            if !is_valid || value.trim().is_empty() {
                bail!(InvalidArgument, "The option {key} must be {wanted}.");
            }
        }
        let given = |key: &&str| options.contains_key(*key);
        let mut begun = cloud.identities.iter().filter(|keys| keys.iter().any(given));
        if !begun.next().is_some_and(|keys| keys.iter().all(given)) || begun.next().is_some() {
            let ways: Vec<_> = cloud.identities.iter().map(|keys| keys.join(" and ")).collect();
            bail!(
                InvalidArgument,
                "A credential of type {} needs exactly one of: {} = true.",
                cloud.name,
                ways.join("; ")
            );
        }
        Ok(Self { cloud, options })
    }

    pub(crate) fn uses_machine_identity(&self) -> bool {
        self.options.contains_key(MACHINE)
    }

    /// Whether a credential with the `other` options talks to the same servers.
    pub(crate) fn has_destination_of(&self, other: &BTreeMap<String, String>) -> bool {
        destination(&self.options) == destination(other)
    }

    pub(crate) fn require_reach(&self, folder: &Folder) -> Result<()> {
        if !folder.url.starts_with(self.cloud.scheme) {
            bail!(
                InvalidArgument,
                "A credential of type {} opens {} URLs, and not {folder}.",
                self.cloud.name,
                self.cloud.scheme
            );
        }
        Ok(())
    }

    pub(super) fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub(super) fn http(&self) -> ClientOptions {
        let is_plain = |key| self.option(key).is_some_and(|url| url.to_lowercase().starts_with("http:"));
        ClientOptions::new().with_allow_http(is_plain("endpoint") || is_plain("sts_endpoint"))
    }

    /// The credential's own keys, before any role is assumed.
    pub(super) fn aws_keys(&self, bucket: &str) -> object_store::Result<AwsCredentialProvider> {
        Ok(configured!(AmazonS3Builder, self, bucket).build()?.credentials().clone())
    }

    fn client(&self, bucket: &str) -> object_store::Result<Client> {
        let client = |store, signer| Client { options: self.options.clone(), store, signer };
        let s3 = Arc::new(match self.cloud.name {
            "azure" => {
                return Ok(client(
                    Arc::new(configured!(MicrosoftAzureBuilder, self, bucket).build()?) as Arc<dyn ObjectStore>,
                    None,
                ));
            }
            "gcp" => return Ok(client(Arc::new(configured!(GoogleCloudStorageBuilder, self, bucket).build()?), None)),
            _ if self.option("role_arn").is_some() => {
                let role = AssumedRole::new(self, None, self.aws_keys(bucket)?, &self.http())?;
                configured!(AmazonS3Builder, self, bucket).with_credentials(Arc::new(role)).build()?
            }
            _ => configured!(AmazonS3Builder, self, bucket).build()?,
        });
        Ok(client(s3.clone(), Some(s3 as Arc<dyn Signer>)))
    }
}

/// The options that choose the servers which a credential talks to. They may be secret.
fn destination(options: &BTreeMap<String, String>) -> BTreeMap<&'static str, String> {
    let given = |key: &'static str| Some((key, options.get(key)?.clone()));
    let mut chosen: BTreeMap<_, _> = ["endpoint", "sts_endpoint"].into_iter().filter_map(given).collect();
    // GovCloud has its own buckets, under the same names.
    if options.get("region").is_some_and(|region| region.to_lowercase().starts_with("us-gov-")) {
        chosen.insert("partition", "us-gov".to_owned());
    }
    match options.get("service_account_key").map(|text| serde_json::from_str::<Value>(text)) {
        Some(Ok(Value::Object(fields))) => chosen.extend(KEY_FILE_ADDRESSES.into_iter().filter_map(|(key, usual)| {
            let value = fields.get(key).filter(|value| !value.as_str().is_some_and(|text| usual.contains(&text)))?;
            Some((key, value.to_string()))
        })),
        // The client reads other forms too, such as a list of the fields in their order.
        Some(_) => chosen.extend(given("service_account_key")),
        None => {}
    }
    chosen
}

/// Keeps connections and assumed roles between statements.
#[derive(Default)]
pub(crate) struct Clients(Mutex<HashMap<(ObjectId, String), Client>>);

struct Client {
    options: BTreeMap<String, String>,
    store: Arc<dyn ObjectStore>,
    signer: Option<Arc<dyn Signer>>,
}

impl Client {
    fn confined(&self, folder: Folder) -> Confined {
        let mut store = Confined::new(self.store.clone(), folder);
        store.signer.clone_from(&self.signer);
        store
    }
}

impl Clients {
    pub(crate) fn open(&self, id: ObjectId, credential: Credential, folder: Folder) -> Result<Confined> {
        credential.require_reach(&folder)?;
        let Root::Bucket(bucket) = &folder.root else { bail!(InternalError, "{folder} is in no bucket.") };
        let (mut clients, key) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), (id, bucket.clone()));
        if let Some(client) = clients.get(&key).filter(|client| client.options == credential.options) {
            return Ok(client.confined(folder));
        }
        // The library's message can quote a key that it cannot read.
        let client = credential.client(bucket).map_err(|_| {
            ErrorClass::InvalidArgument
                .error(format_args!("The credential for {bucket} is malformed. Check the form of its key."))
        })?;
        Ok(clients.entry(key).insert_entry(client).get().confined(folder))
    }
}

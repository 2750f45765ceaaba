//! The options of a storage credential, as a statement gives them.

use std::collections::BTreeMap;

use lakewarden_policies::{Result, bail};
use serde_json::Value;
use url::Url;

pub const MACHINE_IDENTITY: &str = "use_machine_identity";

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
        identities: &[&["access_key_id", "secret_access_key"], &[MACHINE_IDENTITY]],
        settings: &["session_token", "region", "endpoint", "role_arn", "external_id", "sts_endpoint"],
    },
    Cloud {
        name: "azure",
        scheme: "abfss://",
        identities: &[
            &["account_key"],
            &["sas_token"],
            &["client_id", "client_secret", "tenant_id"],
            &[MACHINE_IDENTITY],
        ],
        settings: &["endpoint"],
    },
    Cloud { name: "gcp", scheme: "gs://", identities: &[&["service_account_key"], &[MACHINE_IDENTITY]], settings: &[] },
];

/// A credential's options, secret ones too.
#[derive(Clone)]
pub struct Credential {
    cloud: &'static Cloud,
    pub options: BTreeMap<String, String>,
}

impl Credential {
    /// No message repeats a value: a secret may have been put in the wrong place.
    pub fn new(mut options: BTreeMap<String, String>) -> Result<Self> {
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
                MACHINE_IDENTITY => (value.eq_ignore_ascii_case("true"), "true, or left out"),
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

    pub fn uses_machine_identity(&self) -> bool {
        self.options.contains_key(MACHINE_IDENTITY)
    }

    /// Whether a credential with the `other` options talks to the same servers.
    pub fn has_destination_of(&self, other: &BTreeMap<String, String>) -> bool {
        destination(&self.options) == destination(other)
    }

    /// `aws`, `azure` or `gcp`.
    pub fn cloud(&self) -> &'static str {
        self.cloud.name
    }

    /// What the URLs that it opens start with.
    pub fn scheme(&self) -> &'static str {
        self.cloud.scheme
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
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

//! Short-lived AWS keys from STS, which `object_store` does not offer.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use lakewarden_sql::Credential;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError, ReqwestConnector};
use object_store::{ClientOptions, CredentialProvider, Result};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::failures::{carried, code_in, store_error};
use crate::stores::failures::io_error;

const LIFETIME: Duration = Duration::from_secs(3_600);
/// Keys are renewed this long before they end, so that a URL which they sign can last as long.
pub(crate) const MARGIN: Duration = Duration::from_secs(1_800);
const TRIES: u32 = 3;
/// One statement makes several requests, and each would ask STS again.
const FAILURE_STANDS: Duration = Duration::from_secs(1);

/// A request to STS, which can be made again and again.
pub(crate) struct AssumedRole {
    /// For messages.
    purpose: String,
    request: String,
    endpoint: String,
    region: String,
    base: AwsCredentialProvider,
    http: HttpClient,
    lifetime: Duration,
    /// The last answer, and when to ask again.
    last: Mutex<Option<(Instant, Result<Lease, lakewarden_policies::Error>)>>,
}

#[derive(Clone)]
pub(crate) struct Lease {
    pub(crate) keys: Arc<AwsCredential>,
    /// STS can grant less time than it was asked for.
    pub(crate) ends: SystemTime,
}

impl Lease {
    pub(crate) fn time_left(&self) -> Duration {
        self.ends.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    #[serde(alias = "GetFederationTokenResult")]
    assume_role_result: Granted,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Granted {
    credentials: Keys,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: Option<String>,
}

pub(crate) fn is_on_aws(endpoint: &str) -> bool {
    let host = url::Url::parse(endpoint).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default();
    host.ends_with(".amazonaws.com") || host.ends_with(".amazonaws.com.cn")
}

/// As an ARN names it.
pub(crate) fn partition(credential: &Credential) -> &'static str {
    match credential.option("region").unwrap_or_default() {
        region if region.starts_with("cn-") => "aws-cn",
        region if region.starts_with("us-gov-") => "aws-us-gov",
        _ => "aws",
    }
}

/// Other servers answer for STS where they answer for S3, and AWS does not.
fn sts_endpoint(credential: &Credential) -> String {
    let own =
        credential.option("sts_endpoint").or(credential.option("endpoint").filter(|endpoint| !is_on_aws(endpoint)));
    let (region, country) = (
        credential.option("region").unwrap_or("us-east-1"),
        if partition(credential) == "aws-cn" { ".cn" } else { "" },
    );
    own.map_or_else(|| format!("https://sts.{region}.amazonaws.com{country}/"), str::to_owned)
}

impl AssumedRole {
    /// With a `policy`, the keys can do only what that allows too, and last only so long.
    pub(crate) fn new(
        credential: &Credential,
        policy: Option<(&str, Duration)>,
        base: AwsCredentialProvider,
        http: &ClientOptions,
    ) -> Result<Self> {
        let (region, role) =
            (credential.option("region").unwrap_or("us-east-1").to_owned(), credential.option("role_arn"));
        let endpoint = sts_endpoint(credential);
        // AWS narrows a user's own keys by federation. Other servers lack that, and assume a role that has no name.

        let (action, name) = match role {
            None if is_on_aws(&endpoint) => ("GetFederationToken", "Name"),
            _ => ("AssumeRole", "RoleSessionName"),
        };
        let lifetime = policy.map_or(LIFETIME, |(_, lifetime)| lifetime);
        let request = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", "2011-06-15"), (name, "lakewarden")])
            .extend_pairs(role.map(|role| ("RoleArn", role)))
            .append_pair("DurationSeconds", &lifetime.as_secs().to_string())
            .extend_pairs(policy.map(|(policy, _)| ("Policy", policy)))
            .extend_pairs(role.and(credential.option("external_id")).map(|id| ("ExternalId", id)))
            .finish();
        Ok(Self {
            purpose: role
                .map_or("no temporary keys can be had".to_owned(), |role| format!("the role {role} cannot be assumed")),
            request,
            endpoint,
            region,
            base,
            http: ReqwestConnector::default().connect(http)?,
            lifetime,
            last: Mutex::default(),
        })
    }

    /// Asks again once the keys have less than [`MARGIN`] left, or less than half of a short time.
    pub(crate) async fn lease(&self) -> Result<Lease> {
        let mut last = self.last.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(again, _)| Instant::now() < *again) {
            return answer.clone().map_err(store_error);
        }
        let (answer, stands) = match self.assume().await {
            Ok(lease) => (Ok(lease.clone()), lease.time_left().saturating_sub(MARGIN).max(lease.time_left() / 2)),
            Err(error) => (Err(carried(&error).ok_or(error)?), FAILURE_STANDS),
        };
        last.insert((Instant::now() + stands, answer)).1.clone().map_err(store_error)
    }

    async fn assume(&self) -> Result<Lease> {
        let failed = |cause: &str| store_error(io_error(&self.endpoint, format_args!("{}: {cause}.", self.purpose)));
        let base = self.base.get_credential().await?;
        let (mut tries, asked) = (0, SystemTime::now());
        let may_pass =
            |status: http::StatusCode| status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS;
        let reply = loop {
            let request =
                http::Request::post(&self.endpoint).header("content-type", "application/x-www-form-urlencoded");
            let mut request = request.body(self.request.clone().into()).map_err(|_| failed("this is not a URL"))?;
            AwsAuthorizer::new(&base, "sts", &self.region).authorize(&mut request, None);
            let send = async {
                let reply = self.http.execute(request).await?;
                Ok::<_, HttpError>((
                    reply.status(),
                    String::from_utf8_lossy(&reply.into_body().bytes().await?).into_owned(),
                ))
            };
            tries += 1;
            match send.await {
                Ok((status, reply))
                    if tries == TRIES || !(may_pass(status) || code_in(&reply) == Some("Throttling")) =>
                {
                    break reply;
                }
                Err(_) if tries == TRIES => return Err(failed("the token service cannot be reached")),
                _ => tokio::time::sleep(Duration::from_millis(200) * tries).await,
            }
        };
        let granted = quick_xml::de::from_str::<Reply>(&reply);
        let keys = granted
            .map_err(|_| failed(code_in(&reply).unwrap_or("the reply holds no keys")))?
            .assume_role_result
            .credentials;
        let stated = keys.expiration.and_then(|time| chrono::DateTime::parse_from_rfc3339(&time).ok());
        let ends = stated.map(SystemTime::from).into_iter().fold(asked + self.lifetime, Ord::min);
        let (key_id, secret_key, token) = (keys.access_key_id, keys.secret_access_key, Some(keys.session_token));
        Ok(Lease { keys: AwsCredential { key_id, secret_key, token }.into(), ends })
    }
}

impl std::fmt::Debug for AssumedRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.purpose)
    }
}

#[async_trait]
impl CredentialProvider for AssumedRole {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> Result<Arc<AwsCredential>> {
        Ok(self.lease().await?.keys)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn credential(options: &[(&str, &str)]) -> Credential {
        let keys = [("type", "aws"), ("access_key_id", "a"), ("secret_access_key", "b")];
        Credential::new(
            keys.iter().chain(options).map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect(),
        )
        .unwrap()
    }

    #[test]
    fn sts_is_never_sent_to_an_s3_endpoint_of_aws() {
        for (region, endpoint, expected) in [
            ("eu-west-1", "https://s3.eu-west-1.amazonaws.com", "https://sts.eu-west-1.amazonaws.com/"),
            ("cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn", "https://sts.cn-north-1.amazonaws.com.cn/"),
            ("eu-west-1", "https://s3.amazonaws.com.example.org", "https://s3.amazonaws.com.example.org"),
        ] {
            assert_eq!(sts_endpoint(&credential(&[("region", region), ("endpoint", endpoint)])), expected);
        }
    }
}

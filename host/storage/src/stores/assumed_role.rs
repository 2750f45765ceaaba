//! Short-lived AWS keys from STS, which `object_store` does not offer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lakewarden_sql::Credential;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::{ClientOptions, CredentialProvider, Result};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::failures::{code_in, store_error};
use crate::stores::failures::io_error;

const LIFETIME: Duration = Duration::from_secs(3_600);
/// Keys are renewed this long before they end, so that no request begins with keys that are about to.
const MARGIN: Duration = Duration::from_secs(600);

/// A request to STS, which can be made again and again.
pub(crate) struct AssumedRole {
    /// For messages.
    purpose: String,
    request: String,
    endpoint: String,
    region: String,
    base: AwsCredentialProvider,
    http: HttpClient,
    keys: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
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
        let endpoint = credential.option("sts_endpoint").or(credential.option("endpoint"));
        // AWS narrows a user's own keys by federation. Other servers lack that, and assume a role that has no name.
        let is_aws = endpoint.is_none_or(|endpoint| endpoint.contains(".amazonaws.com"));
        let (action, name) = match role {
            None if is_aws => ("GetFederationToken", "Name"),
            _ => ("AssumeRole", "RoleSessionName"),
        };
        let request = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", "2011-06-15"), (name, "lakewarden")])
            .extend_pairs(role.map(|role| ("RoleArn", role)))
            .append_pair("DurationSeconds", &policy.map_or(LIFETIME, |(_, lifetime)| lifetime).as_secs().to_string())
            .extend_pairs(policy.map(|(policy, _)| ("Policy", policy)))
            .extend_pairs(role.and(credential.option("external_id")).map(|id| ("ExternalId", id)))
            .finish();
        Ok(Self {
            purpose: role
                .map_or("no temporary keys can be had".to_owned(), |role| format!("the role {role} cannot be assumed")),
            request,
            endpoint: endpoint.map_or_else(|| format!("https://sts.{region}.amazonaws.com/"), str::to_owned),
            region,
            base,
            http: ReqwestConnector::default().connect(http)?,
            keys: Mutex::default(),
        })
    }

    pub(crate) async fn assume(&self) -> Result<AwsCredential> {
        let failed = |cause: &str| store_error(io_error(&self.endpoint, format_args!("{}: {cause}.", self.purpose)));
        let request = http::Request::post(&self.endpoint).header("content-type", "application/x-www-form-urlencoded");
        let mut request = request.body(self.request.clone().into()).map_err(|_| failed("this is not a URL"))?;
        let base = self.base.get_credential().await?;
        AwsAuthorizer::new(&base, "sts", &self.region).authorize(&mut request, None);
        let reply = async { self.http.execute(request).await?.into_body().bytes().await }.await;
        let reply = reply.map_err(|_| failed("the token service cannot be reached"))?;
        let reply = String::from_utf8_lossy(&reply);
        let granted = quick_xml::de::from_str::<Reply>(&reply);
        let keys = granted
            .map_err(|_| failed(code_in(&reply).unwrap_or("the reply holds no keys")))?
            .assume_role_result
            .credentials;
        Ok(AwsCredential {
            key_id: keys.access_key_id,
            secret_key: keys.secret_access_key,
            token: Some(keys.session_token),
        })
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
        let mut held = self.keys.lock().await;
        if let Some((_, keys)) = held.as_ref().filter(|(asked, _)| asked.elapsed() + MARGIN < LIFETIME) {
            return Ok(keys.clone());
        }
        let asked = Instant::now();
        Ok(held.insert((asked, Arc::new(self.assume().await?))).1.clone())
    }
}

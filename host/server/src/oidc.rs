//! Checks an OpenID Connect provider's tokens against its keys, and trades its codes for tokens.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use lakewarden_policies::{Error, ErrorClass, Result, bail};
use serde_json::{Value, json};
use url::{Host, Url};

use crate::Config;
use crate::client::locked;
use crate::errors::internal;

/// So long, a key that the issuer has withdrawn can still be trusted.
const KEYS_LIFETIME: Duration = Duration::from_secs(600);
/// Made-up tokens must not make the server flood the issuer.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
const FETCH_TIME: Duration = Duration::from_secs(4);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

type Keys = Arc<Vec<(Option<String>, DecodingKey)>>;

pub(crate) struct Oidc {
    issuer: String,
    audience: String,
    claim: String,
    /// The explorer's, if it may sign people in.
    client_id: Option<String>,
    client_secret: Option<String>,
    configuration: Mutex<Option<(Instant, Arc<Value>)>>,
    http: reqwest::Client,
    keys: Mutex<Option<(Instant, Keys)>>,
    last_fetch: tokio::sync::Mutex<Option<Instant>>,
}

fn is_private_channel(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        _ if url.scheme() == "https" => true,
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    ErrorClass::Unauthenticated.error(format_args!("The identity provider's token is refused: {cause}."))
}

impl Oidc {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>> {
        if config.oidc_issuer.is_empty() {
            return Ok(None);
        } else if !is_private_channel(&config.oidc_issuer) {
            bail!(InvalidArgument, "oidc_issuer must be an https:// URL.");
        }
        let http = reqwest::Client::builder().timeout(FETCH_TIME).redirect(reqwest::redirect::Policy::none());
        Ok(Some(Self {
            issuer: config.oidc_issuer.clone(),
            audience: config.oidc_audience.clone(),
            claim: config.oidc_claim.clone(),
            client_id: Some(config.oidc_client_id.clone()).filter(|id| !id.is_empty()),
            client_secret: std::env::var("LAKEWARDEN_OIDC_CLIENT_SECRET").ok(),
            configuration: Mutex::default(),
            http: http.build().map_err(internal)?,
            keys: Mutex::default(),
            last_fetch: tokio::sync::Mutex::default(),
        }))
    }

    /// The principal's name, and when the token expires.
    pub(crate) async fn verify(&self, token: &str) -> Result<(String, i64)> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refusal("it is no signed JWT"))?;
        let key = self
            .key(header.kid.as_deref())
            .await
            .ok_or_else(|| refusal("the issuer has no such key, or cannot be reached"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.issuer]);
        // An ID token is made out to the client.
        validation.set_audience(&Vec::from_iter(self.client_id.iter().chain([&self.audience])));
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        let claims: Value = jsonwebtoken::decode(token, &key, &validation)
            .map_err(|_| refusal("its signature, issuer, audience or time is wrong"))?
            .claims;
        // Some providers send the flag as text.
        let is_verified = claims.get("email_verified").is_some_and(|flag| flag == true || flag == "true");
        if self.claim == "email" && !is_verified {
            return Err(refusal("it does not say `email_verified: true`. If the provider never does, set oidc_claim"));
        }
        let principal = claims.get(&self.claim).and_then(Value::as_str);
        let principal = principal.ok_or_else(|| refusal(format_args!("it lacks the claim {}", self.claim)))?;
        Ok((principal.to_owned(), claims.get("exp").and_then(Value::as_f64).unwrap_or_default() as i64))
    }

    fn known_key(&self, id: Option<&str>) -> Option<DecodingKey> {
        let (_, keys) = locked(&self.keys).clone().filter(|(fetched, _)| fetched.elapsed() < KEYS_LIFETIME)?;
        let is_wanted = |own: &Option<String>| if id.is_some() { own.as_deref() == id } else { keys.len() == 1 };
        keys.iter().find(|(own, _)| is_wanted(own)).map(|(_, key)| key.clone())
    }

    async fn key(&self, id: Option<&str>) -> Option<DecodingKey> {
        if let Some(key) = self.known_key(id) {
            return Some(key);
        }
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_none_or(|last| last.elapsed() > FETCH_PAUSE) {
            // Before too, since a client that hangs up ends this midway.
            *last_fetch = Some(Instant::now());
            match self.fetch_keys().await {
                Ok(keys) => *locked(&self.keys) = Some((Instant::now(), keys)),
                Err(error) => tracing::error!(error = error.message, "the OIDC issuer's keys cannot be fetched"),
            }
            *last_fetch = Some(Instant::now());
        }
        self.known_key(id)
    }

    /// One of the URLs in the issuer's configuration.
    async fn endpoint(&self, name: &str) -> Result<String> {
        let known = locked(&self.configuration).clone().filter(|(fetched, _)| fetched.elapsed() < FETCH_PAUSE);
        let found = match known {
            Some((_, found)) => found,
            None => {
                let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
                let found = Arc::new(document(self.http.get(url)).await?);
                *locked(&self.configuration) = Some((Instant::now(), found.clone()));
                found
            }
        };
        let is_ours = found.get("issuer").is_some_and(|issuer| *issuer == *self.issuer);
        match found.get(name).and_then(Value::as_str).filter(|url| is_ours && is_private_channel(url)) {
            Some(url) => Ok(url.to_owned()),
            None => bail!(
                InvalidArgument,
                "The issuer's configuration names another issuer than oidc_issuer, or no https:// {name}."
            ),
        }
    }

    pub(crate) fn signs_in_browsers(&self) -> bool {
        self.client_id.is_some()
    }

    /// Where a browser is to go, and what it is to ask for there.
    pub(crate) async fn authorization(&self) -> Result<Value> {
        let scope = if self.claim == "email" { "openid email" } else { "openid profile" };
        Ok(
            json!({"authorization_endpoint": self.endpoint("authorization_endpoint").await?, "client_id": self.client_id, "scope": scope}),
        )
    }

    /// Trades the code that a browser has brought back for a checked ID token.
    pub(crate) async fn redeem(&self, code: &str, verifier: &str, redirect_uri: &str) -> Result<String> {
        let client = self.client_id.as_deref().unwrap_or_default();
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect_uri),
        ];
        let mut request = self.http.post(self.endpoint("token_endpoint").await?);
        // RFC 6749 has both encoded as in a form.
        let encoded = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match &self.client_secret {
            Some(secret) => request = request.basic_auth(encoded(client), Some(encoded(secret))),
            None => form.push(("client_id", client)),
        }
        let reply = document(request.form(&form))
            .await
            .map_err(|_| refusal("the provider did not take the code. Sign in again"))?;
        let token =
            reply.get("id_token").and_then(Value::as_str).ok_or_else(|| refusal("the provider gave no ID token"))?;
        self.verify(token).await.map(|_| token.to_owned())
    }

    async fn fetch_keys(&self) -> Result<Keys> {
        let set = document(self.http.get(self.endpoint("jwks_uri").await?)).await?;
        let keys = set.get("keys").and_then(Value::as_array).into_iter().flatten();
        let keys = keys.filter(|key| key.get("use").is_none_or(|purpose| purpose == "sig")).filter_map(|key| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            // Anyone can read the set, so a shared secret in it proves nothing.
            let decoding = DecodingKey::from_jwk(&key).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((key.common.key_id, decoding))
        });
        Ok(Arc::new(keys.collect()))
    }
}

async fn document(request: reqwest::RequestBuilder) -> Result<Value> {
    let reply = request.send().await.and_then(reqwest::Response::error_for_status).map_err(internal)?;
    let body = axum::body::to_bytes(axum::body::Body::from_stream(reply.bytes_stream()), MAX_DOCUMENT_BYTES).await;
    serde_json::from_slice(&body.map_err(internal)?).map_err(internal)
}

//! Calls a provider. No error holds its token, or the URL of a file.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use lakewarden_policies::{Error, ErrorClass, Name, Result};
use reqwest::header::{HeaderMap, RANGE, RETRY_AFTER};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use url::Url;

use crate::sharing::identity::SharingIdentity;
use crate::sharing::replies::ListedTable;

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A provider may compute a view before it answers.
const SILENCE: Duration = Duration::from_secs(600);
const MAX_BYTES: usize = 1 << 30;
const MAX_PAGES: usize = 100_000;
const MAX_QUOTED_CHARS: usize = 300;
const CAPABILITIES: &str = "delta-sharing-capabilities";
const TAKEN: &str = "responseformat=delta,parquet;readerfeatures=deletionvectors,columnmapping,timestampntz;includeendstreamaction=true";

#[derive(Clone)]
pub enum ProviderCredential {
    Token(String),
    Signature(SharingIdentity),
}

#[derive(Clone)]
pub struct SharingClient {
    pub name: Name,
    http: reqwest::Client,
    endpoint: String,
    proof: ProviderCredential,
}

/// What all clients share. It starts at its first use.
#[derive(Clone, Default)]
pub struct Connections(Arc<OnceLock<Result<reqwest::Client>>>);

struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Pages that lead in a circle would never end.
#[derive(Default)]
struct Pages {
    seen: HashSet<String>,
    bytes: usize,
}

impl SharingClient {
    pub fn new(connections: &Connections, name: Name, endpoint: String, proof: ProviderCredential) -> Result<Self> {
        let http = connections.0.get_or_init(|| {
            let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIME).read_timeout(SILENCE);
            builder
                .user_agent(concat!("Lakewarden/", env!("CARGO_PKG_VERSION")))
                .build()
                .map_err(|error| ErrorClass::IoError.error(error))
        });
        Ok(Self { name, http: http.clone()?, endpoint, proof })
    }

    pub(crate) fn fault(&self, what: impl Display) -> Error {
        ErrorClass::SharingError.error(format_args!("The provider {} {what}.", self.name))
    }

    fn broken(&self) -> Error {
        self.fault("sent a reply that is broken or cut short")
    }

    fn quoted(&self, text: &str) -> String {
        let text = match &self.proof {
            ProviderCredential::Token(token) => text.replace(token, "…"),
            ProviderCredential::Signature(_) => text.to_owned(),
        };
        format!("{:?}", text.chars().take(MAX_QUOTED_CHARS).collect::<String>())
    }

    async fn send(&self, request: impl Fn() -> Result<RequestBuilder>) -> Result<Reply> {
        let mut pause = FIRST_PAUSE;
        for tries_left in (0..TRIES).rev() {
            let request = request()?;
            let attempt = async {
                let (mut response, mut body) = (request.send().await?, Vec::new());
                while body.len() <= MAX_BYTES
                    && let Some(chunk) = response.chunk().await?
                {
                    body.extend_from_slice(&chunk);
                }
                reqwest::Result::Ok(Reply {
                    status: response.status(),
                    headers: response.headers().clone(),
                    body: body.into(),
                })
            };
            match attempt.await {
                Ok(reply) if reply.body.len() > MAX_BYTES => {
                    return Err(self.fault(format_args!("sent more than {MAX_BYTES} bytes at once")));
                }
                Ok(reply)
                    if tries_left > 0
                        && (reply.status == StatusCode::TOO_MANY_REQUESTS || reply.status.is_server_error()) =>
                {
                    let asked = reply
                        .header(RETRY_AFTER.as_str())
                        .and_then(|seconds| seconds.parse().ok())
                        .map(Duration::from_secs);
                    pause = pause.max(asked.unwrap_or_default());
                }
                Ok(reply) => return Ok(reply),
                Err(error) if error.is_builder() => return Err(self.fault("has a URL or a token that cannot be used")),
                Err(error) if tries_left == 0 || (error.is_timeout() && !error.is_connect()) => {
                    let error = error.without_url();
                    let cause =
                        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
                    return Err(
                        self.fault(format_args!("cannot be reached, or broke off: {}", cause.unwrap_or(&error)))
                    );
                }
                Err(_) => {}
            }
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
            pause = pause.saturating_mul(2);
        }
        Err(self.broken())
    }

    /// With a body, it is a POST.
    async fn call(&self, path: &[&str], page: Option<&str>, body: Option<&Value>) -> Result<Reply> {
        let mut url = Url::parse(&self.endpoint).map_err(|_| self.fault("has no URL"))?;
        url.path_segments_mut().map_err(|()| self.fault("has no URL"))?.pop_if_empty().extend(path);
        if let Some(page) = page {
            url.query_pairs_mut().append_pair("pageToken", page);
        }
        let request = || {
            let request =
                body.map_or_else(|| self.http.get(url.clone()), |body| self.http.post(url.clone()).json(body));
            Ok(request.header(CAPABILITIES, TAKEN).bearer_auth(match &self.proof {
                ProviderCredential::Token(token) => token.clone(),
                ProviderCredential::Signature(identity) => identity.token_for(&self.endpoint)?,
            }))
        };
        let reply = self.send(request).await?;
        if reply.status != StatusCode::OK {
            let error = serde_json::from_slice::<Value>(&reply.body).unwrap_or_default();
            let message =
                error.get("message").and_then(Value::as_str).map(|message| format!(": {}", self.quoted(message)));
            return Err(self.fault(format_args!("answered {}{}", reply.status, message.unwrap_or_default())));
        }
        Ok(reply)
    }

    fn next_page(&self, pages: &mut Pages, reply: &Reply, token: Option<&str>) -> Result<Option<String>> {
        let Some(token) = token.filter(|token| !token.is_empty()) else { return Ok(None) };
        pages.bytes += reply.body.len();
        if !pages.seen.insert(token.to_owned()) || pages.seen.len() > MAX_PAGES || pages.bytes > MAX_BYTES {
            return Err(self.fault("sends pages without end"));
        }
        Ok(Some(token.to_owned()))
    }

    /// These fields of each item, from all pages.
    async fn list<const N: usize>(&self, path: &[&str], fields: [&str; N]) -> Result<Vec<[String; N]>> {
        let (mut items, mut pages, mut token) = (Vec::new(), Pages::default(), None::<String>);
        loop {
            let reply = self.call(path, token.as_deref(), None).await?;
            let page: serde_json::Map<_, _> = serde_json::from_slice(&reply.body).map_err(|_| self.broken())?;
            let listed = page
                .get("items")
                .filter(|items| !items.is_null())
                .map(|items| items.as_array().ok_or_else(|| self.broken()));
            for item in listed.transpose()?.into_iter().flatten() {
                let texts =
                    fields.iter().map(|field| Some(item.get(field)?.as_str()?.to_owned())).collect::<Option<Vec<_>>>();
                items.push(texts.and_then(|texts| texts.try_into().ok()).ok_or_else(|| self.broken())?);
            }
            token = self.next_page(&mut pages, &reply, page.get("nextPageToken").and_then(Value::as_str))?;
            if token.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn shares(&self) -> Result<Vec<[String; 1]>> {
        self.list(&["shares"], ["name"]).await
    }

    /// Each with its schema first.
    pub async fn tables(&self, share: &str) -> Result<Vec<[String; 2]>> {
        self.list(&["shares", share, "all-tables"], ["schema", "name"]).await
    }

    pub async fn metadata(&self, name: &[String; 3]) -> Result<ListedTable> {
        self.table(name, "metadata", None).await
    }

    pub async fn files(&self, name: &[String; 3], version: Option<u64>) -> Result<ListedTable> {
        self.table(name, "query", Some(version.map_or_else(|| json!({}), |version| json!({"version": version})))).await
    }

    async fn table(
        &self,
        [share, schema, table]: &[String; 3],
        part: &str,
        mut body: Option<Value>,
    ) -> Result<ListedTable> {
        let (mut listed, mut pages) = (ListedTable::default(), Pages::default());
        loop {
            let reply =
                self.call(&["shares", share, "schemas", schema, "tables", table, part], None, body.as_ref()).await?;
            let version = reply.header("delta-table-version").and_then(|version| version.parse().ok());
            let version = version
                .filter(|version| pages.seen.is_empty() || *version == listed.version)
                .ok_or_else(|| self.broken())?;
            listed.version = version;
            let promises_end = reply
                .header(CAPABILITIES)
                .is_some_and(|said| said.to_lowercase().contains("includeendstreamaction=true"));
            let end = listed
                .read_page(&reply.body)
                .filter(|end| end.is_some() || !promises_end)
                .ok_or_else(|| self.broken())?;
            let end = end.unwrap_or_default();
            if let Some(message) = &end.error_message {
                return Err(self.fault(format_args!("broke off: {}", self.quoted(message))));
            }
            match self
                .next_page(&mut pages, &reply, end.next_page_token.as_deref())?
                .zip(body.as_mut().and_then(Value::as_object_mut))
            {
                Some((token, body)) => body.insert("pageToken".to_owned(), token.into()),
                None => return Ok(listed),
            };
        }
    }

    /// The whole file, or a range of one with that size. `None` if its URL is refused, as when it has expired.
    pub async fn file(&self, url: &str, part: Option<(Range<u64>, u64)>) -> Result<Option<Bytes>> {
        let request = || {
            let range = part.iter().map(|(range, _)| format!("bytes={}-{}", range.start, range.end - 1));
            Ok(range.fold(self.http.get(url), |request, range| request.header(RANGE, range)))
        };
        let reply = self.send(request).await?;
        let length = reply.body.len() as u64;
        match (reply.status.as_u16(), &part) {
            (400 | 401 | 403, _) => Ok(None),
            (200, None) => Ok(Some(reply.body)),
            (200, Some((range, size))) if length == *size => {
                Ok(Some(reply.body.slice(range.start as usize..range.end as usize)))
            }
            (206, Some((range, size)))
                if length == range.end - range.start
                    && reply.header("content-range")
                        == Some(&format!("bytes {}-{}/{size}", range.start, range.end - 1)) =>
            {
                Ok(Some(reply.body))
            }
            (200 | 206 | 416, _) => Err(self.fault("sent a file that is not of the size that it listed")),
            _ => Err(self.fault(format_args!("answered {} for a file", reply.status))),
        }
    }
}

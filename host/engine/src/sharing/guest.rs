//! A recipient's requests. No error that leaves here holds a name or a value of the provider's, but for the message of an
//! `Unauthenticated`, which is for the audit and must not be sent.

use std::ops::Range;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use lakewarden_audit::Origin;
use lakewarden_policies::*;
use serde::Deserialize;
use serde_json::Value;

use super::links::{FILE, FileLink, file_id};
use super::pass::refusal;
use super::{Capabilities, Identity, Pass, Seals};
use crate::run::Run;
use crate::sign_in::now;
use crate::storage::AsOf;
use crate::{Engine, Session, TOKEN_PREFIX};

/// A recipient who has shown a token.
pub struct Guest(Session);

/// The parameters of a request, as the protocol spells them in a URL or a body.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    pub(crate) max_results: Option<usize>,
    pub(crate) page_token: Option<String>,
    version: Option<u64>,
    timestamp: Option<String>,
    starting_version: Option<u64>,
    starting_timestamp: Option<String>,
    ending_version: Option<u64>,
    ending_timestamp: Option<String>,
    pub(crate) predicate_hints: Option<Vec<String>>,
    pub(crate) json_predicate_hints: Option<String>,
    pub(crate) limit_hint: Option<u64>,
    /// Text in a URL, where Python's client writes `True`.
    include_historical_metadata: Option<Value>,
}

/// What is asked of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    Version,
    Metadata,
    Query,
    Changes,
}

#[non_exhaustive]
pub struct Answer {
    /// For the header `delta-table-version`.
    pub version: u64,
    /// For the header `delta-sharing-capabilities`.
    pub capabilities: String,
    /// Lines of JSON. After an error, the reply must be broken off.
    pub body: BoxStream<'static, Result<Bytes>>,
}

#[non_exhaustive]
pub struct SharedBytes {
    pub size: u64,
    /// Set if a part was asked for. It is empty if the file has no such part.
    pub range: Option<Range<u64>>,
    pub body: BoxStream<'static, Result<Bytes>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Listing {
    Shares,
    Schemas(String),
    /// Of a share, or of one of its schemas.
    Tables(String, Option<String>),
}

pub(crate) fn no_such_object() -> Error {
    ErrorClass::NotFound("SHARED_OBJECT").error("There is no such share, table or link for this recipient.")
}

fn withheld(error: Error) -> Error {
    use ErrorClass::*;
    match error.class {
        Unauthenticated | SharingError | NotFound("SHARED_OBJECT") => error,
        Cancelled => crate::events::cancelled(),
        PermissionDenied | PolicyRestrictsOperation => PermissionDenied.error(
            "The provider does not allow this. Older versions and changes need a table that is shared with history, and a file needs a fresh URL.",
        ),
        _ => InternalError.error("The provider cannot answer this. Its audit has the request."),
    }
}

fn moment(version: Option<u64>, time: &Option<String>) -> Result<Option<AsOf>> {
    Ok(match (version, time.as_deref().map(str::parse::<DateTime<Utc>>)) {
        (Some(_), Some(_)) => bail!(SharingError, "Give a version or a timestamp, not both."),
        (_, Some(Err(_))) => bail!(SharingError, "A timestamp is written as in 2026-01-01T00:00:00Z."),
        (_, Some(Ok(time))) => Some(AsOf::Time(time)),
        (version, None) => version.map(AsOf::Version),
    })
}

impl Question {
    pub(crate) fn wants_historical_metadata(&self) -> Result<bool> {
        match &self.include_historical_metadata {
            None => Ok(false),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(Value::String(flag)) if flag.eq_ignore_ascii_case("true") => Ok(true),
            Some(Value::String(flag)) if flag.eq_ignore_ascii_case("false") => Ok(false),
            Some(_) => bail!(SharingError, "includeHistoricalMetadata is true or false."),
        }
    }

    /// The version to read, and the start and the end of a range of changes.
    pub(crate) fn moments(&self) -> Result<[Option<AsOf>; 3]> {
        let at = moment(self.version, &self.timestamp)?;
        let (start, end) = (
            moment(self.starting_version, &self.starting_timestamp)?,
            moment(self.ending_version, &self.ending_timestamp)?,
        );
        if (at.is_some() && start.is_some()) || (end.is_some() && start.is_none()) {
            bail!(SharingError, "Give one version, or the start of a range and perhaps its end.");
        }
        Ok([at, start, end])
    }
}

impl Engine {
    fn guest(&self, pass: Pass, origin: Origin) -> Result<Guest> {
        let recipient = pass.require(&self.metastore.read()?, &origin)?;
        let mut session = self.session(Recipient::caller(&recipient.name)?.as_str(), "default")?;
        (session.settings.pass, session.settings.origin) = (Some(pass), origin);
        Ok(Guest(session))
    }

    fn pass_with_secret(&self, secret: &str, is_active: bool) -> Result<Option<Pass>> {
        let token = self.metastore.read()?.recipient_token_with_secret(secret)?;
        // An expired link is no link. The refusal of an expired token names its recipient in the audit.
        let token = token.filter(|token| token.is_active == is_active && (is_active || token.expires_at > now()));
        Ok(token.map(|token| Pass { recipient: token.recipient, token: Some(token.id) }))
    }

    /// For the bearer of a recipient's token, or of one that another Lakewarden has signed.
    pub fn admit_recipient(&self, token: &str, origin: Origin) -> Result<Guest> {
        let admit = || {
            let pass = match token.starts_with(TOKEN_PREFIX) {
                true => self.pass_with_secret(token, true)?,
                false => {
                    let signer = Identity::signer_of(token, &self.sharing.endpoint()?).ok_or_else(refusal)?;
                    self.metastore.read()?.recipient_with_id(&signer)?.map(|recipient| Pass { recipient, token: None })
                }
            };
            self.guest(pass.ok_or_else(refusal)?, origin)
        };
        admit().map_err(withheld)
    }

    /// Spends the code of an activation link, and gives the profile file.
    pub async fn activate_recipient(&self, code: &str, origin: Origin) -> Result<Value> {
        let pass = self.pass_with_secret(code, false).map_err(withheld)?.ok_or_else(no_such_object)?;
        let (guest, code) = (self.guest(pass, origin).map_err(withheld)?, code.to_owned());
        let work = move |run: Run| async move { run.activate(&code) };
        guest.0.call("activateRecipient", "-- activate".to_owned(), true, work).await.map_err(withheld)
    }

    /// The file behind a URL that this home made. `range` is the request's header of that name.
    pub async fn shared_file(
        &self,
        id: &str,
        seal: &str,
        range: Option<String>,
        origin: Origin,
    ) -> Result<SharedBytes> {
        let link = Seals::of(self).map_err(withheld)?.open(FILE, seal);
        let Some(FileLink(pass, route, expiry, folder, path)) =
            link.filter(|link: &FileLink| file_id(&link.3, &link.4) == id)
        else {
            return Err(withheld(ErrorClass::PermissionDenied.error("")));
        };
        let description = format!("-- {folder}{path}");
        let work = move |run: Run| async move {
            if expiry <= now() * 1_000 {
                bail!(PermissionDenied, "The URL has expired.");
            }
            run.shared_file(route, &folder, &path, range.as_deref()).await
        };
        self.guest(pass, origin)
            .map_err(withheld)?
            .0
            .call("readSharedFile", description, false, work)
            .await
            .map_err(withheld)
    }
}

impl Guest {
    /// Cancels a request that has not begun to answer after this long.
    pub fn set_time_limit(&mut self, limit: std::time::Duration) {
        self.0.set_time_limit(Some(limit));
    }

    async fn list(&self, action: &str, listing: Listing, question: Question) -> Result<Value> {
        let description = format!("-- {listing:?}");
        self.0
            .call(action, description, false, move |run| async move { run.list_shared(&listing, &question) })
            .await
            .map_err(withheld)
    }

    pub async fn shares(&self, question: Question) -> Result<Value> {
        self.list("listShares", Listing::Shares, question).await
    }

    pub async fn share(&self, share: String) -> Result<Value> {
        self.0
            .call("getShare", format!("-- {share:?}"), false, |run| async move { run.one_share(&share) })
            .await
            .map_err(withheld)
    }

    pub async fn schemas(&self, share: String, question: Question) -> Result<Value> {
        self.list("listSharedSchemas", Listing::Schemas(share), question).await
    }

    /// Those of one schema, or of all.
    pub async fn tables(&self, share: String, schema: Option<String>, question: Question) -> Result<Value> {
        self.list("listSharedTables", Listing::Tables(share, schema), question).await
    }

    /// `name` is the share, the schema and the table. `capabilities` is the request's header `delta-sharing-capabilities`.
    pub async fn table(&self, name: [String; 3], part: Part, question: Question, capabilities: &str) -> Result<Answer> {
        let action = match part {
            Part::Version => "getSharedVersion",
            Part::Metadata => "getSharedMetadata",
            Part::Query => "querySharedTable",
            Part::Changes => "querySharedChanges",
        };
        let (description, client) = (
            format!("-- {}", name.join(".").to_lowercase().replace(char::is_control, " ")),
            Capabilities::parse(capabilities),
        );
        self.0
            .call(action, description, false, move |run| run.offer(name, part, question, client))
            .await
            .map_err(withheld)
    }
}

//! What a recipient can ask, and the form of the answers.

use std::ops::Range;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use lakewarden_policies::*;
use lakewarden_storage::AsOf;
use serde::Deserialize;
use serde_json::Value;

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

pub struct SharedBytes {
    pub size: u64,
    /// Set if a part was asked for. It is empty if the file has no such part.
    pub range: Option<Range<u64>>,
    pub body: BoxStream<'static, Result<Bytes>>,
}

impl SharedBytes {
    /// What a `Range` header asks for. `None` stands for the whole file, as for a header that is not understood.
    pub fn part(header: Option<&str>, size: u64) -> Option<Range<u64>> {
        let (first, last) = header?.trim().strip_prefix("bytes=")?.split_once('-')?;
        Some(match (first, last) {
            ("", count) => size.saturating_sub(count.parse().ok()?)..size,
            (first, "") => first.parse().ok()?..size,
            (first, last) => first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum SharedListing {
    Shares,
    Schemas(String),
    /// Of a share, or of one of its schemas.
    Tables(String, Option<String>),
}

pub(crate) fn no_such_object() -> Error {
    ErrorClass::NotFound("SHARED_OBJECT").error("There is no such share, table or link for this recipient.")
}

pub(crate) fn moment(version: Option<u64>, time: &Option<String>) -> Result<Option<AsOf>> {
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

//! Words the failures of stores. A cloud's own reply can repeat the request, with its keys and tokens.

use std::error::Error as StdError;
use std::fmt::Display;

use lakewarden_policies::{Error, ErrorClass};
use object_store::Error as StoreError;

pub fn io_error(place: impl Display, error: impl Display) -> Error {
    ErrorClass::IoError.error(format_args!("{place}: {error}"))
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The error of ours that a library's error holds.
pub fn carried(error: &(dyn StdError + 'static)) -> Option<Error> {
    causes(error).find_map(|cause| cause.downcast_ref::<Error>()).cloned()
}

pub fn store_error(error: Error) -> StoreError {
    StoreError::Generic { store: "storage", source: Box::new(error) }
}

/// The name that an XML reply gives its error, such as `NoSuchBucket`.
pub(crate) fn code_in(reply: &str) -> Option<&str> {
    let code = reply.split_once("<Code>")?.1.split_once("</Code>")?.0;
    code.chars().all(|c| c.is_ascii_alphanumeric() || c == '.').then_some(code)
}

/// Keeps the kinds that callers act on, and replaces every text.
pub(crate) fn reworded(error: StoreError, place: &dyn Display) -> StoreError {
    if carried(&error).is_some() {
        return error;
    }
    let text = error.to_string();
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3));
    let reply = code_in(&text).or(status).unwrap_or_default();
    let cause = match error {
        _ if matches!(reply, "NoSuchBucket" | "ContainerNotFound") => "the bucket does not exist".to_owned(),
        StoreError::NotFound { path, .. } => return StoreError::NotFound { path, source: "it is not there".into() },
        StoreError::AlreadyExists { path, .. } => {
            return StoreError::AlreadyExists { path, source: "it is taken".into() };
        }
        _ if matches!(status, Some("401" | "403")) => {
            format!("the store refused the credential ({reply}). VALIDATE EXTERNAL LOCATION shows what it may do")
        }
        _ if !reply.is_empty() => format!("the store answered with an error ({reply})"),
        _ if let Some(cause) = causes(&error).filter(|cause| cause.is::<std::io::Error>()).last() => {
            if text.contains("HTTP error") {
                format!("the store cannot be reached: {cause}")
            } else {
                cause.to_string()
            }
        }
        _ if text.contains("HTTP error") => "the store cannot be reached, or stopped answering".to_owned(),
        _ if text.contains("LocalFileSystem") => text,
        _ => "the store's reply cannot be understood".to_owned(),
    };
    store_error(io_error(place, format_args!("{cause}.")))
}

pub fn conflict() -> Error {
    ErrorClass::ConcurrentWrite
        .error("Other writers kept changing the table, so nothing was written. Run the statement again.")
}

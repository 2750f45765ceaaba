//! Short-lived keys in S3's form. The session token is the keys' own sealed record, so no server has to store them.

use http::request::Parts;
use lakewarden_engine::{Engine, Session};
use lakewarden_policies::{Error, ErrorClass, FullName, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::signature::{header, is_signed};

#[derive(Serialize, Deserialize)]
pub(crate) struct Keys {
    pub(crate) id: String,
    pub(crate) secret: String,
    pub(crate) table: FullName,
    /// They open the folders whose names start with it.
    pub(crate) scope: String,
    /// In Unix seconds, as is the end.
    pub(crate) made_at: i64,
    pub(crate) expires_at: i64,
}

/// The same for every cause, so that it tells a guesser nothing.
pub(crate) fn not_these_keys() -> Error {
    ErrorClass::Unauthenticated.error("These keys do not open this file now. Load the table again.")
}

impl Keys {
    pub(crate) fn new(table: FullName, scope: String, seconds: u32) -> Self {
        let (random, now) = (|| Uuid::new_v4().simple().to_string(), chrono::Utc::now().timestamp());
        Self {
            id: random().to_uppercase(),
            secret: random() + &random(),
            table,
            scope,
            made_at: now,
            expires_at: now + i64::from(seconds),
        }
    }

    /// The keys that have signed a request, and the session that they were made for.
    pub(crate) fn of(engine: &Engine, request: &Parts) -> Result<(Session, Self)> {
        let token = header(request, "x-amz-security-token").ok_or_else(not_these_keys)?;
        let ((session, keys), now) =
            (engine.redeem::<Self>(token).map_err(|_| not_these_keys())?, chrono::Utc::now().timestamp());
        match now < keys.expires_at && is_signed(request, &keys.id, &keys.secret, now) {
            true => Ok((session, keys)),
            false => Err(not_these_keys()),
        }
    }
}

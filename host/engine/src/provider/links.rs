//! What is handed to a recipient to bring back: the URLs of files, and page tokens. They are sealed, so they tell nothing.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use lakewarden_catalog::RecipientCredential;
use lakewarden_metastore::{digest, now};
use lakewarden_policies::{Name, ObjectId, Result};
use lakewarden_storage::{Cipher, ScopedStore, derived_key};
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::engine::Engine;

pub(crate) const FILE: &str = "file";

pub(crate) struct Seals(Cipher);

impl Seals {
    pub(crate) fn of(key_file: &std::path::Path) -> Result<Self> {
        Cipher::new(derived_key(key_file, "sharing links")?).map(Self)
    }

    pub(crate) fn seal(&self, purpose: &str, value: &impl Serialize) -> Result<String> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(self.0.seal(purpose, json!(value).to_string().into_bytes())?))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        serde_json::from_slice(&self.0.open(purpose, &BASE64_URL_SAFE_NO_PAD.decode(text).ok()?)?).ok()
    }
}

/// A share, and the schema and name of a table in it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Route(pub(crate) ObjectId, pub(crate) [Name; 2]);

/// Who may fetch it, by which route, until which Unix millisecond; then its folder's URL, and its name there.
#[derive(Serialize, Deserialize)]
pub(crate) struct FileLink(
    pub(crate) RecipientCredential,
    pub(crate) Route,
    pub(crate) i64,
    pub(crate) String,
    pub(crate) String,
);

/// Makes the URLs of one folder's files, for one recipient.
pub(crate) struct Links {
    store: ScopedStore,
    seals: Seals,
    endpoint: String,
    lifetime: Duration,
    credential: RecipientCredential,
    route: Route,
}

/// The same in every reply.
pub(crate) fn file_id(folder: &str, path: &str) -> String {
    digest(format!("{folder}{path}").as_bytes()).chars().take(32).collect()
}

impl Links {
    pub(crate) fn new(
        engine: &Engine,
        store: ScopedStore,
        credential: RecipientCredential,
        route: Route,
    ) -> Result<Self> {
        let (endpoint, lifetime) = (engine.sharing.endpoint()?, engine.sharing.url_lifetime);
        Ok(Self { store, seals: Seals::of(&engine.resources.key_file)?, endpoint, lifetime, credential, route })
    }

    /// In Unix milliseconds. A URL that is made later lasts at least that long.
    pub(crate) fn expiry(&self) -> i64 {
        (now() + self.lifetime.as_secs().cast_signed()) * 1_000
    }

    /// A file's id and URL.
    pub(crate) async fn to(&self, path: &Path) -> Result<(String, String)> {
        let (folder, id) = (&self.store.folder.url, file_id(&self.store.folder.url, path.as_ref()));
        if let Some(url) = self.store.presigned(path, self.lifetime).await? {
            return Ok((id, url));
        }
        let link =
            FileLink(self.credential, self.route.clone(), self.expiry() + 1_000, folder.clone(), path.to_string());
        // Delta's kernel takes a URL for a signed one by the names of its parameters, and this is one of them.
        let url = format!("{}/files/{id}?sp={}", self.endpoint, self.seals.seal(FILE, &link)?);
        Ok((id, url))
    }
}

#![doc = include_str!("../README.md")]

mod guest;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

pub use guest::Guest;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize)]
pub struct Request<'a> {
    principal: &'a str,
    action: &'a str,
    resource: &'a str,
    dialect: Option<&'a str>,
    workspace: Option<&'a str>,
    now: Option<u64>,
}

impl<'a> Request<'a> {
    /// It carries the present time, for a module that expires.
    pub fn new(principal: &'a str, action: &'a str, resource: &'a str) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok().map(|since| since.as_secs());
        Self { principal, action, resource, dialect: None, workspace: None, now }
    }

    #[must_use]
    pub fn dialect(self, dialect: &'a str) -> Self {
        Self { dialect: Some(dialect), ..self }
    }

    #[must_use]
    pub fn workspace(self, workspace: &'a str) -> Self {
        Self { workspace: Some(workspace), ..self }
    }
}

#[must_use]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    pub allow: bool,
    /// They can name groups and rules that the principal cannot see.
    pub reasons: Vec<String>,
    /// A reply that lacks the key is malformed, and not unfiltered.
    #[serde(deserialize_with = "Option::deserialize")]
    pub row_filter: Option<String>,
    /// By column. Each reads raw values.
    pub masks: BTreeMap<String, String>,
    /// The only columns that may be shown.
    pub columns: Vec<String>,
}

/// A module's file, which is loaded at first use and again whenever it changes.
pub struct Policy {
    path: PathBuf,
    loaded: Mutex<Option<(Stamp, wasmtime::Result<Guest>)>>,
}

/// The time of change and the length, and the inode that a rename into place changes.
type Stamp = (SystemTime, u64, u64);

impl Policy {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), loaded: Mutex::default() }
    }

    /// A missing or broken module, a trap and a malformed reply are denials, with the cause as their reason.
    pub fn decide(&self, request: &Request) -> Decision {
        self.ask(request).unwrap_or_else(|error| Decision {
            reasons: vec![format!("{}: {error:#}", self.path.display())],
            ..Decision::default()
        })
    }

    fn ask(&self, request: &Request) -> wasmtime::Result<Decision> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let file = self.path.metadata()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&file);
        #[cfg(not(unix))]
        let inode = 0;
        let stamp = (file.modified()?, file.len(), inode);
        let current = match loaded.take() {
            Some(known) if known.0 == stamp => known,
            _ => (stamp, Guest::new(&std::fs::read(&self.path)?)),
        };
        match &mut loaded.insert(current).1 {
            Ok(guest) => Ok(serde_json::from_slice(&guest.decide(&serde_json::to_vec(request)?)?)?),
            Err(broken) => wasmtime::bail!("{broken:#}"),
        }
    }
}

#![doc = include_str!("../README.md")]

mod guest;
mod sections;

use std::collections::{BTreeMap, HashMap};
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
    features: &'a [&'a str],
}

impl<'a> Request<'a> {
    /// It carries the present time, for a module that expires.
    pub fn new(principal: &'a str, action: &'a str, resource: &'a str) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok().map(|since| since.as_secs());
        Self { principal, action, resource, dialect: None, workspace: None, now, features: &[] }
    }

    #[must_use]
    pub fn dialect(self, dialect: &'a str) -> Self {
        Self { dialect: Some(dialect), ..self }
    }

    #[must_use]
    pub fn workspace(self, workspace: &'a str) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    /// Any of `lookups`, `views` and `functions`. Ask only for those whose fields of the decision you enforce.
    #[must_use]
    pub fn features(self, features: &'a [&'a str]) -> Self {
        Self { features, ..self }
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
    /// The catalog's type of each column.
    #[serde(default)]
    pub types: Vec<String>,
    /// It gives the governed rows from `sources`, in the place of the table's own.
    #[serde(default)]
    pub query: Option<String>,
    /// The mapping tables among `sources`.
    #[serde(default)]
    pub lookups: Vec<String>,
    /// By the name that the SQL uses, the tables whose raw rows it reads.
    #[serde(default)]
    pub sources: BTreeMap<String, Source>,
    /// By the name that the SQL calls.
    #[serde(default)]
    pub functions: BTreeMap<String, WasmFunction>,
    /// For the action `list_tables`.
    #[serde(default)]
    pub tables: Vec<Table>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Source {
    pub parts: [String; 3],
    /// Those that the SQL reads.
    pub columns: Vec<String>,
    pub types: Vec<String>,
    /// A query for Lakewarden that gives at least the rows that can matter.
    pub fetch: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct WasmFunction {
    /// For [`Policy::function_code`].
    pub module: String,
    pub handler: String,
    pub parameters: Vec<String>,
    pub returns: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Table {
    pub name: String,
    pub parts: [String; 3],
}

/// A module's file, which is loaded at first use and again whenever it changes.
pub struct Policy {
    path: PathBuf,
    keys: Vec<String>,
    loaded: Mutex<Option<(Stamp, wasmtime::Result<Loaded>)>>,
}

struct Loaded {
    guest: Guest,
    function_code: HashMap<String, Vec<u8>>,
}

/// The time of change and the length, and the inode that a rename into place changes.
type Stamp = (SystemTime, u64, u64);

impl Policy {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), keys: Vec::new(), loaded: Mutex::default() }
    }

    /// Refuses any module that is not signed with this key, as `lakewarden policy key` prints it. Each call adds a key.
    #[must_use]
    pub fn signed_by(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        Self { loaded: Mutex::default(), ..self }
    }

    /// The code of a Wasm function that the last decision named.
    pub fn function_code(&self, module: &str) -> Option<Vec<u8>> {
        let loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.as_ref()?.1.as_ref().ok()?.function_code.get(module).cloned()
    }

    fn load(&self, module: &[u8]) -> wasmtime::Result<Loaded> {
        if !self.keys.is_empty() {
            sections::require_signed(module, &self.keys)?;
        }
        Ok(Loaded { guest: Guest::new(module)?, function_code: sections::function_code(module)? })
    }

    /// A missing or broken module, a trap, a loop and a malformed reply are denials, with the cause as their reason.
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
            _ => (stamp, self.load(&std::fs::read(&self.path)?)),
        };
        match &mut loaded.insert(current).1 {
            Ok(Loaded { guest, .. }) => Ok(serde_json::from_slice(&guest.decide(&serde_json::to_vec(request)?)?)?),
            Err(broken) => wasmtime::bail!("{broken:#}"),
        }
    }
}

//! Where the present policies come from: a home, or a server.

use std::path::PathBuf;

use lakewarden_engine::policy_files::{Contents, SNAPSHOT_FILE};
use lakewarden_engine::{Draft, Engine};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::arguments::Files;
use crate::failure::Failure;
use crate::remote::{Server, files_in, lost};

pub(super) enum Source {
    Home(Result<PathBuf, Failure>),
    Server(Server, Handle),
}

#[derive(Deserialize)]
pub(super) struct Applied {
    pub(super) problems: String,
    pub(super) plan: Rendered,
}

#[derive(Deserialize)]
pub(super) struct Rendered {
    pub(super) text: String,
    pub(super) markdown: String,
    pub(super) json: Value,
}

impl Source {
    pub(super) fn exists(&self) -> bool {
        match self {
            Self::Home(home) => crate::home::names_database() || home.as_ref().is_ok_and(Engine::exists),
            Self::Server(..) => true,
        }
    }

    pub(super) fn contents(self) -> Result<Contents, Failure> {
        match self {
            Self::Home(home) => Ok(crate::existing(&home?)?.snapshot()?),
            Self::Server(server, runtime) => {
                runtime.block_on(Server::json(server.request(Method::GET, "policy/contents")))
            }
        }
    }

    pub(super) fn draft(self) -> Result<Draft, Failure> {
        Ok(match self {
            Self::Home(home) => crate::existing(&home?)?.draft()?,
            server => Draft::offline(Some(server.contents()?))?,
        })
    }
}

pub(super) async fn apply_on(server: &Server, files: &Files, replace: bool, all: bool) -> Result<Applied, Failure> {
    let mut sent = files_in(&files.directory)?;
    // Policy files are read through links, as in a local apply. No link makes a CI job send any other file.
    let root = files.directory.canonicalize().map_err(Failure::at(&files.directory))?;
    let is_policy = |file: &PathBuf| {
        file.extension().is_some_and(|end| ["toml", "sql", "cedar"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    };
    sent.retain(|file| {
        !file.ends_with(SNAPSHOT_FILE)
            && (is_policy(file) || file.canonicalize().is_ok_and(|real| real.starts_with(&root)))
    });
    let options = json!({"variables": files.variables, "replace": replace, "all": all});
    serde_json::from_value(server.upload("policy/apply", &files.directory, sent, options, |_, _| {}).await?)
        .map_err(lost)
}

//! The statements that run on other replicas. Servers list theirs in the database, and look there for cancels.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lakewarden_policies::{Name, Result};
use lakewarden_postgres::Database;
use serde::{Deserialize, Serialize};

/// The list of a server that was killed goes after this long.
const LIFETIME: Duration = Duration::from_secs(5);
/// A list is written several times a second.
const MAX_TEXT_CHARS: usize = 1_000;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub principal: Name,
    pub is_recipient: bool,
    pub workspace: Name,
    pub service: String,
    pub seconds: f64,
    pub text: String,
}

pub struct Elsewhere {
    database: Database,
    own_id: String,
    has_listed_any: AtomicBool,
}

impl Elsewhere {
    pub fn new(database: Database) -> Self {
        Self { database, own_id: uuid::Uuid::new_v4().to_string(), has_listed_any: AtomicBool::new(false) }
    }

    pub fn list(&self) -> Result<Vec<Summary>> {
        let others = self.database.notes().list("statements/")?.into_iter().filter(|(id, _)| *id != self.own_id);
        Ok(others.flat_map(|(_, list)| serde_json::from_str::<Vec<Summary>>(&list).unwrap_or_default()).collect())
    }

    pub fn cancel(&self, id: &str, by: &Name) -> Result<()> {
        self.database.notes().put(&format!("cancel/{id}"), &by.to_string(), Some(LIFETIME))
    }

    /// Lists this process's statements. Gives the id of each statement that is to stop, with who said so.
    pub fn exchange(&self, mut own: Vec<Summary>) -> Result<Vec<(String, String)>> {
        if !self.has_listed_any.swap(!own.is_empty(), Ordering::Relaxed) && own.is_empty() {
            return Ok(Vec::new());
        }
        own.iter_mut().for_each(|summary| summary.text = summary.text.chars().take(MAX_TEXT_CHARS).collect());
        let (key, list) = (format!("statements/{}", self.own_id), serde_json::json!(own).to_string());
        self.database.notes().put(&key, &list, Some(LIFETIME))?;
        self.database.notes().list("cancel/")
    }
}

//! What `USE` and `PREPARE` have set, between one request and the next. With replicas, that can go to another server.

use std::time::Duration;

use lakewarden_engine::{Database, SavedSession, Session};
use lakewarden_policies::Result;
use uuid::Uuid;

use crate::errors::internal;
use crate::handles::HandleStore;
use crate::http::quota::Quota;

/// Each change writes a session anew, so a larger one stays on its server.
const MAX_SHARED_BYTES: usize = 256 << 10;
/// For each principal, on each server.
const MAX_SHARED: u64 = 1_000;

pub(super) struct Sessions {
    own: HandleStore<()>,
    shared: Quota<()>,
    lifetime: Duration,
}

fn note(id: Uuid) -> String {
    format!("session/{id}")
}

impl Sessions {
    pub(super) fn new(database: Option<Database>, lifetime: Duration) -> Self {
        Self {
            own: HandleStore::new("SESSION", lifetime),
            shared: Quota::new(database, MAX_SHARED, lifetime),
            lifetime,
        }
    }

    /// Without an id, it gives a new session.
    pub(super) fn get(&self, asker: &Session, id: Option<Uuid>) -> Result<Session> {
        let Some(id) = id else { return Ok(asker.fork()) };
        if let Some(database) = &self.shared.database
            && let Some(saved) = database.notes().get(&note(id))?
            && let Some(session) = serde_json::from_str::<SavedSession>(&saved).map_err(internal)?.resume(asker)?
        {
            self.shared.of(asker.principal()).insert(note(id), ());
            return database.notes().prolong(&note(id), self.lifetime).map(|()| session);
        }
        Ok(self.own.get(asker, id)?.0)
    }

    pub(super) fn put(&self, session: &Session, id: Uuid) -> Result<()> {
        let saved = serde_json::to_string(&SavedSession::of(session)).map_err(internal)?;
        match &self.shared.database {
            Some(database) if saved.len() <= MAX_SHARED_BYTES => {
                self.own.remove(session, id);
                self.shared.of(session.principal()).insert(note(id), ());
                database.notes().put(&note(id), &saved, Some(self.lifetime))
            }
            database => {
                self.own.put(session, id, (), saved.len());
                database.iter().try_for_each(|database| database.notes().remove(&note(id)))
            }
        }
    }
}

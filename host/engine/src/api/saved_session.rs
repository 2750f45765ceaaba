//! What a session has set, as text that another replica can go on from.

use lakewarden_catalog::SessionObjects;
use std::sync::Arc;

use lakewarden_policies::sql::backticked;
use lakewarden_policies::{ErrorClass, FullName, Name, PrincipalId, Result};
use lakewarden_sql::{Statement, parse};
use serde::{Deserialize, Serialize};

use crate::session::Session;

/// The schema, the prepared statements and the settings of a session that has signed in. It holds no token.
#[derive(Serialize, Deserialize)]
pub struct SavedSession {
    identity: Option<(PrincipalId, Name)>,
    schema: FullName,
    checks_retention: bool,
    #[serde(default)]
    objects: SessionObjects,
    /// The `PREPARE` statement for each.
    prepared: Vec<String>,
}

impl SavedSession {
    pub fn of(session: &Session) -> Self {
        let prepared = session.settings.prepared.iter().map(|(name, prepared)| {
            format!("PREPARE {} {} AS {}", backticked(name.as_str()), prepared.type_list, prepared.text)
        });
        Self {
            identity: session.identity(),
            schema: session.settings.schema.clone(),
            checks_retention: session.settings.checks_retention,
            objects: SessionObjects::clone(&session.settings.objects),
            prepared: prepared.collect(),
        }
    }

    /// A session that goes on under the asker's token. It gives `None` if this one was someone else's.
    pub fn resume(self, asker: &Session) -> Result<Option<Session>> {
        if self.identity.is_none() || self.identity != asker.identity() {
            return Ok(None);
        }
        let mut session = asker.fork();
        let settings = session.settings_mut();
        (settings.schema, settings.checks_retention) = (self.schema, self.checks_retention);
        settings.objects = self.objects.into();
        for text in self.prepared {
            let (Statement::Prepare { name, prepared }, _) = parse(&text)? else {
                return Err(ErrorClass::InternalError.error("A saved session is damaged."));
            };
            settings.prepared.insert(name, Arc::new(prepared));
        }
        Ok(Some(session))
    }
}

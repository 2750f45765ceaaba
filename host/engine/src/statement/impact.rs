//! What a statement does, as far as its form tells. No `match` here has a catch-all arm.

use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_policies::{Name, Result};

use super::{Prepared, Statement, Upkeep, parse};

/// For a protocol that must tell its client what to expect before the statement runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Impact {
    /// It gives rows, and changes nothing.
    Reads,
    /// It changes only the session, as `USE` does.
    ChangesSession,
    Writes,
    /// It may change something, and gives rows.
    WritesAndReports,
}

impl Statement {
    pub(crate) fn impact(&self, prepared: &HashMap<Name, Arc<Prepared>>) -> Result<Impact> {
        Ok(match self {
            Self::Execute { name, .. } => match prepared.get(name) {
                Some(prepared) => return parse(&prepared.text)?.0.impact(&HashMap::new()),
                // It will fail.
                None => Impact::ChangesSession,
            },
            Self::Query(_) | Self::Explain { .. } | Self::Show(_) => Impact::Reads,
            Self::Upkeep { task: Upkeep::Vacuum { dry_run: true, .. }, .. } => Impact::Reads,
            Self::Prepare { .. }
            | Self::Deallocate(_)
            | Self::Use(_)
            | Self::SetAuthorization(_)
            | Self::SetWorkspace(_)
            | Self::SetRetentionCheck(_) => Impact::ChangesSession,
            Self::Sharing(statement) if statement.gives_a_link() => Impact::WritesAndReports,
            Self::CreateToken(_)
            | Self::Purge { .. }
            | Self::Sync { .. }
            | Self::ValidateLocation(_)
            | Self::ValidateCredential { .. } => Impact::WritesAndReports,
            Self::Insert(_)
            | Self::Merge(_)
            | Self::Reshape { .. }
            | Self::Upkeep { .. }
            | Self::Refresh { .. }
            | Self::Undrop(_)
            | Self::CopyInto(_)
            | Self::CopyTo { .. }
            | Self::Import(_)
            | Self::Principal { .. }
            | Self::Create(_)
            | Self::Alter { .. }
            | Self::Drop { .. }
            | Self::DropToken(_)
            | Self::TakeOver { .. }
            | Self::Sharing(_)
            | Self::Propagate { .. }
            | Self::Grant { .. } => Impact::Writes,
        })
    }
}

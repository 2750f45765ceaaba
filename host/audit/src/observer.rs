//! The two events of each statement.

use std::time::{Duration, SystemTime};

use lakewarden_policies::{Error, Name, Restrictions, Result, Verdict};

/// Gets one `decided` and then one `finished` for every statement, even one that does not parse.
///
/// A statement that runs again after a conflict has a pair for each attempt, each under an id of its own.
pub trait Observer: Send + Sync {
    /// Called before any row is read or any change is kept. An error stops the statement.
    fn decided(&self, event: &Decided) -> Result<()>;

    /// Called when the last row is taken, or the statement fails or is cancelled.
    fn finished(&self, event: &Finished);
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decided {
    /// Pairs the two events.
    pub statement_id: String,
    pub started: SystemTime,
    pub principal: Name,
    pub workspace: Name,
    /// Cut off before its first value if it defines a storage credential.
    pub sql: String,
    pub checks: Vec<Check>,
    /// Why the statement will not run.
    pub refusal: Option<Error>,
}

/// One privilege that a statement needed. Inside a view, its principal is the view's owner.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    pub verdict: Verdict,
    /// The filters and masks that reached the rows, before any folded away.
    pub restrictions: Vec<Restrictions>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    pub statement_id: String,
    pub duration: Duration,
    /// Rows returned, or rows written.
    pub rows: u64,
    pub error: Option<Error>,
}

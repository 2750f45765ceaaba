//! The time of a decision. A statement is decided again once its tables are open, and a write when it commits.

use std::sync::Arc;

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use super::{Run, Unit};
use crate::Engine;
use crate::events::Trace;
use crate::session::Settings;
use crate::storage::Confined;

/// A failure of this class runs the statement again, on the newest version.
pub(super) fn outdated() -> Error {
    ErrorClass::ConcurrentWrite.error("Access or a definition changed while the statement ran. Run it again.")
}

fn require_same_decisions(unit: &Unit, newest: &Transaction) -> Result<()> {
    if newest.version()? == unit.store.version()? || unit.store.decides_as(newest)? { Ok(()) } else { Err(outdated()) }
}

/// Also fails if the caller's token has ended. It gives the table the policies that must be there before its rows.
fn recheck(engine: &Engine, settings: &Settings, unit: &Unit) -> Result<()> {
    let inheritance = unit.inheritance().take();
    let newest =
        Arc::new(Unit::new(if inheritance.is_some() { engine.write_lock() } else { engine.metastore.read() }?));
    Run::new(engine.clone(), settings, newest.clone(), Trace::unobserved(settings).into())?;
    require_same_decisions(unit, &newest.store)?;
    let Some(inheritance) = inheritance else { return Ok(()) };
    let record = inheritance.store_in(&newest.store)?;
    newest.commit().map(|()| unit.store.catch_up(record))
}

impl Run {
    /// Nothing else can change the metastore meanwhile, or it is a copy.
    fn is_alone(&self) -> bool {
        self.atomic || self.stand_ins.is_some()
    }

    /// Ends the decision, before any row is read or any change is kept.
    ///
    /// A table that was opened after a change of access may hold rows that only the new decision may read.
    pub(super) fn decided(&self) -> Result<()> {
        if self.unit.has_opened_data() && self.trace.is_undecided() && !self.is_alone() {
            let newest = self.engine.metastore.read()?;
            if newest.version()? != self.store().version()? {
                let unit = Arc::new(Unit::new(newest));
                Self::new(self.engine.clone(), &self.settings, unit.clone(), Trace::unobserved(&self.settings).into())?;
                require_same_decisions(&self.unit, &unit.store)?;
            }
        }
        self.trace.decided(None)
    }

    /// For an effect that is no commit to a table's log.
    pub(super) fn recheck(&self) -> Result<()> {
        if self.is_alone() { Ok(()) } else { recheck(&self.engine, &self.settings, &self.unit) }
    }

    /// Before this statement changes a record in `writing`, and then goes on with its own version.
    pub(super) fn require_same_decisions_in(&self, writing: &Self) -> Result<()> {
        require_same_decisions(&self.unit, writing.store())
    }

    /// Every commit through the store is then decided again, whichever library makes it.
    pub(super) fn rechecked(&self, store: Confined) -> Confined {
        if self.is_alone() {
            return store;
        }
        // The unit holds the stores of new tables.
        let (engine, settings, unit) = (self.engine.clone(), self.settings.clone(), Arc::downgrade(&self.unit));
        store.with_commit_check(move || {
            recheck(&engine, &settings, &*unit.upgrade().ok_or_else(crate::events::cancelled)?)
        })
    }
}

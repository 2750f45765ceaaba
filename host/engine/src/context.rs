//! One statement, for one caller, on one version of the metastore, and the time of its decision.
//!
//! A statement is decided again once its tables are open, and a write once more when it commits.

use std::sync::Arc;

use lakewarden_audit::{Audited, Recorder};
use lakewarden_catalog::{Caller, Settings};
use lakewarden_functions::budget;
use lakewarden_functions::errors::explain_error;
use lakewarden_metastore::{Metastore, Transaction, outdated};
use lakewarden_policies::{Error, ErrorClass, Object, Result};
use lakewarden_query::{Binder, Stores};
use lakewarden_storage::CommitCheck;

use crate::engine::Engine;
use crate::unit::UnitOfWork;

/// The widest of the capabilities. A function that needs less takes the [`Binder`], the [`Stores`] or the [`Caller`].
pub(crate) struct StatementContext {
    engine: Engine,
    unit: Arc<UnitOfWork>,
    binder: Binder,
}

/// Fails if the caller's credential has ended, or if a decision of the statement would now come out otherwise.
fn require_same_decisions(unit: &UnitOfWork, settings: &Arc<Settings>, newest: &Arc<Transaction>) -> Result<()> {
    Caller::begin(newest.clone(), settings.clone(), Recorder::unobserved())?;
    if unit.store.decides_as(newest)? { Ok(()) } else { Err(outdated()) }
}

/// A commit must not get into a log ahead of a transaction that has landed before it.
fn require_published(engine: &Engine, unit: &UnitOfWork) -> Result<()> {
    let (newest, opened) = (engine.metastore.read()?, unit.tables.opened().clone());
    for table in opened {
        let Some(last) = newest.table_commit(table)?.filter(|last| last.pending.is_some()) else { continue };
        if unit.store.table_commit(table)?.is_none_or(|known| known.version != last.version) {
            return Err(outdated());
        }
        // Opening the table has put it there.
        engine.mark_published(&[table], last.version)?;
    }
    Ok(())
}

/// Fails if a transaction has landed while the tables were opened, since some of them may lack it.
fn require_same_transactions(unit: &UnitOfWork, newest: &Transaction) -> Result<()> {
    let opened = unit.tables.opened().clone();
    if opened.len() > 1 || unit.tables.staged.as_ref().is_some_and(|staged| staged.pinned_since().is_some()) {
        for table in opened {
            if newest.table_commit(table)?.is_some_and(|last| last.version > unit.store.version()) {
                return Err(outdated());
            }
        }
    }
    Ok(())
}

/// It also gives the table that is being written to the policies which must be there before its rows.
fn recheck(engine: &Engine, settings: &Arc<Settings>, unit: &UnitOfWork) -> Result<()> {
    budget::check().map_err(explain_error)?;
    unit.store.require_no_failed_lookup()?;
    require_published(engine, unit)?;
    budget::begin_commit()?;
    let inheritance = unit.inheritance().take();
    let newest = Arc::new(if inheritance.is_some() { engine.metastore.write() } else { engine.metastore.read() }?);
    require_same_decisions(unit, settings, &newest)?;
    let Some(inheritance) = inheritance else { return Ok(()) };
    let record = inheritance.store_in(&newest)?;
    newest.commit().map(|()| unit.store.catch_up(record))
}

impl StatementContext {
    pub(crate) fn begin(
        engine: &Engine,
        settings: &Arc<Settings>,
        unit: Arc<UnitOfWork>,
        recorder: Arc<Recorder>,
    ) -> Result<Self> {
        let caller = Caller::begin(unit.store.clone(), settings.clone(), recorder)?;
        // The unit holds the stores of new tables, and those hold this check.
        let (owner, settings, weak) = (engine.clone(), settings.clone(), Arc::downgrade(&unit));
        let check: CommitCheck =
            Arc::new(move || recheck(&owner, &settings, &*weak.upgrade().ok_or_else(Error::cancelled)?));
        // A transaction's commits wait for its end, where it is decided again.
        let stores = Stores::new(
            caller,
            engine.resources.clone(),
            unit.tables.clone(),
            Some(check).filter(|_| !unit.is_transaction()),
        );
        Ok(Self { engine: engine.clone(), unit, binder: Binder::new(stores) })
    }

    fn on(&self, begin: fn(&Metastore) -> Result<Transaction>) -> Result<Self> {
        let unit =
            if self.is_in_transaction() { self.unit.clone() } else { UnitOfWork::new(begin(&self.engine.metastore)?) };
        Self::begin(&self.engine, self.caller().settings(), unit, self.caller().recorder().clone())
    }

    /// The same statement on the newest version, with changes that block nobody until [`StatementContext::try_lock`].
    pub(crate) fn for_writing(&self) -> Result<Self> {
        self.on(Metastore::stage)
    }

    /// The same statement on the newest version, under the write lock. It is for changes that need no planning.
    pub(crate) fn locked(&self) -> Result<Self> {
        self.on(Metastore::write)
    }

    pub(crate) fn on_newest_version(&self) -> Result<Self> {
        self.on(Metastore::read)
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn unit(&self) -> &UnitOfWork {
        &self.unit
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        self.unit.is_transaction()
    }

    pub(crate) fn binder(&self) -> &Binder {
        &self.binder
    }

    pub(crate) fn stores(&self) -> &Stores {
        self.binder.stores()
    }

    pub(crate) fn caller(&self) -> &Caller {
        self.binder.caller()
    }

    pub(crate) fn store(&self) -> &Transaction {
        &self.unit.store
    }

    /// Ends the decision and records it, before any row is read or any change is kept.
    pub(crate) fn audit(&self) -> Result<Audited> {
        let recorder = self.caller().recorder();
        recorder.is_undecided().then(budget::check).transpose().map_err(explain_error)?;
        self.store().require_no_failed_lookup()?;
        if self.store().may_write() && !self.is_in_transaction() {
            // Nothing can then get between the record and the commit.
            self.store().lock()?;
            recorder.note(|action| action.policy_version = Some(self.store().version()));
        } else if self.stores().has_opened_data() && recorder.is_undecided() {
            // A table that was opened after a change of access may hold rows that only the new decision may read.
            let newest = self.engine.metastore.read()?;
            if newest.version() != self.store().version() {
                require_same_transactions(&self.unit, &newest)?;
                if self.is_in_transaction() {
                    self.engine.metastore.advance(self.store())?;
                } else {
                    require_same_decisions(&self.unit, self.caller().settings(), &newest.into())?;
                }
            }
        }
        recorder.allowed()
    }

    /// For an effect that is no commit to a table's log.
    pub(crate) fn recheck(&self) -> Result<()> {
        if self.is_in_transaction() { Ok(()) } else { recheck(&self.engine, self.caller().settings(), &self.unit) }
    }

    /// Before this statement changes a record in `writing`, and then goes on with its own version.
    pub(crate) fn require_same_decisions_in(&self, writing: &Self) -> Result<()> {
        if self.is_in_transaction() || self.store().decides_as(writing.store())? { Ok(()) } else { Err(outdated()) }
    }

    /// Takes the write lock. It gives `false` if another statement has changed something that this one has read.
    pub(crate) fn try_lock(&self) -> Result<bool> {
        if self.is_in_transaction() {
            return Ok(true);
        }
        match self.store().lock() {
            Err(error) if error.class == ErrorClass::ConcurrentWrite => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub(crate) fn commit(&self, audited: Audited) -> Result<()> {
        if !self.is_in_transaction() {
            self.unit.commit(audited)?;
            self.engine.charge(&self.caller().settings().principal, self.store().take_history_bytes());
        }
        Ok(())
    }

    /// Stores a record and commits. It gives `false` as [`StatementContext::try_lock`] does.
    pub(crate) fn try_keep(&self, record: &Object) -> Result<bool> {
        self.store().put_object(record)?;
        Ok(self.try_lock()? && self.commit(self.audit()?).map(|()| true)?)
    }

    /// As [`StatementContext::try_keep`], for a statement that can run again.
    pub(crate) fn keep_record(&self, record: &Object) -> Result<()> {
        if self.try_keep(record)? { Ok(()) } else { Err(outdated()) }
    }
}

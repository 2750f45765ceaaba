//! An open transaction between its statements: what it has staged, its savepoints, and whether it has failed.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lakewarden_policies::{Error, ErrorClass, Name, Result, bail};
use lakewarden_sql::TransactionMode;
use lakewarden_storage::StagedState;

use crate::engine::Engine;
use crate::unit::UnitOfWork;

const MAX_SAVEPOINTS: usize = 1_000;

/// Clones are the same transaction, and its statements take turns. It is rolled back when the last one is dropped.
#[derive(Clone)]
pub struct OpenTransaction(pub(crate) Arc<tokio::sync::Mutex<TransactionState>>);

/// It does not keep the transaction open.
#[derive(Clone)]
pub struct WeakTransaction(Weak<tokio::sync::Mutex<TransactionState>>);

impl WeakTransaction {
    pub fn upgrade(&self) -> Option<OpenTransaction> {
        self.0.upgrade().map(OpenTransaction)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Open,
    /// What follows may rest on a statement that did not run.
    Failed,
    Ended,
}

pub(crate) struct TransactionState {
    pub(crate) mode: TransactionMode,
    pub(crate) status: Status,
    /// There is none until the first write, so a transaction that only reads costs nothing.
    pub(crate) unit: Option<Arc<UnitOfWork>>,
    pub(crate) has_written: bool,
    savepoints: Vec<(Name, Option<Savepoint>)>,
}

#[derive(Clone, Default)]
struct Savepoint {
    changes: usize,
    staged: StagedState,
    new_tables: [usize; 2],
    lineage: usize,
}

impl OpenTransaction {
    /// For a failure before a statement's work, or among its rows.
    pub(crate) async fn fail(&self) {
        let mut open = self.0.lock().await;
        if open.status == Status::Open {
            open.status = Status::Failed;
        }
    }

    pub fn downgrade(&self) -> WeakTransaction {
        WeakTransaction(Arc::downgrade(&self.0))
    }

    pub(crate) fn new(mode: TransactionMode) -> Self {
        Self(Arc::new(
            TransactionState { mode, status: Status::Open, unit: None, has_written: false, savepoints: Vec::new() }
                .into(),
        ))
    }
}

impl Status {
    pub(crate) fn require_open(self) -> Result<()> {
        match self {
            Self::Open => Ok(()),
            Self::Failed => {
                bail!(InvalidArgument, "A statement of this transaction has failed. Nothing runs until ROLLBACK.")
            }
            Self::Ended => bail!(InvalidArgument, "This transaction has ended."),
        }
    }
}

impl TransactionState {
    /// The unit for the next statement, on the newest version. With `None`, the statement runs by itself.
    pub(crate) fn unit_for(&mut self, engine: &Engine, writes: bool) -> Result<Option<Arc<UnitOfWork>>> {
        self.has_written |= writes;
        if let Some(unit) = &self.unit {
            engine.metastore.advance(&unit.store)?;
            unit.tables.opened().clear();
        } else if writes || self.mode.repeatable_read {
            self.unit = Some(UnitOfWork::of_transaction(engine.metastore.stage()?, self.mode.repeatable_read));
        }
        Ok(self.unit.clone())
    }

    /// Undoes all that it has done.
    pub(crate) async fn discard(&mut self) {
        if let Some(unit) = self.unit.take() {
            unit.tables.new_tables.discard().await;
            unit.abandon();
        }
    }

    /// After a failure. A savepoint may still be gone back to, unless the metastore's lock would be held meanwhile.
    pub(crate) async fn fail(&mut self) {
        if self.unit.as_ref().is_some_and(|unit| unit.store.staged_changes().is_none()) {
            self.savepoints.retain(|(_, saved)| saved.is_none());
        }
        if self.savepoints.iter().all(|(_, saved)| saved.is_none()) {
            self.discard().await;
        }
    }

    pub(crate) fn save(&mut self, name: Name) -> Result<()> {
        self.status.require_open()?;
        let savepoint = |unit: &Arc<UnitOfWork>| Savepoint {
            changes: unit.store.staged_changes().unwrap_or_default(),
            staged: unit.tables.staged.clone().unwrap_or_default().save(),
            new_tables: unit.tables.new_tables.count(),
            lineage: unit.tables.lineage().len(),
        };
        // Some drivers set one before each statement, and release none.
        self.savepoints.drain(..self.savepoints.len().saturating_sub(MAX_SAVEPOINTS - 1));
        // Going back must not let a repeatable read see newer rows.
        let saved = self.unit.as_ref().map(savepoint).or_else(|| self.mode.repeatable_read.then(Savepoint::default));
        self.savepoints.push((name, saved));
        Ok(())
    }

    fn position_of(&self, name: &Name) -> Result<usize> {
        let position = self.savepoints.iter().rposition(|(saved, _)| saved == name);
        position.ok_or_else(|| ErrorClass::NotFound("SAVEPOINT").error(format_args!("There is no savepoint {name}.")))
    }

    pub(crate) fn release(&mut self, name: &Name) -> Result<()> {
        self.status.require_open()?;
        self.position_of(name).map(|position| self.savepoints.truncate(position))
    }

    pub(crate) async fn roll_back_to(&mut self, name: &Name) -> Result<()> {
        self.savepoints.truncate(self.position_of(name)? + 1);
        self.status = Status::Failed;
        match self.unit.clone().zip(self.savepoints.last().and_then(|(_, saved)| saved.clone())) {
            Some((unit, saved)) => {
                unit.store.undo_after(saved.changes)?;
                unit.tables.lineage().truncate(saved.lineage);
                unit.tables.staged.clone().unwrap_or_default().restore(saved.staged, self.mode.repeatable_read);
                unit.tables.new_tables.discard_after(saved.new_tables).await;
            }
            None => self.discard().await,
        }
        self.status = Status::Open;
        Ok(())
    }

    pub(crate) fn end(&mut self) -> Status {
        self.savepoints.clear();
        std::mem::replace(&mut self.status, Status::Ended)
    }
}

/// The same rows. A failure among them fails the transaction too.
pub(crate) fn failing(
    rows: BoxStream<'static, Result<RecordBatch>>,
    transaction: Option<WeakTransaction>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let Some(transaction) = transaction else { return rows };
    let fail = move |error| {
        let open = transaction.upgrade();
        async move {
            if let Some(open) = open {
                open.fail().await;
            }
            Err(error)
        }
    };
    rows.or_else(fail).boxed()
}

/// A statement's own advice, to run it again, does not hold in a transaction.
pub(crate) fn reworded(error: Error) -> Error {
    match error.class {
        ErrorClass::ConcurrentWrite => error.class.error(
            "Someone else has changed a table, a definition or access that this transaction rests on. Roll back, and run all of it again.",
        ),
        _ => error,
    }
}

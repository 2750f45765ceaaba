//! Lands a transaction in the metastore and in the logs of its tables, all of it or none.
//!
//! The metastore's commit decides. It holds each table's commit, so that whoever opens the table can finish the job.

use std::sync::Arc;

use lakewarden_audit::Recorder;
use lakewarden_catalog::{Caller, Settings};
use lakewarden_policies::{ErrorClass, Result};
use lakewarden_query::{Binder, Stores, current_columns, roll_forward};
use lakewarden_storage::{HeldLock, StagedState, TableLock};

use crate::engine::Engine;
use crate::unit::UnitOfWork;

pub(crate) async fn commit(
    engine: &Engine,
    settings: &Arc<Settings>,
    recorder: &Recorder,
    unit: &UnitOfWork,
) -> Result<()> {
    let staged = unit.tables.staged.clone().unwrap_or_default();
    let mut commits = staged.commits()?;
    let has_changes = unit.store.staged_changes() != Some(0);
    if commits.is_empty() && !has_changes {
        return recorder.allowed().map(drop);
    }
    let held = TableLock::hold_all(&engine.resources.home, commits.iter().map(|(table, ..)| *table).collect()).await?;
    engine.metastore.advance(&unit.store)?;
    Caller::begin(unit.store.clone(), settings.clone(), Recorder::unobserved())?;
    for (table, folder, _) in &commits {
        if let Some(pending) = unit.store.table_commit(*table)?.and_then(|last| last.pending) {
            roll_forward(folder, &pending).await?;
            unit.store.mark_published(*table, unit.store.table_commit(*table)?.map_or(0, |last| last.version))?;
        }
    }
    if let ([(_, folder, commit)], Some(0)) = (commits.as_slice(), unit.store.staged_changes()) {
        recorder.allowed()?;
        held.iter().try_for_each(HeldLock::require_held)?;
        let released = staged.release();
        match folder.publish(commit).await {
            Ok(()) => released.remove_replaced(),
            // After any other failure, the commit may have landed.
            Err(error) if error.class != ErrorClass::ConcurrentWrite => return Err(error),
            Err(error) => {
                released.restore(StagedState::default(), false);
                return Err(error);
            }
        }
    } else {
        for (_, folder, commit) in &mut commits {
            folder.prepare(commit).await?;
        }
        unit.store.lock()?;
        commits.iter().try_for_each(|(table, _, commit)| unit.store.promise_commit(*table, commit.to_json()))?;
        let (audited, version) = (recorder.allowed()?, unit.store.version() + 1);
        held.iter().try_for_each(HeldLock::require_held)?;
        let released = staged.release();
        unit.commit(audited)?;
        let mut published = Vec::new();
        for (table, folder, commit) in &commits {
            match folder.publish(commit).await {
                Ok(()) => published.push(*table),
                Err(error) => {
                    tracing::warn!(table = table.0, class = %error.class, "A transaction has landed, and a table's log gets it when the table is next opened")
                }
            }
        }
        if !published.is_empty()
            && let Err(error) = engine.mark_published(&published, version)
        {
            tracing::warn!(%error, "A transaction has landed, and could not be marked as published");
        }
        released.remove_replaced();
    }
    engine.charge(&settings.principal, unit.store.take_history_bytes());
    engine.record_lineage(&settings.principal, std::mem::take(&mut *unit.tables.lineage()));
    Ok(())
}

/// Puts every transaction that has landed into the logs of its tables.
pub(crate) async fn publish_all(engine: &Engine) -> Result<()> {
    let store = Arc::new(engine.metastore.read()?);
    for last in store.pending_commits()? {
        let Some(table) = store.load_if_there(last.table)? else { continue };
        let owner = Caller::validating(store.clone(), table.id, None)?;
        current_columns(&Binder::new(Stores::new(owner, engine.resources.clone(), Arc::default(), None)), &table)
            .await?;
        engine.mark_published(&[table.id], last.version)?;
    }
    Ok(())
}

//! What a server does from time to time, to notice that it is ill and to stop what may no longer run.

use std::sync::Arc;
use std::time::Duration;

use lakewarden_audit::Recorder;
use lakewarden_catalog::{Caller, Settings};
use lakewarden_policies::{ErrorClass, Result, Securable, Table, bail};

use crate::commit::publish_all;
use crate::engine::Engine;

const PATIENCE: Duration = Duration::from_secs(5);

impl Engine {
    /// Fails if a server on this engine could not reach some of the tables.
    pub fn check_reach(&self) -> Result<()> {
        let home = &self.resources.home;
        if home.sees_shared {
            return Ok(());
        }
        let store = self.metastore.read()?;
        let is_in_home = |table: &Table| table.url().is_none() && !table.is_foreign();
        if let Some(object) = store.objects()?.iter().find(|object| object.table().is_some_and(is_in_home)) {
            bail!(
                IoError,
                "The {} is stored in the shared home, and this machine does not have that at {}. Mount it there.",
                Securable::load(&store, object.id)?,
                home.shared.display()
            );
        }
        home.report_reach()
    }

    /// Fails, and says why, if a statement could not start or could not be recorded. It blocks.
    pub fn check_health(&self) -> Result<()> {
        match self.database() {
            Some(database) => self.resources.home.report_reach().and_then(|()| database.notes().sweep())?,
            // A revoke needs room on this disk only if the metastore is there.
            None => self.reserve.look_after(&self.resources.home.own),
        }
        if self.reserve.is_spent() {
            bail!(IoError, "The home's disk is full.");
        }
        // All replicas share the write lock, so a long change would take every one of them out of service.
        drop(if self.database().is_some() { self.metastore.read() } else { self.metastore.write() }?);
        self.is_audited.then(|| self.resources.audit.require_writable()).transpose()?;
        let (started, start) = std::sync::mpsc::channel();
        let engine = self.clone();
        let _task = self.spawn(async move {
            let _ = started.send(());
            // Another process may have died in its commit. Whoever opens the table is told if this fails.
            let _ = publish_all(&engine).await;
            drop(started);
        });
        let late = |_| ErrorClass::LimitExceeded.error(format_args!("No statement could start within {PATIENCE:?}."));
        start.recv_timeout(PATIENCE).map_err(late)?;
        // It ends when the task does.
        let _ = start.recv_timeout(PATIENCE);
        Ok(())
    }

    /// Stops the statements of principals who have been deactivated, dropped or removed from their workspace.
    ///
    /// It also shows this process's statements to its replicas, and stops those that were cancelled there.
    pub fn stop_signed_out(&self) -> Result<()> {
        let exchanged = self.statements.exchange_with_replicas();
        let running = self.statements.list();
        if running.is_empty() {
            return exchanged;
        }
        let store = Arc::new(self.metastore.read()?);
        for statement in running.iter().filter(|statement| statement.settings.recipient.is_none()) {
            // A statement may outlast its token.
            let settings = Settings { credential: None, ..Settings::clone(&statement.settings) };
            if let Err(error) = Caller::begin(store.clone(), settings.into(), Recorder::unobserved())
                && error.class != ErrorClass::MetastoreError
            {
                statement.control.stop(error);
            }
        }
        exchanged
    }
}

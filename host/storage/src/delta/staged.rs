//! The writes of an open transaction. Those to one table become one commit, which only that transaction sees.

use super::stamps::Stamps;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltalake::kernel::Action;
use lakewarden_policies::{ObjectId, Result, bail};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;

use crate::delta::commit::{Checkpoints, Operation, Terms, commit_path, commit_text};
use crate::delta::pending::PendingCommit;
use crate::delta::snapshot::DeltaFolder;
use crate::stores::paths::Folder;
use crate::stores::scoped::ScopedStore;
use crate::stores::staged_log::StagedLog;

/// Clones share their tables.
#[derive(Clone, Default)]
pub struct StagedTables(Arc<Mutex<StagedState>>);

/// What is staged at one moment.
#[derive(Clone, Default)]
pub struct StagedState(BTreeMap<ObjectId, Arc<StagedTable>>);

#[derive(Clone)]
struct StagedTable {
    store: ScopedStore,
    /// The transaction sees no later version of the table.
    base: u64,
    /// The version of the metastore when `base` was the newest.
    since: i64,
    commit: Option<StagedCommit>,
}

#[derive(Clone)]
pub(crate) struct StagedCommit {
    pub(crate) operation: Operation,
    pub(crate) rows: u64,
    pub(crate) actions: Vec<Action>,
    pub(crate) spellings: HashMap<String, String>,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) stamps: Stamps,
    /// All that was written for it, even what a later statement has replaced.
    pub(crate) files: Vec<Path>,
    /// Those of them that it no longer names.
    pub(crate) replaced: Vec<Path>,
    /// Whether it renames a column, and whether it replaces the table.
    pub(crate) reshapes: [bool; 2],
}

/// One table's place in a transaction.
#[derive(Clone)]
pub struct Staging {
    tables: StagedTables,
    table: ObjectId,
    store: ScopedStore,
    since: i64,
}

/// Without change files, the change feed shows whole files as added and removed.
fn lacks_change_files(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Add(_) | Action::Remove(_)))
        && !actions.iter().any(|action| matches!(action, Action::Cdc(_)))
}

impl StagedCommit {
    /// Becomes the one commit that has the effect of both.
    fn followed_by(&mut self, mut later: Self, folder: &Folder) {
        let drops_change_files = lacks_change_files(&self.actions) || lacks_change_files(&later.actions);
        // A file that only got row ids in the later statement is still new in this commit.
        for action in &mut later.actions {
            if let Action::Add(file) = action
                && !file.data_change
            {
                let is_it =
                    |earlier: &Action| matches!(earlier, Action::Add(own) if own.data_change && own.path == file.path);
                file.data_change = self.actions.extract_if(.., |earlier| is_it(earlier)).count() > 0;
            }
        }
        // With another deletion vector, a file is another to the log.
        let named = |action: &Action, is_add: bool| {
            let (path, vector) = match action {
                // One that only gets row ids is in the table already.
                Action::Add(file) if is_add && file.data_change => (&file.path, &file.deletion_vector),
                Action::Remove(file) if !is_add => (&file.path, &file.deletion_vector),
                _ => return None,
            };
            Some((folder.file_named(path)?, vector.as_ref().map(|own| (own.path_or_inline_dv.clone(), own.offset))))
        };
        let removed: HashSet<_> = later.actions.iter().filter_map(|action| named(action, false)).collect();
        let added = self.actions.iter().filter(|_| !removed.is_empty()).filter_map(|action| named(action, true));
        let replaced: HashSet<_> = added.filter(|file| removed.contains(file)).collect();
        later.actions.retain(|action| named(action, false).is_none_or(|file| !replaced.contains(&file)));
        let paths = |is_add: bool| {
            later.actions.iter().filter_map(move |action| match action {
                Action::Add(file) if is_add => Some(&file.path),
                Action::Remove(file) if !is_add => Some(&file.path),
                _ => None,
            })
        };
        let touched: HashSet<_> = paths(true).chain(paths(false)).collect();
        self.actions.retain(|earlier| match earlier {
            Action::Add(file) if !file.data_change => !touched.contains(&file.path),
            Action::Add(_) => replaced.is_empty() || named(earlier, true).is_none_or(|file| !replaced.contains(&file)),
            Action::DomainMetadata(own) => !later
                .actions
                .iter()
                .any(|action| matches!(action, Action::DomainMetadata(new) if new.domain == own.domain)),
            Action::Metadata(_) => !later.actions.iter().any(|action| matches!(action, Action::Metadata(_))),
            Action::Protocol(_) => !later.actions.iter().any(|action| matches!(action, Action::Protocol(_))),
            Action::Txn(mark) => {
                !later.actions.iter().any(|action| matches!(action, Action::Txn(new) if new.app_id == mark.app_id))
            }
            _ => true,
        });
        self.actions.extend(later.actions);
        for action in self.actions.extract_if(.., |action| drops_change_files && matches!(action, Action::Cdc(_))) {
            self.replaced.extend(if let Action::Cdc(file) = action { folder.file_named(&file.path) } else { None });
        }
        let stays = |action: &Action| if let Action::Add(file) = action { folder.file_named(&file.path) } else { None };
        let kept: HashSet<_> = self.actions.iter().filter(|_| !replaced.is_empty()).filter_map(stays).collect();
        // Only a file that this transaction wrote may be deleted.
        self.replaced.extend(
            replaced.into_iter().map(|(file, _)| file).filter(|file| !kept.contains(file) && self.files.contains(file)),
        );
        self.operation.followed_by(later.operation);
        self.reshapes = [self.reshapes[0] || later.reshapes[0], self.reshapes[1] || later.reshapes[1]];
        self.spellings.extend(later.spellings);
        self.files.extend(later.files);
        (self.rows, self.checkpoints, self.stamps) = (self.rows + later.rows, later.checkpoints, later.stamps);
    }

    fn text(&self, base: u64) -> String {
        let mut info = self.operation.describe(Some(base), Some(self.rows), &self.actions);
        // It stands in for the time that the commit will get.
        info.in_commit_timestamp = info.timestamp.filter(|_| self.stamps.time);
        let info = Action::CommitInfo(info);
        commit_text([&info].into_iter().chain(&self.actions), &self.spellings, &Terms::default())
    }
}

impl Staging {
    /// The folder, with the log as the transaction sees it.
    pub(crate) async fn folder(&self) -> Result<DeltaFolder> {
        let (mut store, staged) = (self.store.clone(), self.tables.state().0.get(&self.table).cloned());
        if let Some(staged) = staged.as_deref() {
            let own = InMemory::new();
            if let Some(commit) = &staged.commit {
                let put = own.put(&commit_path(staged.base + 1), commit.text(staged.base).into()).await;
                put.map_err(|error| store.failed(error))?;
            }
            store.files = Arc::new(StagedLog { files: store.files, base: staged.base, own });
        }
        Ok(DeltaFolder { staging: Some(self.clone().into()), ..DeltaFolder::new(store)? })
    }

    /// Keeps the table at this version, unless it is pinned already.
    pub fn pin(&self, base: u64) {
        let pinned = || StagedTable { store: self.store.clone(), base, since: self.since, commit: None }.into();
        self.tables.state().0.entry(self.table).or_insert_with(pinned);
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.tables.is_pinned(self.table)
    }

    /// Policies follow a rename by ids and a replacement by names. One commit that does both would leave them neither.
    pub(crate) fn require_traceable(&self, [renames, replaces]: [bool; 2]) -> Result<()> {
        let earlier = self.tables.state().0.get(&self.table).and_then(|table| Some(table.commit.as_ref()?.reshapes));
        if earlier.is_some_and(|[renamed, replaced]| (renames && replaced) || (replaces && renamed)) {
            bail!(
                UnsupportedStatement,
                "One transaction cannot both replace a table and rename its columns. Commit between the two."
            );
        }
        Ok(())
    }

    pub(crate) fn has_writes(&self) -> bool {
        self.tables.state().0.get(&self.table).is_some_and(|table| table.commit.is_some())
    }

    pub(crate) fn add(&self, base: u64, later: StagedCommit) {
        self.pin(base);
        if let Some(table) = self.tables.state().0.get_mut(&self.table).map(Arc::make_mut) {
            match &mut table.commit {
                Some(earlier) => earlier.followed_by(later, &self.store.folder),
                None => table.commit = Some(later),
            }
        }
    }
}

impl StagedTables {
    fn state(&self) -> MutexGuard<'_, StagedState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `since` is the version of the metastore.
    pub fn staging(&self, table: ObjectId, store: ScopedStore, since: i64) -> Staging {
        Staging { tables: self.clone(), table, store, since }
    }

    pub fn is_pinned(&self, table: ObjectId) -> bool {
        self.state().0.contains_key(&table)
    }

    /// Whether a table in this folder has writes that wait for the commit.
    pub fn has_writes_in(&self, folder: &Folder) -> bool {
        self.state().0.values().any(|table| table.commit.is_some() && table.store.folder.url == folder.url)
    }

    /// The version of the metastore when the first table was pinned.
    pub fn pinned_since(&self) -> Option<i64> {
        self.state().0.values().map(|table| table.since).min()
    }

    pub fn save(&self) -> StagedState {
        self.state().clone()
    }

    /// Goes back, and removes the files that were written since. Those in a cloud go in the background, or with a `VACUUM`.
    pub fn restore(&self, saved: StagedState, keeps_pins: bool) {
        let undone = std::mem::replace(&mut *self.state(), saved.clone());
        for (id, table) in undone.0 {
            if keeps_pins {
                self.state()
                    .0
                    .entry(id)
                    .or_insert_with(|| StagedTable { commit: None, store: table.store.clone(), ..*table }.into());
            }
            let count =
                saved.0.get(&id).and_then(|earlier| earlier.commit.as_ref()).map_or(0, |commit| commit.files.len());
            remove(&table.store, table.commit.iter().flat_map(|commit| &commit.files).skip(count).cloned().collect());
        }
    }

    /// The commit for each table that was written to.
    pub fn commits(&self) -> Result<Vec<(ObjectId, DeltaFolder, PendingCommit)>> {
        let state = self.save();
        let written = state.0.iter().filter_map(|(id, table)| Some((*id, table, table.commit.as_ref()?)));
        written
            .map(|(id, table, commit)| {
                let (after, reads, checkpoints) = (table.base, commit.operation.reads, commit.checkpoints);
                let pending =
                    PendingCommit { after, reads, checkpoints, stamps: commit.stamps, text: commit.text(table.base) };
                Ok((id, DeltaFolder::new(table.store.clone())?, pending))
            })
            .collect()
    }

    /// From here on the commits may land, so their files stay. It gives what [`StagedTables::restore`] needs to remove them after all.
    pub fn release(&self) -> Self {
        let released = std::mem::take(&mut *self.state());
        Self(Arc::new(Mutex::new(released)))
    }

    /// Once the commits have landed, removes the files that a later statement of the transaction replaced.
    pub fn remove_replaced(&self) {
        for table in self.save().0.values() {
            remove(&table.store, table.commit.iter().flat_map(|commit| commit.replaced.clone()).collect());
        }
    }
}

/// A file that cannot be removed is harmless: no commit names it.
fn remove(store: &ScopedStore, files: Vec<Path>) {
    if let Some(root) = store.folder.local() {
        files
            .iter()
            .filter(|file| store.check(file).is_ok())
            .for_each(|file| drop(std::fs::remove_file(root.join(file.as_ref()))));
    } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let store = store.clone();
        runtime.spawn(async move { store.remove(files).await });
    }
}

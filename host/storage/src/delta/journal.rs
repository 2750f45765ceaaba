//! Notes of the tables that are being created, by which the files of a killed statement are found.
//!
//! A journal holds its [`JournalHeader`], and then the name of each file that its statement writes.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use deltalake::kernel::Action;
use lakewarden_policies::{Result, bail};
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};

use crate::delta::snapshot::DeltaFolder;
use crate::home::journal_store::{HeldJournal, JournalStore, journals_of};
use crate::home::place::Home;
use crate::stores::paths::Folder;
use crate::stores::scoped::{ScopedStore, is_in_log};

const MAX_DRAFTS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct JournalHeader {
    pub name: String,
    /// As the table's record will have it.
    pub location: String,
    pub managed: bool,
    /// A copy of the home has this journal too, without its lock.
    home: String,
}

/// That of a running statement. Once it is dropped, it counts as [`Abandoned`].
pub struct Journal {
    id: String,
    journals: Arc<dyn JournalStore>,
    held: Arc<dyn HeldJournal>,
    store: ScopedStore,
}

/// An upload to a disk has `#` and a number after its name until it is whole.
fn is_among(written: &HashSet<String>, path: &str) -> bool {
    written.contains(path) || path.rsplit_once('#').is_some_and(|(whole, _)| written.contains(whole))
}

/// The names of partitions are values too.
fn remove_empty_folders(store: &ScopedStore, written: &HashSet<String>) {
    let Some(root) = store.folder.local() else { return };
    let above = written.iter().flat_map(|file| Path::new(file).ancestors().skip(1));
    for inside in above.filter(|inside| !inside.as_os_str().is_empty()) {
        let _ = std::fs::remove_dir(root.join(inside));
    }
}

/// Each journal, with its id.
fn headers(journals: &dyn JournalStore) -> Result<Vec<(String, JournalHeader)>> {
    let parsed = |(id, header): (String, String)| Some((id, serde_json::from_str(&header).ok()?));
    Ok(journals.headers()?.into_iter().filter_map(parsed).collect())
}

impl Journal {
    /// `store` is the new table's, and nothing has been written to it.
    pub fn begin(home: &Home, name: String, location: String, managed: bool, store: &ScopedStore) -> Result<Self> {
        let plan = JournalHeader { name, location, managed, home: home.shared.display().to_string() };
        let (id, journals) = (uuid::Uuid::new_v4().to_string(), journals_of(home));
        let held = journals.create(&id, &serde_json::json!(plan).to_string())?;
        store.journal.get_or_init(|| Arc::downgrade(&held));
        Ok(Self { id, journals, held, store: store.clone() })
    }

    /// The folders of the tables that are being created, or whose statements have left files.
    pub fn locations(home: &Home) -> Result<Vec<String>> {
        let all = headers(&*journals_of(home))?.into_iter();
        Ok(all.filter(|(_, plan)| !plan.managed).map(|(_, plan)| plan.location).collect())
    }

    /// Puts the journals of a home that nobody uses in the place of those of another.
    pub fn copy_all(from: &Home, to: &Home) -> Result<()> {
        let (from, to) = (journals_of(from), journals_of(to));
        for (id, _) in to.headers()? {
            to.claim(&id, false)?.iter().try_for_each(|held| held.remove())?;
        }
        for (id, header) in from.headers()? {
            let held = to.create(&id, &header)?;
            from.written(&id)?.iter().try_for_each(|file| held.add(file))?;
        }
        Ok(())
    }

    /// Fails if another process may have taken it for abandoned, and removed its files.
    pub fn require_held(&self) -> Result<()> {
        self.held.require_held()
    }

    /// Whether a folder is empty, but for what other tries to create a table there have written.
    pub async fn is_free(home: &Home, store: &ScopedStore) -> Result<bool> {
        let journals = journals_of(home);
        let mut tries = headers(&*journals)?;
        tries.retain(|(_, plan)| !plan.managed && plan.location == store.folder.url);
        if tries.is_empty() {
            // A statement that was killed in its commit leaves the draft of that, which no reader looks at.
            let is_draft = |file: &Key| is_in_log(file) && file.filename().is_some_and(|name| name.starts_with(".tmp"));
            let found = store.some_files("", MAX_DRAFTS + 1).await?;
            return Ok(found.len() <= MAX_DRAFTS && found.iter().all(|file| is_draft(&file.location)));
        }
        // In this order, since a file is in its journal before it is in the folder.
        let found = store.some_files("", usize::MAX).await?;
        let written = tries.iter().map(|(id, _)| journals.written(id)).collect::<Result<Vec<_>>>()?;
        let written: HashSet<_> = written.into_iter().flatten().collect();
        // If one of them has committed meanwhile, the next commit conflicts.
        Ok(found.iter().all(|file| is_in_log(&file.location) || is_among(&written, file.location.as_ref())))
    }

    pub fn folder(&self) -> &Folder {
        &self.store.folder
    }

    /// Its statement has failed. If that has left nothing, the folder is an ordinary one again.
    pub(crate) async fn end_if_clean(self) {
        let (Ok(found), Ok(written)) = (self.store.inventory().await, self.journals.written(&self.id)) else { return };
        if !found.iter().any(|file| is_in_log(&file.location) || is_among(&written, file.location.as_ref())) {
            remove_empty_folders(&self.store, &written);
            self.end();
        }
    }

    /// The table is registered. A journal that stays is harmless, since a registered table's files are never cleared away.
    pub fn end(self) {
        let _ = self.held.remove();
    }
}

/// The journal of a statement that has ended, and may have left files. No other process clears it meanwhile.
pub struct Abandoned {
    pub plan: JournalHeader,
    written: HashSet<String>,
    held: Arc<dyn HeldJournal>,
}

impl Abandoned {
    /// With `due_only`, those that a failure has put off are left out.
    pub fn find(home: &Home, due_only: bool) -> Result<Vec<Self>> {
        let (journals, mut found) = (journals_of(home), Vec::new());
        for (id, plan) in headers(&*journals)? {
            let is_ours = match plan.location.contains("://") {
                true => plan.home == home.shared.display().to_string(),
                false => home.sees_shared,
            };
            if is_ours && let Some(held) = journals.claim(&id, due_only)? {
                found.push(Self { plan, written: journals.written(&id)?, held });
            }
        }
        Ok(found)
    }

    pub fn forget(&self) {
        let _ = self.held.remove();
    }

    pub fn put_off(&self) {
        let _ = self.held.put_off();
    }

    /// Removes its files, and says whether there were any. A managed table must be known not to be registered.
    pub async fn clear(&self, store: ScopedStore, is_registered: bool, dry_run: bool) -> Result<bool> {
        if !self.plan.managed && self.written.is_empty() {
            return Ok(false);
        }
        let found = store.inventory().await?;
        if self.plan.managed {
            // Its folder has a random name, which no other statement or home has.
            if !dry_run {
                store.remove_all().await?;
            }
            return Ok(!found.is_empty());
        }
        let is_ours = |path: &str| is_among(&self.written, path);
        let ours: Vec<_> = found.into_iter().map(|file| file.location).filter(|file| is_ours(file.as_ref())).collect();
        let folder = DeltaFolder::new(store.clone())?;
        if folder.has_log().await? {
            // Once its commit has landed it is an external table, which anyone may have adopted.
            let has_landed = folder.commit_at(0).await?.is_none_or(|actions| {
                actions.iter().any(|action| matches!(action, Action::Add(file) if is_ours(&file.path)))
            });
            if has_landed && (is_registered || ours.is_empty()) {
                return Ok(false);
            } else if has_landed {
                // The journal then stays, and keeps the folder closed: its rows never got their filter and masks.
                bail!(
                    LocationOverlap,
                    "It is a whole Delta table that was never registered. A manager of its location can adopt it, or remove its files."
                );
            }
        }
        if !dry_run {
            store.remove(ours.clone()).await?;
            remove_empty_folders(&store, &self.written);
        }
        Ok(!ours.is_empty())
    }
}

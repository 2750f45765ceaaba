//! Where policy files meet the engine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lakewarden_audit::{Origin, Recorder, redacted};
use lakewarden_catalog::{Settings, requests_changed_after};
use lakewarden_metastore::{Metastore, Transaction};
use lakewarden_policies::*;
use lakewarden_policy_files::{
    Contents, Directory, Plan, Problems, Proofs, SNAPSHOT_FILE, TestRun, export, refuse_wholesale_change,
    write_snapshot,
};

use lakewarden_query::column_flows;

use crate::draft::validator::{Unreadable, Validator};
use crate::engine::Engine;
use crate::unit::UnitOfWork;
use lakewarden_audit::Audit;
use lakewarden_storage::{AUDIT_FILE, Home};

/// A metastore on which a policy directory can be tried. It reads no table's rows.
///
/// Its methods block, so call them outside async code.
pub struct Draft {
    validator: Validator,
    author: Name,
    /// What a plan compares with.
    base: Contents,
    /// Of the last directory that was staged.
    problems: Problems,
    /// Set when the transaction is a home's own.
    recorder: Option<Arc<Recorder>>,
}

impl Engine {
    /// The whole metastore, ungoverned, for `policy_files` to export or explain, or for a module.
    ///
    /// It reads the log of each protected external table, since another writer may have renamed its columns.
    pub fn contents(&self) -> Result<Contents> {
        self.validator()?.current_contents(Unreadable::Close)
    }

    /// As [`Engine::contents`], with the lineage of columns, by which invariants find copies.
    pub fn snapshot(&self) -> Result<Contents> {
        self.with_flows(self.contents()?)
    }

    fn with_flows(&self, contents: Contents) -> Result<Contents> {
        Ok(Contents { flows: column_flows(&self.resources.audit, &contents.securables()?)?, ..contents })
    }

    /// The access requests that were made or answered after a turn, each with its own turn.
    pub fn requests_changed_after(&self, turn: i64) -> Result<Vec<(i64, BTreeMap<&'static str, String>)>> {
        requests_changed_after(&self.metastore.read()?, turn)
    }

    /// The records of [`Engine::contents`] that can change without a new version, among these tables or among all.
    pub fn current_records(&self, among: Option<&[FullName]>) -> Result<Vec<Object>> {
        let validator = self.validator()?;
        let store = &*validator.unit.store;
        let tables = match among {
            Some(names) => {
                names.iter().filter_map(|name| Securable::find(store, Kind::Table, name).transpose()).collect()
            }
            None => store.subtree(&Securable::load(store, METASTORE)?),
        };
        validator.current_records(tables?, Unreadable::Close)
    }

    /// The secret from which this home's key for signing policy modules is made.
    pub fn module_signing_seed(&self) -> Result<[u8; 32]> {
        lakewarden_storage::derived_key(&self.resources.key_file, "policy modules")
    }

    fn validator(&self) -> Result<Validator> {
        Ok(Validator { engine: self.clone(), unit: UnitOfWork::new(self.metastore.read()?), reads_logs: true })
    }

    /// Writes the home's state as a policy directory, and gives the names of its files.
    pub fn export(&self, folder: &Path) -> Result<Vec<String>> {
        self.draft()?.export(folder)
    }

    /// A copy of the home's metastore. Nothing done to it reaches the home.
    pub fn draft(&self) -> Result<Draft> {
        let contents = self.with_flows(self.validator()?.current_contents(Unreadable::KeepRecord)?)?;
        Draft::new(self.clone(), contents.scratch()?, contents, true)
    }

    /// Whether it is an active member of `admins`. No rule is asked.
    pub fn is_admin(&self, principal: &str) -> Result<bool> {
        Ok(admins(&self.metastore.read()?)?.contains(&Name::new(principal)?))
    }

    /// A draft that [`Draft::apply`] can keep. It holds the home's write lock, and is for members of `admins`.
    pub fn draft_to_apply(&self, principal: &str) -> Result<Draft> {
        self.draft_to_apply_from(principal, Origin::new("library"))
    }

    /// As [`Engine::draft_to_apply`], with where the request came from, for the audit.
    pub fn draft_to_apply_from(&self, principal: &str, origin: Origin) -> Result<Draft> {
        let (author, store) = (Name::new(principal)?, self.metastore.write()?);
        let settings = Settings { origin, ..Settings::new(author.clone(), Name::new("default")?)? };
        let recorder = self.recorder(&settings, "applyPolicies", "-- lakewarden policy apply".to_owned());
        let version = store.version();
        recorder.note(|action| action.policy_version = Some(version));
        let contents = store.contents()?;
        // No rule is asked, or one could lock out those who must mend it.
        if !admins(&store)?.contains(&author) {
            let refusal = ErrorClass::PermissionDenied
                .error(format_args!("Only members of admins apply policy files, and {author} is none."));
            recorder.finished(0, Some(&refusal));
            return Err(refusal);
        }
        Ok(Draft { author, recorder: Some(recorder), ..Draft::new(self.clone(), store, contents, true)? })
    }
}

/// The active users and service principals in `admins`, with `admin` first.
fn admins(store: &Transaction) -> Result<Vec<Name>> {
    let (mut found, mut pending) = (Vec::new(), store.members(ADMINS)?);
    while let Some(member) = pending.pop() {
        if member.is_group() {
            pending.extend(store.members(member.id)?)
        } else if !member.deactivated {
            found.push(member.name.clone())
        }
    }
    found.sort_by_key(|name| (!name.is("admin"), name.clone()));
    Ok(found)
}

impl Draft {
    /// For a machine with no home: a copy of a snapshot or, without one, what a new home holds.
    pub fn offline(snapshot: Option<Contents>) -> Result<Self> {
        let engine = Engine::over(Home::at(PathBuf::new()), Metastore::in_memory()?, Audit::at(AUDIT_FILE))?;
        let contents = snapshot.map_or_else(|| engine.metastore.read()?.contents(), Ok)?;
        Self::new(engine, contents.scratch()?, contents, false)
    }

    fn new(engine: Engine, store: Transaction, base: Contents, reads_logs: bool) -> Result<Self> {
        let author = admins(&store)?.into_iter().next().map_or_else(|| Name::new("admins"), Ok)?;
        let validator = Validator { engine, unit: UnitOfWork::new(store), reads_logs };
        Ok(Self { validator, author, base, problems: Problems::default(), recorder: None })
    }

    /// Makes all that files manage equal to the directory. While it has errors, the methods below fail.
    pub fn stage(&mut self, directory: &Directory) -> Result<&Problems> {
        self.problems.require_no_errors()?;
        // A stage that stops halfway must not be kept.
        self.problems =
            directory.stage(&self.validator, &self.author).inspect_err(|_| self.validator.unit.abandon())?;
        if let Some((recorder, error)) = self.recorder.as_ref().zip(self.problems.require_no_errors().err()) {
            recorder.finished(0, Some(&error));
        }
        Ok(&self.problems)
    }

    /// Stages the directory that a plan is to compare with. What has errors is left out, as it may name a table that is gone.
    pub fn rebase(&mut self, directory: &Directory) -> Result<Problems> {
        if self.recorder.is_some() {
            bail!(InvalidArgument, "A draft to apply compares with its home.");
        }
        let problems = directory.stage(&self.validator, &self.author)?;
        self.base = Contents { flows: std::mem::take(&mut self.base.flows), ..self.validator.unit.store.contents()? };
        Ok(problems)
    }

    /// Writes what the draft began with as a policy directory, and gives the names of its files.
    pub fn export(mut self, folder: &Path) -> Result<Vec<String>> {
        let names = export(&self.base, folder)?;
        // Unless the snapshot shows the files as applied, a mask that is deleted from them would seem to stay.
        if self.stage(&Directory::read(folder, &[])?)?.errors() == 0 {
            write_snapshot(&self.contents()?, &folder.join(SNAPSHOT_FILE))?;
        }
        Ok(names)
    }

    /// What is staged, with the tables' columns as in [`Engine::contents`].
    pub fn contents(&self) -> Result<Contents> {
        self.problems.require_no_errors()?;
        Ok(Contents { flows: self.base.flows.clone(), ..self.validator.current_contents(Unreadable::Close)? })
    }

    fn staged(&self) -> Result<Contents> {
        self.problems.require_no_errors()?;
        Ok(Contents { flows: self.base.flows.clone(), ..self.validator.unit.store.contents()? })
    }

    /// The change in access since the draft began.
    pub fn plan(&self) -> Result<Plan> {
        Plan::between(&self.base, &self.staged()?)
    }

    /// Runs the tests of the directory that is staged.
    pub fn test(&self, directory: &Directory) -> Result<TestRun> {
        directory.test(&self.validator, &self.staged()?)
    }

    /// Proves the invariants of the directory that is staged, for tables and principals that could be added.
    pub fn prove(&self, directory: &Directory) -> Result<Proofs> {
        directory.prove(&self.validator, &self.staged()?)
    }

    /// Fails when the change looks like the wrong directory or a forgotten variable, rather than an edit.
    pub fn refuse_wholesale_change(&self) -> Result<()> {
        refuse_wholesale_change(&self.base, &self.staged()?)
    }

    /// Keeps what is staged, in one transaction, and says what that changed.
    pub fn apply(self) -> Result<Plan> {
        let Some(recorder) = &self.recorder else {
            bail!(InvalidArgument, "This draft is a copy. Begin with Engine::draft_to_apply.")
        };
        let applied = self.plan().and_then(|mut plan| {
            plan.beside_files.clear();
            self.validator.unit.store.stamp_changes(&self.base.objects, &self.author)?;
            let changes =
                plan.declarations.iter().map(|change| redacted(&format!("{:?}: {}", change.edit, change.what)));
            recorder.note(|action| action.changes = changes.collect());
            self.validator.unit.commit(recorder.allowed()?).map(|()| plan)
        });
        recorder.finished(0, applied.as_ref().err());
        applied
    }
}

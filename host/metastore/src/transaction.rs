//! A snapshot, with what has been asked of it and the changes that were made to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_policies::*;

use crate::backend::View;
use crate::index::Index;
use crate::lookup::Lookup;
use crate::record::{self, Change, Granted, Link, Membership, Record, Stored};
use crate::snapshot::Snapshot;

/// Each lookup walks the staged changes, so a transaction that makes more than this takes the lock.
const MAX_STAGED: usize = 1_000;

/// Waits for the write lock.
pub(crate) type Locker = Arc<dyn Fn() -> Result<Box<dyn View>> + Send + Sync>;

/// One version of the metastore, with the changes made to it so far. Dropping it without a commit undoes those.
pub struct Transaction(Mutex<State>);

pub(crate) enum Mode {
    Reading,
    /// Its changes are a value until it takes the lock.
    Staging(Locker, Vec<Change>),
    /// It holds the write lock, and its changes go straight to the backend.
    Locked,
}

struct State {
    mode: Mode,
    snapshot: Snapshot,
    /// The records that it sees differently from its snapshot. `None` stands for one that is deleted.
    overlay: BTreeMap<record::Key, Option<Record>>,
    /// What it has looked up without the lock, so that a newer version can be asked the same.
    asked: Vec<Lookup>,
    /// The same for the earlier statements of a transaction that has several.
    asked_earlier: BTreeSet<Lookup>,
    /// It has also asked for these principals, and for the groups of each.
    identities: Vec<Arc<Identities>>,
    /// A caller may have taken it for a missing record, and a later lookup can work again.
    failed_lookup: Option<Error>,
    history_bytes: usize,
    /// It sees the grants and memberships that hold at this time.
    now: i64,
    /// The first end of those that it has seen.
    first_end: Option<Until>,
    /// Whom the objects that it changes are stamped with.
    author: Option<Name>,
}

/// A failure of this class runs the statement again, on the newest version.
pub fn outdated() -> Error {
    ErrorClass::ConcurrentWrite.error("Access or a definition changed while the statement ran. Run it again.")
}

impl State {
    fn find(&mut self, lookup: Lookup, found: &mut dyn FnMut(Record)) -> Result<()> {
        let (now, mut first_end) = (self.now, self.first_end);
        let outcome = self.find_even_ended(lookup, &mut |record| match record.until() {
            None => found(record),
            Some(until) if now < until.seconds() => {
                first_end = Some(first_end.unwrap_or(until).min(until));
                found(record);
            }
            Some(_) => {}
        });
        self.first_end = first_end;
        outcome
    }

    /// Whether a grant or a membership that it has seen has ended since.
    fn has_seen_an_end(&self) -> bool {
        self.first_end.is_some_and(|until| until.seconds() <= record::now())
    }

    fn find_even_ended(&mut self, lookup: Lookup, found: &mut dyn FnMut(Record)) -> Result<()> {
        let overlay = &self.overlay;
        let outcome = match overlay.is_empty() {
            true => self.snapshot.find(&lookup, found),
            false => self.snapshot.find(&lookup, &mut |record| {
                if !overlay.contains_key(&record.key()) {
                    found(record);
                }
            }),
        };
        outcome.inspect_err(|error| self.failed_lookup = Some(error.clone()))?;
        overlay.values().flatten().filter_map(|record| lookup.select(record)).for_each(found);
        self.remember(lookup);
        Ok(())
    }

    /// The index, unless staged changes may hide some of it.
    fn index(&self) -> Option<&Index> {
        self.snapshot.index.as_deref().filter(|_| self.overlay.is_empty())
    }

    fn remember(&mut self, lookup: Lookup) {
        // Tables' logs have their own way to find a conflict.
        if !matches!(self.mode, Mode::Locked) && !matches!(lookup, Lookup::TableCommit(_)) {
            // A listing asks the same many times.
            if self.asked.len() == self.asked.capacity() && self.asked.len() >= 4_096 {
                self.asked.sort();
                self.asked.dedup();
                self.asked.reserve(self.asked.len());
            }
            self.asked.push(lookup);
        }
    }

    fn asked(&self) -> Vec<Lookup> {
        let ids = self.identities.iter().flat_map(|identities| identities.ids().iter().copied());
        let mut asked: Vec<_> = ids
            .flat_map(|id| [Lookup::Principal(id), Lookup::GroupsOf(id)])
            .chain(self.asked.iter().chain(&self.asked_earlier).cloned())
            .collect();
        asked.sort();
        asked.dedup();
        asked
    }

    fn require_same_answers(&mut self, newest: &mut Snapshot, with_remarks: bool) -> Result<()> {
        if self.has_seen_an_end() {
            return Err(outdated());
        }
        if newest.version != self.snapshot.version {
            for lookup in self.asked() {
                let mut answers = [newest.sorted(&lookup)?, self.snapshot.sorted(&lookup)?];
                if !with_remarks {
                    answers = answers.map(|records| records.into_iter().map(without_remarks).collect());
                }
                let [now, before] = answers;
                if now != before {
                    return Err(outdated());
                }
            }
        }
        Ok(())
    }

    fn lock(&mut self) -> Result<()> {
        self.failed_lookup.clone().map_or(Ok(()), Err)?;
        let Mode::Staging(locker, _) = &self.mode else { return Ok(()) };
        self.snapshot.view()?;
        let mut newest = Snapshot::new(locker()?, None);
        self.require_same_answers(&mut newest, true)?;
        if let Mode::Staging(_, changes) = &self.mode {
            changes.iter().try_for_each(|change| newest.apply(change))?;
        }
        (self.mode, self.snapshot) = (Mode::Locked, newest);
        self.overlay.clear();
        Ok(())
    }
}

impl Transaction {
    pub(crate) fn new(snapshot: Snapshot, mode: Mode) -> Self {
        let asked = Vec::with_capacity(if matches!(mode, Mode::Locked) { 0 } else { 32 });
        Self(Mutex::new(State {
            mode,
            snapshot,
            overlay: BTreeMap::new(),
            asked,
            asked_earlier: BTreeSet::new(),
            identities: Vec::new(),
            failed_lookup: None,
            history_bytes: 0,
            now: record::now(),
            first_end: None,
            author: None,
        }))
    }

    pub(crate) fn locked(view: Box<dyn View>) -> Self {
        Self::new(Snapshot::new(view, None), Mode::Locked)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Grows with each committed change.
    pub fn version(&self) -> i64 {
        self.state().snapshot.version
    }

    pub fn may_write(&self) -> bool {
        !matches!(self.state().mode, Mode::Reading)
    }

    /// From now on, the objects that it changes say who has changed them. It does nothing if it only reads.
    pub fn set_author(&self, author: &Name) {
        let mut state = self.state();
        if !matches!(state.mode, Mode::Reading) {
            state.author = Some(author.clone());
        }
    }

    /// The record with its stamps brought up to date. No decision rests on the lookup, so it is not remembered.
    pub(crate) fn stamped(&self, object: &Object) -> Result<Object> {
        let state = &mut *self.state();
        let Some(author) = state.author.clone() else { return Ok(object.clone()) };
        let mut old = state.overlay.get(&record::Key::Object(object.id)).cloned().flatten();
        if old.is_none() {
            state.snapshot.find(&Lookup::Object(object.id), &mut |record| old = Some(record))?;
        }
        Ok(with_stamps(object, old.and_then(Arc::<Object>::from_record).as_deref(), &author))
    }

    /// Takes the write lock for staged changes, so that nothing can get in the way of the commit.
    ///
    /// It fails with [`outdated`] if anything that the transaction has read has changed since.
    pub fn lock(&self) -> Result<()> {
        self.state().lock()
    }

    /// Moves staged changes onto a newer version. It fails as [`Transaction::lock`] does.
    pub(crate) fn advance(&self, mut newest: Snapshot) -> Result<()> {
        let mut state = self.state();
        state.now = record::now();
        if state.has_seen_an_end() {
            return Err(outdated());
        }
        if matches!(state.mode, Mode::Staging(..)) && newest.version > state.snapshot.version {
            state.snapshot.view()?;
            // A staged record could put an old comment back.
            let with_remarks = !state.overlay.is_empty();
            state.require_same_answers(&mut newest, with_remarks)?;
            state.snapshot = newest;
        }
        Ok(())
    }

    /// Between two statements. Of one that only read, nothing but its decisions must still hold at the commit.
    pub fn end_statement(&self, only_read: bool) {
        let mut state = self.state();
        let asked = state.asked().into_iter().filter(|lookup| !only_read || lookup.is_for_decisions());
        state.asked_earlier.extend(asked);
        state.asked.clear();
        state.identities.clear();
    }

    /// How many changes wait for the lock. It gives `None` once the transaction holds that.
    pub fn staged_changes(&self) -> Option<usize> {
        match &self.state().mode {
            Mode::Reading => Some(0),
            Mode::Staging(_, changes) => Some(changes.len()),
            Mode::Locked => None,
        }
    }

    /// Undoes all staged changes but the first `count`.
    pub fn undo_after(&self, count: usize) -> Result<()> {
        let state = &mut *self.state();
        let Mode::Staging(_, changes) = &mut state.mode else {
            bail!(
                LimitExceeded,
                "After {MAX_STAGED} changes to the metastore, a transaction can only be rolled back whole."
            )
        };
        changes.truncate(count);
        state.overlay = changes.iter().map(|change| (change.key(), change.record().cloned())).collect();
        Ok(())
    }

    /// Ends the transaction and keeps its changes.
    pub fn commit(&self) -> Result<()> {
        let mut state = self.state();
        state.lock()?;
        let view = state.snapshot.end()?;
        state.history_bytes = view.history_bytes();
        view.commit()
    }

    /// How much room its commit has taken that later changes do not give back at once. It tells that once.
    pub fn take_history_bytes(&self) -> usize {
        std::mem::take(&mut self.state().history_bytes)
    }

    /// Nothing may rest on a transaction that has missed an answer.
    pub fn require_no_failed_lookup(&self) -> Result<()> {
        self.state().failed_lookup.clone().map_or(Ok(()), Err)
    }

    /// Ends the transaction, and undoes what was not committed.
    pub fn end(&self) {
        drop(self.state().snapshot.end());
    }

    /// Writes the version that a reading transaction sees into a new file.
    pub fn copy_to(&self, file: &Path) -> Result<()> {
        self.state().snapshot.view()?.copy_to(file)
    }

    /// Whether every decision that was made on this version would come out the same on `newer`.
    pub fn decides_as(&self, newer: &Self) -> Result<bool> {
        if self.state().has_seen_an_end() {
            return Ok(false);
        } else if newer.version() == self.version() {
            return Ok(true);
        }
        let answer = |transaction: &Self, lookup: &Lookup| {
            let mut records = Vec::new();
            transaction.state().find(lookup.clone(), &mut |record| records.push(without_remarks(record)))?;
            records.sort_by_cached_key(Record::key);
            Ok::<_, Error>(records)
        };
        let asked = self.state().asked();
        for lookup in asked.iter().filter(|lookup| lookup.is_for_decisions()) {
            if answer(self, lookup)? != answer(newer, lookup)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes in a record that the same statement has since written in another transaction.
    pub fn catch_up(&self, object: Object) {
        let mut state = self.state();
        if matches!(state.mode, Mode::Reading) {
            state.overlay.insert(record::Key::Object(object.id), Some(Record::Object(object.into())));
        }
    }

    pub(crate) fn find<T: Stored>(&self, lookup: Lookup) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.state().find(lookup, &mut |record| found.extend(T::from_record(record)))?;
        Ok(found)
    }

    /// With the grants and memberships that have ended, which are still stored.
    pub(crate) fn find_even_ended<T: Stored>(&self, lookup: Lookup) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.state().find_even_ended(lookup, &mut |record| found.extend(T::from_record(record)))?;
        Ok(found)
    }

    pub(crate) fn find_one<T: Stored>(&self, lookup: Lookup) -> Result<Option<T>> {
        let mut found = None;
        self.state().find(lookup, &mut |record| found = T::from_record(record))?;
        Ok(found)
    }

    pub(crate) fn put(&self, record: Record) -> Result<()> {
        self.change(Change::Put(record))
    }

    pub(crate) fn delete(&self, key: record::Key) -> Result<()> {
        self.change(Change::Delete(key))
    }

    fn change(&self, change: Change) -> Result<()> {
        let state = &mut *self.state();
        match &mut state.mode {
            Mode::Reading => bail!(InternalError, "A transaction that only reads was asked to write."),
            Mode::Locked => state.snapshot.apply(&change),
            Mode::Staging(_, changes) => {
                state.overlay.insert(change.key(), change.record().cloned());
                changes.push(change);
                if changes.len() > MAX_STAGED { state.lock() } else { Ok(()) }
            }
        }
    }

    /// A staged transaction takes its id at once, or any two that create something would conflict.
    pub(crate) fn new_id(&self) -> Result<i64> {
        let state = &mut *self.state();
        match &state.mode {
            Mode::Reading => bail!(InternalError, "A transaction that only reads was asked for an id."),
            Mode::Locked => state.snapshot.view()?.new_id(),
            Mode::Staging(locker, _) => {
                let mut view = locker()?;
                let id = view.new_id()?;
                view.commit().map(|()| id)
            }
        }
    }
}

pub(crate) fn with_stamps(new: &Object, old: Option<&Object>, author: &Name) -> Object {
    let mut stamped = Object { stamps: old.unwrap_or(new).stamps.clone(), ..new.clone() };
    if old != Some(new) {
        stamped.stamps.altered = Some((record::now(), author.clone()).into());
    }
    if old.is_none() && new.stamps.altered.is_none() {
        stamped.stamps.created.clone_from(&stamped.stamps.altered);
    }
    stamped
}

/// No decision reads comments or properties.
fn without_remarks(mut record: Record) -> Record {
    if let Record::Object(object) = &mut record {
        let object = Arc::make_mut(object);
        object.comment = None;
        object.properties.clear();
        object.columns.iter_mut().for_each(|column| column.comment = None);
    }
    record
}

fn dangling(what: &str, id: i64) -> Error {
    ErrorClass::MetastoreError.error(format_args!("The metastore refers to the {what} {id}, which it does not hold."))
}

impl Facts for Transaction {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        self.find_one(Lookup::Object(id))?.ok_or_else(|| dangling("object", id.0))
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        let (lookup, mut state) =
            (Lookup::Child { parent, namespace: kind.namespace(), name: name.clone() }, self.state());
        // Among many objects, each look into the index waits for memory. This takes one and not two.
        if let Some(index) = state.index() {
            let child = index.child(parent, kind.namespace(), name);
            state.remember(lookup);
            child.iter().for_each(|child| state.remember(Lookup::Object(child.id)));
            return Ok(child);
        }
        drop(state);
        let link = self.find_one::<Link>(lookup)?;
        link.map(|link| self.object(link.id)).transpose()
    }

    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>> {
        self.find_one(Lookup::Principal(id))?.ok_or_else(|| dangling("principal", id.0))
    }

    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>> {
        self.find_one(Lookup::PrincipalNamed(name.clone()))
    }

    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        Ok(self.find::<Membership>(Lookup::GroupsOf(member))?.iter().map(|it| it.group).collect())
    }

    fn identities(&self, principal: Arc<Principal>) -> Result<Arc<Identities>> {
        let index = {
            let state = self.state();
            // A recipient is no principal of the metastore, and can be renamed.
            state
                .snapshot
                .index
                .clone()
                .filter(|_| state.overlay.is_empty() && principal.kind != PrincipalKind::Recipient)
        };
        let Some(index) = index else { return Identities::load(self, principal) };
        let Some(known) = index.identities.get(&principal.id) else {
            let loaded = Identities::load(self, principal.clone())?;
            if !loaded.ids().iter().any(|id| index.has_membership_that_ends(*id, self.state().now)) {
                index.identities.insert(principal.id, loaded.clone());
            }
            return Ok(loaded);
        };
        self.state().identities.push(known.clone());
        Ok(known)
    }

    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>> {
        let mut state = self.state();
        if let Some(rules) = state.index().map(|index| index.rules_at(anchor)) {
            state.remember(Lookup::RulesAt(anchor.clone()));
            return Ok(rules);
        }
        drop(state);
        let mut rules = self.find::<Arc<Rule>>(Lookup::RulesAt(anchor.clone()))?;
        rules.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(rules)
    }

    fn grants_among(
        &self,
        object: ObjectId,
        principals: &Arc<[PrincipalId]>,
        found: &mut dyn FnMut(usize, Grant),
    ) -> Result<()> {
        let mut grants = self.find::<Granted>(Lookup::GrantsAmong(object, principals.clone()))?;
        grants.sort_by_key(Granted::order);
        for Granted { to, grant, .. } in grants {
            principals.binary_search(&to).into_iter().for_each(|position| found(position, grant));
        }
        Ok(())
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        let mut grants = Vec::new();
        self.grants_among(object, &[principal].into(), &mut |_, grant| grants.push(grant)).map(|()| grants)
    }
}

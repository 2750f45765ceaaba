//! Dropped tables and the names that tables have left. Both are remembered for 7 days.

use std::cmp::Reverse;
use std::sync::Arc;

use lakewarden_policies::{FullName, Object, ObjectId, Result, Securable};

use crate::Transaction;
use crate::lookup::Lookup;
use crate::objects::folders_above;
use crate::record::{Dropped, FormerName, Key, Link, Record, now};

const UNDROP_SECONDS: i64 = 7 * 86_400;
/// How long a purge that has failed waits, so that a store which is down does not slow every statement.
const PURGE_RETRY_SECONDS: i64 = 3_600;

impl Dropped {
    fn can_come_back(&self) -> bool {
        self.dropped_at > now() - UNDROP_SECONDS
    }

    fn is_managed(&self) -> bool {
        self.table.table().is_some_and(|table| table.managed)
    }
}

impl Transaction {
    pub(crate) fn remember_dropped(&self, table: &Object) -> Result<()> {
        let (grants, dropped_at) = (self.grants_on(table.id)?, now());
        self.put_dropped(Dropped { table: table.clone(), dropped_at, grants, purge_at: dropped_at + UNDROP_SECONDS })
    }

    fn put_dropped(&self, dropped: Dropped) -> Result<()> {
        self.put(Record::Dropped(Box::new(dropped)))
    }

    /// The last dropped comes first.
    fn find_dropped(&self, lookup: Lookup, keep: impl Fn(&Dropped) -> bool) -> Result<Vec<Dropped>> {
        let mut found: Vec<_> =
            self.find::<Box<Dropped>>(lookup)?.into_iter().map(|dropped| *dropped).filter(keep).collect();
        found.sort_by_key(|dropped| Reverse((dropped.dropped_at, dropped.table.id)));
        Ok(found)
    }

    /// The tables of a schema that can still come back, the last dropped first.
    pub fn dropped_in(&self, schema: ObjectId) -> Result<Vec<Dropped>> {
        self.find_dropped(Lookup::DroppedIn(schema), Dropped::can_come_back)
    }

    /// A table that can still come back, and the schema that it would come back to.
    pub fn dropped(&self, id: ObjectId) -> Result<Option<(Securable, Dropped)>> {
        let Some(dropped) = self.find_dropped(Lookup::Dropped(id), Dropped::can_come_back)?.pop() else {
            return Ok(None);
        };
        let schema = dropped.table.parent.map(|schema| self.load_if_there(schema)).transpose()?.flatten();
        Ok(schema.map(|schema| (schema, dropped)))
    }

    /// As [`Transaction::overlapping`], for tables dropped in the last 7 days, and managed ones whose files are left.
    pub fn overlapping_dropped(&self, url: &str) -> Result<Vec<Arc<Object>>> {
        let mut found = Vec::new();
        for lookup in
            [Lookup::DroppedBelow(url.to_owned())].into_iter().chain(folders_above(url).map(Lookup::DroppedAt))
        {
            found.extend(self.find_dropped(lookup, |dropped| dropped.can_come_back() || dropped.is_managed())?);
        }
        Ok(found.into_iter().map(|dropped| Arc::new(dropped.table)).collect())
    }

    /// Whether a table, dropped or not, has exactly this location. It reads every record.
    pub fn holds_table_at(&self, location: &str) -> Result<bool> {
        let is_there = |dropped: &Dropped| dropped.table.table().is_some_and(|table| table.location == location);
        Ok(self.find_one::<Link>(Lookup::TableWithLocation(location.to_owned()))?.is_some()
            || !self.find_dropped(Lookup::DroppedToPurgeBy(i64::MAX), is_there)?.is_empty())
    }

    /// Tables past their 7 days. With `due_only`, those that a failed purge has put off are left out.
    pub fn expired(&self, due_only: bool) -> Result<Vec<Dropped>> {
        self.find_dropped(Lookup::DroppedToPurgeBy(if due_only { now() } else { i64::MAX }), |dropped| {
            !dropped.can_come_back()
        })
    }

    /// Gives the dropped tables in managed locations another 7 days, and says how many there are.
    pub fn restart_undrop_period(&self) -> Result<usize> {
        let all = self.find_dropped(Lookup::DroppedToPurgeBy(i64::MAX), |dropped| {
            dropped.is_managed() && dropped.table.url().is_some()
        })?;
        let (count, dropped_at) = (all.len(), now());
        all.into_iter().try_for_each(|dropped| {
            self.put_dropped(Dropped { dropped_at, purge_at: dropped_at + UNDROP_SECONDS, ..dropped })
        })?;
        Ok(count)
    }

    pub fn put_off_purge(&self, id: ObjectId) -> Result<()> {
        let found = self.find_dropped(Lookup::Dropped(id), |_| true)?.pop();
        found.map_or(Ok(()), |dropped| self.put_dropped(Dropped { purge_at: now() + PURGE_RETRY_SECONDS, ..dropped }))
    }

    pub fn forget_dropped(&self, id: ObjectId) -> Result<()> {
        self.delete(Key::Dropped(id))
    }

    /// Hands over the dropped tables that could still come back.
    pub fn reassign_dropped(
        &self,
        from: lakewarden_policies::PrincipalId,
        owner: lakewarden_policies::PrincipalId,
    ) -> Result<()> {
        let owned = self.find_dropped(Lookup::DroppedToPurgeBy(i64::MAX), |dropped| dropped.table.owner == from)?;
        owned
            .into_iter()
            .try_for_each(|dropped| self.put_dropped(Dropped { table: Object { owner, ..dropped.table }, ..dropped }))
    }

    /// Notes that a table is about to lose its name.
    pub fn remember_name(&self, table: &Securable) -> Result<()> {
        let (name, record, left_at) = (table.full_name().clone(), Arc::new(table.object().clone()), now());
        for old in self.find::<FormerName>(Lookup::FormerNamesLeftBy(left_at - UNDROP_SECONDS))? {
            self.delete(Key::FormerName(old.name, old.table.id))?;
        }
        for earlier in self.find::<FormerName>(Lookup::FormerNamesOf(table.id))? {
            self.put(Record::FormerName(FormerName { table: record.clone(), ..earlier }))?;
        }
        let last_turn =
            self.find::<FormerName>(Lookup::FormerHolders(name.clone()))?.iter().map(|former| former.turn).max();
        self.put(Record::FormerName(FormerName {
            name,
            left_at,
            turn: last_turn.unwrap_or_default() + 1,
            table: record,
        }))
    }

    /// The tables that have left this name, the last one first. Each is as it was when it left this or a later name.
    pub fn former_holders(&self, name: &FullName) -> Result<Vec<Arc<Object>>> {
        let mut found = self.find::<FormerName>(Lookup::FormerHolders(name.clone()))?;
        found.sort_by_key(|former| Reverse(former.turn));
        Ok(found
            .into_iter()
            .filter(|former| former.left_at > now() - UNDROP_SECONDS)
            .map(|former| former.table)
            .collect())
    }
}

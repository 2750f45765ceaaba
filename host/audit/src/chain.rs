//! The chain of hashes: extending it, checking it, and cutting its old end off.

use chrono::{DateTime, Utc};
use lakewarden_policies::{Result, bail};

use sha2::{Digest, Sha256};

use crate::connection::{Connection, values};
use crate::failure;
use crate::record::{Event, Record};
use crate::store::Audit;

/// Statements wait while a step runs.
const PRUNED_IN_A_STEP: i64 = 20_000;

/// The newest record.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub sequence: i64,
    pub hash: String,
}

#[derive(Debug)]
pub struct Verification {
    pub records: u64,
    pub head: Head,
    /// Records from before then were pruned.
    pub pruned_before: Option<DateTime<Utc>>,
    /// The sequence and time of the oldest record that is left.
    pub oldest: Option<(i64, DateTime<Utc>)>,
}

fn hash(line: &str) -> String {
    hex::encode(Sha256::digest(line))
}

impl Head {
    pub(crate) fn read(connection: &mut Connection) -> Result<Self> {
        let sql = "SELECT sequence, hash FROM head";
        let mut heads = connection.rows(sql, values![], |row| Ok(Self { sequence: row.get(0)?, hash: row.get(1)? }))?;
        heads.pop().ok_or_else(|| failure("it has lost its head"))
    }

    pub(crate) fn write(&self, connection: &mut Connection) -> Result<()> {
        connection.execute("UPDATE head SET sequence = ?1, hash = ?2", values![self.sequence, &*self.hash])
    }
}

/// A record's line, with the columns that repeat parts of it.
pub(crate) struct StoredRecord {
    sequence: i64,
    kind: String,
    time: i64,
    ends: Option<i64>,
    line: String,
}

impl StoredRecord {
    /// In order of sequence.
    pub(crate) fn for_each(connection: &mut Connection, mut visit: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let sql =
            "SELECT sequence, kind, time, ends, line FROM records WHERE sequence >= ?1 ORDER BY sequence LIMIT 1000";
        let mut next = Some(i64::MIN);
        while let Some(first) = next {
            let page = connection.rows(sql, values![first], |row| {
                Ok(Self {
                    sequence: row.get(0)?,
                    kind: row.get(1)?,
                    time: row.get(2)?,
                    ends: row.get(3)?,
                    line: row.get(4)?,
                })
            })?;
            next = page.last().and_then(|last| last.sequence.checked_add(1));
            page.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    pub(crate) fn insert(self, change: &mut Connection) -> Result<()> {
        let Self { sequence, kind, time, ends, line } = self;
        change.execute("INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5)", values![sequence, kind, time, ends, line])
    }
}

pub(crate) fn extend(change: &mut Connection, head: &mut Head, time: DateTime<Utc>, event: Event) -> Result<()> {
    let record = Record { sequence: head.sequence + 1, previous: head.hash.clone(), time, event };
    let (line, (kind, micros, ends)) = (serde_json::to_string(&record).map_err(failure)?, record.index());
    *head = Head { sequence: record.sequence, hash: hash(&line) };
    StoredRecord { sequence: record.sequence, kind: kind.to_owned(), time: micros, ends, line }.insert(change)?;
    if let Event::Lineage(lineage) = &record.event { lineage.index(change, time) } else { Ok(()) }
}

impl Audit {
    pub fn head(&self) -> Result<Head> {
        self.flush()?;
        Head::read(&mut self.connect()?)
    }

    /// Fails at the first record that was changed or removed.
    ///
    /// Whoever can write the log can also write a whole new chain. Only `kept`, an earlier head's hash from elsewhere, shows that.
    pub fn verify(&self, kept: Option<&str>) -> Result<Verification> {
        self.flush()?;
        let mut moment = self.connect()?;
        moment.begin_reading()?;
        let head = Head::read(&mut moment)?;
        let (mut first, mut last, mut oldest, mut records) = (None, None::<Head>, None, 0);
        let (mut start, mut pruned_before) = (Head { sequence: 0, hash: "0".repeat(64) }, None);
        let is_kept = |hash: &str| kept.is_none_or(|kept| kept.trim().eq_ignore_ascii_case(hash));
        let mut holds_kept = is_kept(&start.hash);
        StoredRecord::for_each(&mut moment, |StoredRecord { sequence, kind, time, ends, line }| {
            let record = serde_json::from_str::<Record>(&line).ok();
            let Some(record) =
                record.filter(|record| (record.sequence, record.index()) == (sequence, (&kind, time, ends)))
            else {
                bail!(AuditError, "Record {sequence} of the audit log was changed.")
            };
            let claimed = Head { sequence: sequence.saturating_sub(1), hash: record.previous };
            last.iter().try_for_each(|last| require_link(last, &claimed))?;
            if let Event::Pruned { through, hash, before } = record.event {
                (start, pruned_before) = (Head { sequence: through, hash }, Some(before));
            }
            // Anyone can claim a head as the start of a new chain, so only a record that is still here counts.
            holds_kept |= first.is_some() && is_kept(&claimed.hash);
            oldest.get_or_insert((sequence, record.time));
            first.get_or_insert(claimed);
            (last, records) = (Some(Head { sequence, hash: hash(&line) }), records + 1);
            Ok(())
        })?;
        require_link(&start, first.as_ref().unwrap_or(&head))?;
        require_link(last.as_ref().unwrap_or(&start), &head)?;
        if !holds_kept && !is_kept(&head.hash) {
            let pruned = pruned_before.map(|time| format!(", unless that head is from before {time}, and was pruned"));
            bail!(
                AuditError,
                "No record has the head's hash. The log was cut short or rewritten{}.",
                pruned.unwrap_or_default()
            );
        }
        Ok(Verification { records, head, pruned_before, oldest })
    }

    /// Removes the records from before a time, and gives their number. A new record says so. Lineage stays.
    pub fn prune(&self, before: DateTime<Utc>) -> Result<u64> {
        let mut removed = 0;
        loop {
            let mut change = self.connect()?;
            change.begin_writing()?;
            let last_old = "WITH oldest AS (SELECT sequence, time FROM records ORDER BY sequence LIMIT ?1)
                SELECT sequence, line, (SELECT count(*) FROM oldest WHERE oldest.sequence <= records.sequence)
                FROM records WHERE sequence = (
                    SELECT coalesce(min(sequence) FILTER (WHERE time >= ?2) - 1, max(sequence)) FROM oldest)";
            let mut last_old = change.rows(last_old, values![PRUNED_IN_A_STEP, before.timestamp_micros()], |row| {
                Ok((row.get(0)?, row.get::<String>(1)?, row.get::<i64>(2)?))
            })?;
            let Some((through, line, count)) = last_old.pop() else { return Ok(removed) };
            change.execute("DELETE FROM records WHERE sequence <= ?1", values![through])?;
            let mut head = Head::read(&mut change)?;
            extend(&mut change, &mut head, Utc::now(), Event::Pruned { through, hash: hash(&line), before })?;
            head.write(&mut change)?;
            change.commit()?;
            removed += count as u64;
            if count < PRUNED_IN_A_STEP {
                return Ok(removed);
            }
            // Longer than SQLite sleeps between two tries for the lock.
            std::thread::sleep(std::time::Duration::from_millis(150));
        }
    }
}

/// `claimed` is what the next link says of `actual`.
fn require_link(actual: &Head, claimed: &Head) -> Result<()> {
    let (sequence, wanted) = (actual.sequence, claimed.sequence);
    if sequence < wanted {
        bail!(AuditError, "Records {} to {wanted} of the audit log were removed.", sequence + 1);
    } else if actual != claimed {
        bail!(AuditError, "Record {sequence} of the audit log, or the link that follows it, was changed.");
    }
    Ok(())
}

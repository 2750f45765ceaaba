//! The chain of hashes: extending it, checking it, and cutting its old end off.

use chrono::{DateTime, Utc};
use lakewarden_policies::{Result, bail};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use sha2::{Digest, Sha256};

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
    pub(crate) fn read(connection: &Connection) -> Result<Self> {
        let mut query = connection.prepare_cached("SELECT sequence, hash FROM head").map_err(failure)?;
        query.query_row([], |row| Ok(Self { sequence: row.get(0)?, hash: row.get(1)? })).map_err(failure)
    }

    pub(crate) fn write(&self, connection: &Connection) -> Result<()> {
        let mut update = connection.prepare_cached("UPDATE head SET sequence = ?, hash = ?").map_err(failure)?;
        update.execute(params![self.sequence, self.hash]).map(drop).map_err(failure)
    }
}

pub(crate) fn extend(change: &Connection, head: &mut Head, time: DateTime<Utc>, event: Event) -> Result<()> {
    let record = Record { sequence: head.sequence + 1, previous: head.hash.clone(), time, event };
    let (line, (kind, micros, ends)) = (serde_json::to_string(&record).map_err(failure)?, record.index());
    let mut insert = change.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)").map_err(failure)?;
    insert.execute(params![record.sequence, kind, micros, ends, line]).map_err(failure)?;
    *head = Head { sequence: record.sequence, hash: hash(&line) };
    if let Event::Lineage(lineage) = &record.event { lineage.index(change, time) } else { Ok(()) }
}

impl Audit {
    pub fn head(&self) -> Result<Head> {
        self.flush()?;
        Head::read(&self.connect()?)
    }

    /// Fails at the first record that was changed or removed.
    ///
    /// Whoever can write the file can also write a whole new chain. Only `kept`, an earlier head's hash from elsewhere, shows that.
    pub fn verify(&self, kept: Option<&str>) -> Result<Verification> {
        self.flush()?;
        let mut connection = self.connect()?;
        let moment = connection.transaction().map_err(failure)?;
        let head = Head::read(&moment)?;
        let mut query = moment
            .prepare("SELECT sequence, kind, time, ends, line FROM records ORDER BY sequence")
            .map_err(failure)?;
        let rows = query.query_map([], |row| <(i64, String, i64, Option<i64>, String)>::try_from(row));
        let (mut first, mut last, mut oldest, mut records) = (None, None::<Head>, None, 0);
        let (mut start, mut pruned_before) = (Head { sequence: 0, hash: "0".repeat(64) }, None);
        let is_kept = |hash: &str| kept.is_none_or(|kept| kept.trim().eq_ignore_ascii_case(hash));
        let mut holds_kept = is_kept(&start.hash);
        for row in rows.map_err(failure)? {
            let (sequence, kind, time, ends, line) = row.map_err(failure)?;
            let record = serde_json::from_str::<Record>(&line).ok();
            let Some(record) =
                record.filter(|record| (record.sequence, record.index()) == (sequence, (&kind, time, ends)))
            else {
                bail!(AuditError, "Record {sequence} of the audit log was changed.")
            };
            let claimed = Head { sequence: sequence.saturating_sub(1), hash: record.previous };
            last.map_or(Ok(()), |last| require_link(&last, &claimed))?;
            if let Event::Pruned { through, hash, before } = record.event {
                (start, pruned_before) = (Head { sequence: through, hash }, Some(before));
            }
            // Anyone can claim a head as the start of a new chain, so only a record that is still here counts.
            holds_kept |= first.is_some() && is_kept(&claimed.hash);
            oldest.get_or_insert((sequence, record.time));
            first.get_or_insert(claimed);
            (last, records) = (Some(Head { sequence, hash: hash(&line) }), records + 1);
        }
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
        let (mut connection, mut removed) = (self.connect()?, 0);
        loop {
            let change = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
            let last_old = "WITH oldest AS (SELECT sequence, time FROM records ORDER BY sequence LIMIT ?1)
                SELECT sequence, line FROM records WHERE sequence = (
                    SELECT coalesce(min(sequence) FILTER (WHERE time >= ?2) - 1, max(sequence)) FROM oldest)";
            let last_old = change.query_row(last_old, [PRUNED_IN_A_STEP, before.timestamp_micros()], |row| {
                <(i64, String)>::try_from(row)
            });
            let Some((through, line)) = last_old.optional().map_err(failure)? else { return Ok(removed) };
            let count = change.execute("DELETE FROM records WHERE sequence <= ?", [through]).map_err(failure)?;
            let mut head = Head::read(&change)?;
            extend(&change, &mut head, Utc::now(), Event::Pruned { through, hash: hash(&line), before })?;
            head.write(&change)?;
            change.commit().map_err(failure)?;
            removed += count as u64;
            if count < PRUNED_IN_A_STEP as usize {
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

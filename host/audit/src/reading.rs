//! Reads the log a page at a time.

use std::ops::Range;

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;

use crate::connection::values;
use crate::failure;
use crate::record::{Action, Event, Outcome, Record};
use crate::store::Audit;

const PAGE: i64 = 1_000;

/// An action, with how it ended if that is known.
#[derive(Debug)]
pub struct Entry {
    pub sequence: i64,
    pub time: DateTime<Utc>,
    pub action: Box<Action>,
    pub outcome: Option<Outcome>,
}

fn record(line: &str) -> Result<Record> {
    serde_json::from_str(line).map_err(|_| failure("a record is damaged. Run `lakewarden audit verify`"))
}

impl Audit {
    /// The actions that began within these Unix microseconds, in pages and in order of time. Later records stay out.
    pub fn entries(&self, times: Range<i64>) -> Result<impl Iterator<Item = Result<Vec<Entry>>> + Send + use<>> {
        let (last, place, mut after) = (self.head()?.sequence, self.place.clone(), Some((times.start, 0)));
        let mut next_page = move || {
            let Some((time, sequence)) = after.take() else { return Ok(Vec::new()) };
            // A slow reader must keep no connection from others.
            let mut connection = place.connect()?;
            let sql = format!(
                "SELECT action.line, outcome.line FROM records AS action {}
                LEFT JOIN records AS outcome ON outcome.ends = action.sequence
                WHERE action.kind = 'action' AND action.time >= ?1 AND (action.time > ?1 OR action.sequence > ?2)
                AND action.time < ?3 AND action.sequence <= ?4 ORDER BY action.time, action.sequence LIMIT ?5",
                connection.either("INDEXED BY actions_by_time", "")
            );
            let rows = connection.rows(&sql, values![time, sequence, times.end, last, PAGE], |row| {
                Ok((row.get::<String>(0)?, row.get::<Option<String>>(1)?))
            })?;
            let mut entries = Vec::new();
            for (action, outcome) in rows {
                let outcome = match outcome.as_deref().map(record).transpose()?.map(|record| record.event) {
                    Some(Event::Outcome(outcome)) => Some(outcome),
                    _ => None,
                };
                let Record { sequence, time: began, event, .. } = record(&action)?;
                match event {
                    Event::Action(action) if began.timestamp_micros() >= time => {
                        let outcome = outcome.filter(|it| it.id.as_ref().is_none_or(|id| *id == action.id));
                        let outcome = entries
                            .pop_if(|last: &mut Entry| last.sequence == sequence)
                            .and_then(|it| it.outcome)
                            .or(outcome);
                        entries.push(Entry { sequence, time: began, action, outcome });
                    }
                    _ => return Err(failure("its index is damaged. Run `lakewarden audit verify`")),
                }
            }
            after = entries.last().map(|entry| (entry.time.timestamp_micros(), entry.sequence));
            Ok(entries)
        };
        Ok(std::iter::from_fn(move || Some(next_page()).filter(|page| !page.as_ref().is_ok_and(Vec::is_empty))))
    }

    /// The next page of records after a sequence, each with the line that was hashed. It is empty at the end.
    pub fn records_after(&self, sequence: i64) -> Result<Vec<(Record, String)>> {
        let sql = "SELECT line FROM records WHERE sequence > ?1 ORDER BY sequence LIMIT ?2";
        let lines = self.connect()?.rows(sql, values![sequence, PAGE], |row| row.get::<String>(0))?;
        lines.into_iter().map(|line| Ok((record(&line)?, line))).collect()
    }

    /// As [`Audit::records_after`], for lineage alone, and up to the sequence `through`.
    pub fn lineage_between(&self, after: i64, through: i64) -> Result<Vec<Record>> {
        let sql = "SELECT line FROM records WHERE sequence > ?1 AND sequence <= ?2 AND kind = 'lineage' ORDER BY sequence LIMIT ?3";
        self.connect()?.rows(sql, values![after, through, PAGE], |row| record(&row.get::<String>(0)?))
    }

    /// The sequence of the last record that a receiver has dealt with, or 0.
    pub fn cursor(&self, receiver: &str) -> Result<i64> {
        let found = self
            .connect()?
            .rows("SELECT sequence FROM cursors WHERE name = ?1", values![receiver], |row| row.get(0))?;
        Ok(found.first().copied().unwrap_or_default())
    }

    pub fn set_cursor(&self, receiver: &str, sequence: i64) -> Result<()> {
        let sql = "INSERT INTO cursors VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET sequence = ?2";
        self.connect()?.rows(sql, values![receiver, sequence], |_| Ok(())).map(drop)
    }
}

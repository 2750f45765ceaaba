//! Copies a log between SQLite and PostgreSQL. Each line stays as it is, and so does the chain.

use lakewarden_policies::Result;

use crate::chain::{Head, StoredRecord};
use crate::connection::{Connection, values};
use crate::lineage::StoredFlow;

/// `to` must be empty. It gets the log as it was at one moment.
pub(crate) fn copy(mut from: Connection, mut to: Connection) -> Result<()> {
    from.begin_reading()?;
    to.begin_writing()?;
    // It waits for each page of `from`, which can be slow.
    to.execute(to.either("SELECT 1", "SET LOCAL idle_in_transaction_session_timeout = '2min'"), values![])?;
    Head::read(&mut from)?.write(&mut to)?;
    StoredRecord::for_each(&mut from, |record| record.insert(&mut to))?;
    let mut after = 0;
    loop {
        let sql = "SELECT id, in_graph, record FROM flows WHERE id > ?1 ORDER BY id LIMIT 5000";
        let page = from.rows(sql, values![after], |row| Ok((row.get(0)?, row.get(1)?, row.get::<String>(2)?)))?;
        let Some((last, ..)) = page.last() else { break };
        after = *last;
        page.iter().try_for_each(|(_, in_graph, record)| StoredFlow::parse(record)?.put(&mut to, *in_graph))?;
    }
    let cursors = "SELECT name, sequence FROM cursors";
    for cursor in from.rows(cursors, values![], |row| Ok(values![row.get::<String>(0)?, row.get::<i64>(1)?]))? {
        to.execute("INSERT INTO cursors VALUES (?1, ?2)", cursor)?;
    }
    to.commit()
}

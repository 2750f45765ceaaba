//! A connection that is in use, and the statements that it sends.

use std::pin::pin;
use std::sync::Arc;

use futures::future::maybe_done;
use futures::{FutureExt, TryStreamExt};
use lakewarden_policies::Result;
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, ToSql};

use crate::pool::{Open, Pool};
use crate::waiting::{answer, runtime, wait};
use crate::{failure, unusable};

const MAX_QUEUED: usize = 500;

/// A statement's parameter. [`values!`](crate::values) makes a list of them.
pub type Value = Box<dyn ToSql + Send + Sync>;

pub fn cell<T: FromSqlOwned>(row: &Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(failure)
}

/// Any failure closes it, and so undoes its transaction. Dropping it undoes that too, and hands it back to its pool.
pub struct Connection {
    /// `None` after a failure.
    open: Option<(Open, OwnedSemaphorePermit)>,
    pool: Arc<Pool>,
    queued: Vec<(String, Vec<Value>)>,
    is_in_transaction: bool,
}

impl Connection {
    pub(crate) fn take(pool: &Arc<Pool>) -> Result<Self> {
        Ok(Self { open: Some(pool.take()?), pool: pool.clone(), queued: Vec::new(), is_in_transaction: false })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.as_ref().is_some_and(|(open, _)| !open.client.is_closed())
    }

    /// `statement` is a form of `BEGIN`.
    pub fn begin(&mut self, statement: &str) -> Result<()> {
        self.is_in_transaction = true;
        self.queue(statement, Vec::new())
    }

    /// It is sent with the next statement that is waited for, which then reports its failure.
    pub fn queue(&mut self, sql: &str, values: Vec<Value>) -> Result<()> {
        self.queued.push((sql.to_owned(), values));
        if self.queued.len() < MAX_QUEUED { Ok(()) } else { self.send().map(drop) }
    }

    pub fn rows(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>> {
        self.queued.push((sql.to_owned(), values));
        self.send()
    }

    /// For a query that always gives a row.
    pub fn row(&mut self, sql: &str, values: Vec<Value>) -> Result<Row> {
        self.rows(sql, values)?.pop().ok_or_else(|| unusable("a row that it must hold is missing"))
    }

    pub fn commit(&mut self) -> Result<()> {
        self.rows("COMMIT", Vec::new())?;
        self.is_in_transaction = false;
        Ok(())
    }

    /// Runs several statements, without parameters.
    pub(crate) fn script(&mut self, sql: &str) -> Result<()> {
        self.send()?;
        let sql = sql.to_owned();
        self.with_open(async move |open| answer(open.client.batch_execute(&sql)).await.map(|()| (open, ())))
    }

    fn send(&mut self) -> Result<Vec<Row>> {
        let queued = std::mem::take(&mut self.queued);
        self.with_open(move |open| send_together(open, queued))
    }

    fn with_open<T: Send + 'static, F>(&mut self, work: impl FnOnce(Open) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Open, T)>> + Send + 'static,
    {
        let (open, permit) = self.open.take().ok_or_else(|| unusable("the connection was lost"))?;
        // After a failover, the idle ones may lead nowhere too.
        let (open, outcome) = wait(work(open)).inspect_err(|_| self.pool.idle().clear())?;
        self.open = Some((open, permit));
        Ok(outcome)
    }
}

/// Sends all statements before it waits for any. Gives the last one's rows.
async fn send_together(mut open: Open, statements: Vec<(String, Vec<Value>)>) -> Result<(Open, Vec<Row>)> {
    let mut prepared = Vec::new();
    for (sql, _) in &statements {
        let statement = match open.prepared.get(sql) {
            Some(known) => known.clone(),
            None => answer(open.client.prepare(sql)).await?,
        };
        prepared.push(open.prepared.entry(sql.clone()).or_insert(statement).clone());
    }
    let (mut requests, mut rows) = (Vec::new(), Vec::new());
    for (statement, (_, values)) in prepared.iter().zip(statements) {
        let mut request = Box::pin(maybe_done(open.client.query_raw(statement, values).boxed()));
        // The first poll sends it.
        let _ = futures::poll!(request.as_mut());
        requests.push(request);
    }
    for mut request in requests {
        answer(request.as_mut().map(Ok)).await?;
        let Some(stream) = request.as_mut().take_output() else { continue };
        let mut stream = pin!(stream.map_err(failure)?);
        rows.clear();
        while let Some(row) = answer(stream.try_next()).await? {
            rows.push(row);
        }
    }
    Ok((open, rows))
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (Some((open, permit)), pool) = (self.open.take(), self.pool.clone()) else { return };
        if !self.is_in_transaction {
            pool.idle().push(open);
        } else if let Ok(runtime) = runtime() {
            runtime.spawn(async move {
                if answer(open.client.batch_execute("ROLLBACK")).await.is_ok() {
                    pool.idle().push(open);
                }
                drop(permit);
            });
        }
    }
}

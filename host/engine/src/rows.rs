use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::mpsc;

use crate::events::{Trace, cancelled};
use crate::lanes::Lane;
use crate::threads::{Deadline, Task, crashed};
use crate::{Engine, Result};

/// What a statement gives.
#[must_use]
#[expect(clippy::large_enum_variant, reason = "a statement has only one")]
pub enum Outcome {
    Rows(Rows),
    Done(Done),
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Done {
    pub rows_written: Option<u64>,
    /// Something that the user should know, such as that there was nothing to do.
    pub notice: Option<String>,
}

impl Done {
    pub(crate) fn wrote(rows: u64) -> Self {
        Self { rows_written: Some(rows), ..Self::default() }
    }

    pub(crate) fn notice(text: String) -> Self {
        Self { notice: Some(text), ..Self::default() }
    }
}

/// A result, computed as it is read. Dropping it cancels the query.
pub struct Rows {
    schema: SchemaRef,
    batches: mpsc::Receiver<Result<RecordBatch>>,
    trace: Arc<Trace>,
    taken: u64,
    pub(crate) notice: Option<String>,
    _work: (Task<()>, Engine),
}

impl Rows {
    pub(crate) fn new(
        engine: &Engine,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        trace: Arc<Trace>,
        lane: Option<Arc<Lane>>,
        deadline: Deadline,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let last_word = sender.clone();
        let pump = async move {
            // A panic must not look like the end of the rows.
            let mut batches = AssertUnwindSafe(batches).catch_unwind();
            while let Some(batch) = batches.next().await {
                let batch = batch.unwrap_or_else(|_| Err(crashed()));
                let failed = batch.is_err();
                if sender.send(batch).await.is_err() || failed {
                    break;
                }
            }
        };
        // The query ends at its deadline even if nobody reads.
        let task = engine.spawn(async move {
            if let Err(error) = deadline.bound(Lane::follow(lane, pump.boxed())).await {
                let _ = last_word.send(Err(error)).await;
            }
        });
        Self { schema, batches: receiver, trace, taken: 0, notice: None, _work: (task, engine.clone()) }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Something that the user should know, such as that a file's title was skipped.
    pub fn notice(&self) -> Option<&str> {
        self.notice.as_deref()
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.batches.poll_recv(context));
        match &next {
            Some(Ok(batch)) => self.taken += batch.num_rows() as u64,
            Some(Err(error)) => self.trace.finished(self.taken, Some(error)),
            None => self.trace.finished(self.taken, None),
        }
        Poll::Ready(next)
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.trace.finished(self.taken, Some(&cancelled()));
    }
}

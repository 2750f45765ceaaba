use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use lakewarden_audit::Recorder;
use lakewarden_catalog::Done;
use lakewarden_policies::{Error, Result};
use tokio::sync::mpsc;

use crate::engine::Engine;
use crate::runtime::threads::{Deadline, Task};
use crate::runtime::workload::Workload;

/// What a statement gives.
#[must_use]
pub enum Outcome {
    Rows(Rows),
    Done(Done),
}

/// A result, computed as it is read. Dropping it cancels the query.
pub struct Rows {
    schema: SchemaRef,
    batches: mpsc::Receiver<Result<RecordBatch>>,
    recorder: Arc<Recorder>,
    taken: u64,
    pub(crate) notice: Option<String>,
    _work: (Task<()>, Engine),
}

impl Rows {
    pub(crate) fn new(
        engine: &Engine,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        recorder: Arc<Recorder>,
        workload: Option<Arc<Workload>>,
        deadline: Deadline,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let last_word = sender.clone();
        let pump = async move {
            // A panic must not look like the end of the rows.
            let mut batches = AssertUnwindSafe(batches).catch_unwind();
            while let Some(batch) = batches.next().await {
                let batch = batch.unwrap_or_else(|_| Err(Error::crashed()));
                let failed = batch.is_err();
                if sender.send(batch).await.is_err() || failed {
                    break;
                }
            }
        };
        // The query ends at its deadline even if nobody reads.
        let task = engine.spawn(async move {
            if let Err(error) = deadline.bound(Workload::follow(workload, pump.boxed())).await {
                let _ = last_word.send(Err(error)).await;
            }
        });
        Self { schema, batches: receiver, recorder, taken: 0, notice: None, _work: (task, engine.clone()) }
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
            Some(Err(error)) => self.recorder.finished(self.taken, Some(error)),
            None => self.recorder.finished(self.taken, None),
        }
        Poll::Ready(next)
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.recorder.finished(self.taken, Some(&Error::cancelled()));
    }
}

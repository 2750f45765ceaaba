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
use lakewarden_functions::budget;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{Error, Result};
use tokio::sync::mpsc;

use crate::engine::Engine;
use lakewarden_runtime::running::Running;
use lakewarden_runtime::threads::Task;
use lakewarden_runtime::workload::Workload;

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
    /// It is listed until its last row is taken.
    running: Option<Box<Running>>,
    _work: (Task<()>, Engine),
}

impl Rows {
    pub(crate) fn new(
        engine: &Engine,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        recorder: Arc<Recorder>,
        workload: Option<Arc<Workload>>,
        running: Running,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let (last_word, control, lane) = (sender.clone(), running.control.clone(), workload.clone());
        let pump = async move {
            // A panic must not look like the end of the rows.
            let mut batches = AssertUnwindSafe(batches).catch_unwind();
            while let Some(batch) = batches.next().await {
                let batch = batch.unwrap_or_else(|_| Err(Error::crashed()))?;
                // A function may have taken the order to stop for a failure of its own, and given NULL.
                budget::check().map_err(explain_error)?;
                if Workload::wait_for_client(lane.as_deref(), sender.send(Ok(batch))).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        // The query ends at its deadline even if nobody reads.
        let task = engine.spawn(async move {
            let ended = control.bound(Workload::run(workload, control.follow(pump.boxed()))).await;
            if let Err(error) = ended {
                let _ = last_word.send(Err(error)).await;
            }
        });
        Self {
            schema,
            batches: receiver,
            recorder,
            taken: 0,
            notice: None,
            running: Some(running.into()),
            _work: (task, engine.clone()),
        }
    }

    /// Ends the query because the reader has all the rows that it wants. The audit does not call that a cancel.
    pub fn enough(self) {
        self.recorder.finished(self.taken, None);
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
        self.running.take_if(|_| !matches!(next, Some(Ok(_))));
        Poll::Ready(next)
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.recorder.finished(self.taken, Some(&Error::cancelled()));
    }
}

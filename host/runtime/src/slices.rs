//! Feeds a join only as many rows at a time as it can work through in a few milliseconds.
//!
//! A join keeps its thread until it has a batch to give or needs another. With a condition that no pair meets, one batch
//! of 8,192 rows against a million can take minutes.

use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

const QUICK: Duration = Duration::from_millis(2);
const SLOW: Duration = Duration::from_millis(10);

pub(super) fn in_slices(mut input: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let (schema, mut rows, mut given_at, mut rest) = (input.schema(), 1, None::<(Instant, usize)>, None::<RecordBatch>);
    let slices = futures::stream::poll_fn(move |task| {
        match given_at.take().map(|(time, count)| (time.elapsed(), count)) {
            Some((took, count)) if took < QUICK => rows = rows.max(4 * count),
            Some((took, count)) if took > SLOW => rows = (count / 2).max(1),
            _ => {}
        }
        let batch = match rest.take() {
            Some(batch) => batch,
            None => match ready!(input.poll_next_unpin(task)) {
                Some(Ok(batch)) => batch,
                end => return Poll::Ready(end),
            },
        };
        let count = rows.min(batch.num_rows());
        rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
        given_at = Some((Instant::now(), count));
        Poll::Ready(Some(Ok(batch.slice(0, count))))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, slices))
}

//! Makes a statement's tasks give up their thread every few milliseconds, so that they can be moved or cancelled.
//!
//! DataFusion yields after 128 batches of a scan, and a join can turn each of those into minutes of work.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

const SLICE: Duration = Duration::from_millis(5);

/// It must be the last rule, since its nodes pass nothing but rows.
#[derive(Debug)]
pub(crate) struct Yielding;

fn with_yields(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    // A scan with deletion vectors refuses any node of ours below it.
    let is_scan = node.name() == "DeltaScanExec";
    let makes_rows = is_scan || node.children().len() != 1 || node.is::<UnnestExec>();
    let node = if is_scan { Transformed::no(node) } else { node.map_children(with_yields)? };
    Ok(if makes_rows { Transformed::yes(Arc::new(YieldExec(node.data))) } else { node })
}

impl PhysicalOptimizerRule for Yielding {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        with_yields(plan).data()
    }

    fn name(&self) -> &str {
        "Yielding"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct YieldExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for YieldExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for YieldExec {
    fn name(&self) -> &str {
        "YieldExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(children.pop().map_or(self, |input| Arc::new(Self(input))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut input, mut busy_since) = (self.0.execute(partition, context)?, None);
        let batches = futures::stream::poll_fn(move |task| {
            let polled = if busy_since.get_or_insert_with(Instant::now).elapsed() > SLICE {
                task.waker().wake_by_ref();
                Poll::Pending
            } else {
                input.poll_next_unpin(task)
            };
            busy_since = busy_since.filter(|_| polled.is_ready());
            polled
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

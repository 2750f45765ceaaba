//! Makes a statement's tasks give up their thread every few milliseconds, so that they can be moved or cancelled, and
//! counts the rows that a window holds.
//!
//! DataFusion yields after 128 batches of a scan, and a join can turn each of those into minutes of work.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use lakewarden_functions::scalar::native::OPAQUE;

use super::slices::in_slices;

const SLICE: Duration = Duration::from_millis(5);

/// It must be the last rule, since its nodes pass nothing but rows.
#[derive(Debug)]
pub struct Bounds {
    pub yields: bool,
}

/// A join can try pairs for minutes and give no row. A call of ours asks whether the statement must stop.
fn stoppable(filter: &JoinFilter, config: &ConfigOptions) -> Result<Option<JoinFilter>> {
    let call = ScalarFunctionExpr::try_new(
        OPAQUE.udf(),
        vec![filter.expression().clone()],
        filter.schema(),
        config.clone().into(),
    )?;
    Ok(Some(JoinFilter::new(Arc::new(call), filter.column_indices().to_vec(), filter.schema().clone())))
}

impl Bounds {
    fn probed_in_slices(&self, join: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let mut is_right = false;
        let sliced = |side| {
            let is_probed = std::mem::replace(&mut is_right, true) && self.yields;
            Ok(if is_probed { Transformed::yes(YieldExec::over(side, Role::Probed)) } else { Transformed::no(side) })
        };
        join.map_children(sliced).data()
    }

    fn apply(&self, node: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        // A scan with deletion vectors refuses any node of ours below it.
        let is_scan = node.name() == "DeltaScanExec";
        let yields = self.yields && (is_scan || node.children().len() != 1 || node.is::<UnnestExec>());
        // That kind of window holds all its rows, and tells the pool nothing.
        let holds_input = node.is::<WindowAggExec>();
        let bounded = |child| {
            let child = self.apply(child, config)?;
            Ok(Transformed::yes(if holds_input { YieldExec::over(child, Role::Held) } else { child }))
        };
        let mut node = if is_scan { node } else { node.map_children(bounded).data()? };
        if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
            && let Some(filter) = join.filter()
        {
            node = self.probed_in_slices(Arc::new(
                NestedLoopJoinExecBuilder::from(join).with_filter(stoppable(filter, config)?).build()?,
            ))?;
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>()
            && let Some(filter) = join.filter()
        {
            node = self.probed_in_slices(join.builder().with_filter(stoppable(filter, config)?).build_exec()?)?;
        }
        if node.is::<NestedLoopJoinExec>() {
            let mut is_left = true;
            let once = |side| {
                Ok(Transformed::yes(if std::mem::take(&mut is_left) {
                    YieldExec::over(side, Role::Once)
                } else {
                    side
                }))
            };
            node = node.map_children(once).data()?;
        }
        Ok(if yields { YieldExec::over(node, Role::Plain) } else { node })
    }
}

impl PhysicalOptimizerRule for Bounds {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        self.apply(plan, config)
    }

    fn name(&self) -> &str {
        "Bounds"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct YieldExec {
    input: Arc<dyn ExecutionPlan>,
    role: Role,
    has_run: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Plain,
    /// Its rows count as held for as long as its stream is.
    Held,
    /// A join tries each of its rows against many.
    Probed,
    /// A join that is out of memory runs it again, to spill it. Many plans give fewer rows the second time.
    Once,
}

impl YieldExec {
    fn over(input: Arc<dyn ExecutionPlan>, role: Role) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { input, role, has_run: AtomicBool::new(false) })
    }
}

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
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let role = self.role;
        Ok(children.pop().map_or(self, |input| Self::over(input, role)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.role == Role::Once && self.has_run.swap(true, Ordering::Relaxed) {
            return resources_err!("The join does not fit.");
        }
        let held = (self.role == Role::Held).then(|| MemoryConsumer::new("Window").register(context.memory_pool()));
        let input = self.input.execute(partition, context)?;
        let (mut input, mut busy_since) = (if self.role == Role::Probed { in_slices(input) } else { input }, None);
        let batches = futures::stream::poll_fn(move |task| {
            let polled = if busy_since.get_or_insert_with(Instant::now).elapsed() > SLICE {
                task.waker().wake_by_ref();
                Poll::Pending
            } else {
                input.poll_next_unpin(task)
            };
            busy_since = busy_since.filter(|_| polled.is_ready());
            if let (Some(held), Poll::Ready(Some(Ok(batch)))) = (&held, &polled) {
                let bytes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
                // The window joins its batches into one, so it has each row twice.
                held.try_grow(2 * bytes.sum::<usize>())?;
            }
            polled
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

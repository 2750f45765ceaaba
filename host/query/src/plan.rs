//! A verified plan, which runs only once the statement is in the audit.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use lakewarden_audit::Audited;
use lakewarden_functions::errors::explain_error;
use lakewarden_interceptor::Verified;
use lakewarden_policies::Result;

/// ```no_run
/// async fn audited(plan: lakewarden_query::BoundPlan, audited: lakewarden_audit::Audited) {
///     plan.execute(audited).await;
/// }
/// ```
///
/// ```compile_fail,E0061
/// async fn unaudited(plan: lakewarden_query::BoundPlan) {
///     plan.execute().await;
/// }
/// ```
pub struct BoundPlan(pub(crate) Verified);

impl BoundPlan {
    pub fn plan(&self) -> &LogicalPlan {
        self.0.plan()
    }

    /// No optimizer can then widen its conditions. It is for the plans that pick the rows of a write.
    #[must_use]
    pub fn as_written(self) -> Self {
        Self(self.0.as_written())
    }

    #[must_use]
    pub(crate) fn with_spilling_joins(self) -> Self {
        Self(self.0.with_spilling_joins())
    }

    /// The types that its rows will have. It reads none of them.
    pub async fn schema(self) -> Result<SchemaRef> {
        Ok(self.0.physical().await?.schema())
    }

    pub async fn execute(self, _: Audited) -> Result<SendableRecordBatchStream> {
        self.0.execute().await
    }

    /// The optimized plan as text. It shows nothing of what is inside a barrier.
    pub fn logical_text(self, _: Audited) -> Result<String> {
        Ok(self.0.optimized()?.display_indent().to_string())
    }

    /// The logical and the physical plan as text. With a `task` it runs first, and the text has its metrics.
    pub async fn explain(self, _: Audited, task: Option<std::sync::Arc<TaskContext>>) -> Result<[String; 2]> {
        let (logical, physical) = self.0.explained().await?;
        let mut shown = DisplayableExecutionPlan::new(physical.as_ref());
        if let Some(task) = task {
            let batches = execute_stream(physical.clone(), task).map_err(explain_error)?;
            batches.try_for_each(|_| futures::future::ok(())).await.map_err(explain_error)?;
            shown = DisplayableExecutionPlan::with_metrics(physical.as_ref());
        }
        Ok([logical.display_indent().to_string(), shown.indent(true).to_string()])
    }
}

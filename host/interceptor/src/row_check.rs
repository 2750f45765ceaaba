//! Tests rows against conditions, outside any plan.

use datafusion::physical_expr::utils::collect_columns;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::physical_expr::PhysicalExpr;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::Result;

/// Tests new rows against the writer's row filters, or against a constraint.
pub struct RowCheck(pub Vec<Arc<dyn PhysicalExpr>>);

/// The positions of the columns that an expression reads.
pub fn columns_read(expression: &Arc<dyn PhysicalExpr>) -> BTreeSet<usize> {
    collect_columns(expression).iter().map(|column| column.index()).collect()
}

impl RowCheck {
    /// Those of each of its conditions.
    pub fn columns(&self) -> impl Iterator<Item = BTreeSet<usize>> {
        self.0.iter().map(columns_read)
    }

    pub fn passes(&self, rows: &RecordBatch) -> Result<bool> {
        Ok(self.first_failure(rows)?.is_none())
    }

    /// The position of a row for which a condition is false or NULL.
    pub fn first_failure(&self, rows: &RecordBatch) -> Result<Option<usize>> {
        for condition in &self.0 {
            let holds =
                condition.evaluate(rows).and_then(|value| value.into_array(rows.num_rows())).map_err(explain_error)?;
            match holds.as_boolean_opt() {
                Some(holds) if holds.true_count() == rows.num_rows() => {}
                Some(holds) => return Ok(holds.iter().position(|holds| holds != Some(true))),
                None => return Ok(Some(0)),
            }
        }
        Ok(None)
    }
}

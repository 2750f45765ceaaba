//! DataFusion 55 routes the filters of joins and top-k sorts by column name. With a name used twice, they drop wrong rows.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

use super::PhysicalRule;

/// Leaves such filters out of plans in which they could go astray.
#[derive(Debug)]
pub(super) struct WhereNamesDiffer(pub(super) PhysicalRule);

impl PhysicalOptimizerRule for WhereNamesDiffer {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let is_ambiguous = plan.exists(|node| Ok(repeats_a_name(node) || confuses_keys(node)))?;
        if is_ambiguous { Ok(plan) } else { self.0.optimize(plan, config) }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn repeats_a_name(node: &Arc<dyn ExecutionPlan>) -> bool {
    let (schema, mut seen) = (node.schema(), HashSet::new());
    !schema.fields().iter().all(|field| seen.insert(field.name()))
}

/// A semi join passes a filter on its key to the other side's column of that name, which may not be the key there.
fn confuses_keys(node: &Arc<dyn ExecutionPlan>) -> bool {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return false };
    let strays = |key: &Arc<dyn PhysicalExpr>, paired: &Arc<dyn PhysicalExpr>, side: &Arc<dyn ExecutionPlan>| {
        let namesake = key.downcast_ref::<Column>().and_then(|key| side.schema().index_of(key.name()).ok());
        namesake.is_some() && namesake != paired.downcast_ref::<Column>().map(Column::index)
    };
    join.on().iter().any(|(left, right)| match join.join_type() {
        JoinType::LeftSemi => strays(left, right, join.right()),
        JoinType::RightSemi => strays(right, left, join.left()),
        _ => false,
    })
}

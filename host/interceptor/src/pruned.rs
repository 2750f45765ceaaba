//! A table whose scan is told only of simple predicates, and is not trusted to apply them.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, Statistics};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::pushdown::is_safe;

/// A source has its own evaluator, and may differ from ours about NULL. It may skip files, and each row is still tested here.
#[derive(Debug)]
pub(crate) struct Pruned(pub(crate) Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for Pruned {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    fn statistics(&self) -> Option<Statistics> {
        self.0.statistics()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let (schema, offered) = (self.schema(), self.0.supports_filters_pushdown(filters)?);
        let open = vec![true; schema.fields().len()];
        let is_column = |expr: &Expr| matches!(expr, Expr::Column(_));
        let is_simple = |filter: &Expr| match filter {
            Expr::Not(flag) => is_column(flag),
            Expr::Like(test) => is_column(&test.expr) && test.pattern.as_literal().is_some(),
            other => is_column(other) || is_safe(other, &schema, &open),
        };
        let answer = |(filter, offered): (&&Expr, _)| match offered {
            TableProviderFilterPushDown::Exact | TableProviderFilterPushDown::Inexact if is_simple(filter) => {
                TableProviderFilterPushDown::Inexact
            }
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().zip(offered).map(answer).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.scan(session, projection, filters, limit).await
    }
}

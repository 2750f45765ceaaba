#![doc = include_str!("../README.md")]

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    TableProvider,
};
use datafusion::common::{DFSchema, ResolvedTableReference, Result, plan_datafusion_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, ident};
use datafusion::prelude::{SessionConfig, SessionContext};
use lakewarden_functions::errors::carry;
use lakewarden_interceptor::Guard;
pub use lakewarden_module::Policy;
use lakewarden_module::{Decision, Request};
use lakewarden_policies::sql::backticked;

/// A context whose tables are registered under the names that the policies know.
pub struct Governed {
    context: SessionContext,
    policy: Arc<Policy>,
    workspace: String,
    /// Plans filters and masks, so that the context's own functions and settings cannot change their meaning.
    plain: SessionState,
}

impl Governed {
    pub fn new(context: SessionContext, policy: impl Into<Arc<Policy>>) -> Self {
        let plain = SessionStateBuilder::new().with_config(SessionConfig::new()).with_default_features().build();
        Self { context, policy: policy.into(), workspace: "default".to_owned(), plain }
    }

    #[must_use]
    pub fn in_workspace(self, workspace: &str) -> Self {
        Self { workspace: workspace.to_owned(), ..self }
    }

    /// Runs a query for a principal whom you have authenticated. Any other statement is refused.
    pub async fn sql(&self, principal: &str, query: &str) -> Result<SendableRecordBatchStream> {
        let state = self.context.state();
        let (catalog, options) = (&state.config_options().catalog, &state.config_options().sql_parser);
        let statement = state.sql_to_statement(query, &options.dialect)?;
        // The query is planned in catalogs that hold nothing but its governed tables.
        let (mut guard, catalogs) = (Guard::new(state.clone()), Arc::new(MemoryCatalogProviderList::new()));
        for reference in state.resolve_table_references(&statement)? {
            let name = reference.resolve(&catalog.default_catalog, &catalog.default_schema);
            let decision = self.decide(principal, &name)?;
            let table = self.context.table_provider(name.clone()).await?;
            let (filter, outputs) = self.expressions(&decision, table.as_ref())?;
            register(&catalogs, &name, guard.govern(table, filter, outputs).map_err(carry)?)?;
        }
        let planner = SessionStateBuilder::new_from_existing(state.clone()).with_catalog_list(catalogs).build();
        guard.verify(planner.statement_to_plan(statement).await?).map_err(carry)?.execute().await.map_err(carry)
    }

    fn decide(&self, principal: &str, name: &ResolvedTableReference) -> Result<Decision> {
        let resource = [&name.catalog, &name.schema, &name.table].map(|part| backticked(part)).join(".");
        let decision = self
            .policy
            .decide(&Request::new(principal, "select", &resource).dialect("datafusion").workspace(&self.workspace));
        match decision.reasons.first() {
            _ if decision.allow => Ok(decision),
            reason => plan_err!("{principal} may not read {name}. {}", reason.map_or("", String::as_str)),
        }
    }

    fn expressions(&self, decision: &Decision, table: &dyn TableProvider) -> Result<(Option<Expr>, Vec<Expr>)> {
        let schema = DFSchema::try_from(table.schema())?;
        if let Some(missing) = decision.columns.iter().find(|column| !schema.has_column_with_unqualified_name(column)) {
            return plan_err!("The table lacks the column {missing:?}, so it is not the table that the policies know.");
        }
        let plan = |sql: &String| self.plain.create_logical_expr(sql, &schema);
        let output = |column: &String| {
            Ok(decision
                .masks
                .get(column)
                .map(plan)
                .transpose()?
                .map_or_else(|| ident(column), |mask| mask.alias(column)))
        };
        Ok((
            decision.row_filter.as_ref().map(plan).transpose()?,
            decision.columns.iter().map(output).collect::<Result<_>>()?,
        ))
    }
}

fn register(
    catalogs: &MemoryCatalogProviderList,
    name: &ResolvedTableReference,
    table: Arc<dyn TableProvider>,
) -> Result<()> {
    let catalog: Arc<dyn CatalogProvider> =
        catalogs.catalog(&name.catalog).unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
    catalogs.register_catalog(name.catalog.to_string(), catalog.clone());
    let schema = catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    catalog.register_schema(&name.schema, schema.clone())?;
    // A query can name one table in two ways.
    schema.deregister_table(&name.table)?;
    schema
        .register_table(name.table.to_string(), table)
        .map(drop)
        .map_err(|error| plan_datafusion_err!("{name}: {error}"))
}

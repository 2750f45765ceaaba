#![doc = include_str!("../README.md")]

mod columns;

use crate::columns::is_read;
use crate::columns::{normalized, require_columns, with_normal_timestamps};
use datafusion::common::DataFusionError;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::lit;
use lakewarden_interceptor::wasm_udf;
use lakewarden_sandbox::{Limits, Sandbox};
use lakewarden_sql::arrow_type;
use std::sync::{Arc, OnceLock};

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

/// Of the module's SQL, in which each view, lookup and filter adds levels. The parser's own limit is 50.
const MAX_NESTING: usize = 500;

/// A context whose tables are registered under the names that the policies know.
pub struct Governed {
    context: SessionContext,
    policy: Arc<Policy>,
    workspace: String,
    /// Plans filters and masks, so that the context's own functions and settings cannot change their meaning.
    plain: SessionState,
    sandbox: OnceLock<lakewarden_policies::Result<Sandbox>>,
}

/// What [`Governed::attach`] gives.
#[non_exhaustive]
pub struct Attached {
    /// Its catalogs hold nothing but the governed tables.
    pub context: SessionContext,
    /// What the principal may read, but the context lacks or DataFusion cannot govern, with the reason.
    pub left_out: Vec<(String, DataFusionError)>,
}

impl Governed {
    pub fn new(context: SessionContext, policy: impl Into<Arc<Policy>>) -> Self {
        let plain = SessionStateBuilder::new()
            .with_config(
                SessionConfig::new()
                    .set_str("datafusion.execution.time_zone", "UTC")
                    .set_usize("datafusion.sql_parser.recursion_limit", MAX_NESTING),
            )
            .with_default_features()
            .build();
        Self { context, policy: policy.into(), workspace: "default".to_owned(), plain, sandbox: OnceLock::new() }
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
            register(&catalogs, &name, self.governed(&mut guard, principal, &name).await?)?;
        }
        let planner = SessionStateBuilder::new_from_existing(state.clone()).with_catalog_list(catalogs).build();
        guard.verify(planner.statement_to_plan(statement).await?).map_err(carry)?.execute().await.map_err(carry)
    }

    /// Every table and view that the principal may read now, under its three-level name, for code that plans its own queries.
    pub async fn attach(&self, principal: &str) -> Result<Attached> {
        let listing = self.policy.decide(&Request::new(principal, "list_tables", "").workspace(&self.workspace));
        if !listing.allow {
            return plan_err!("{principal} may read nothing. {}", listing.reasons.join(" "));
        }
        let (state, catalogs, mut left_out) =
            (self.context.state(), Arc::new(MemoryCatalogProviderList::new()), Vec::new());
        let mut guard = Guard::new(state.clone());
        for table in listing.tables {
            let name = resolved(&table.parts);
            match self.governed(&mut guard, principal, &name).await {
                Ok(governed) => register(&catalogs, &name, governed)?,
                Err(error) => left_out.push((table.name, error)),
            }
        }
        let context = SessionStateBuilder::new_from_existing(state).with_catalog_list(catalogs).build().into();
        Ok(Attached { context, left_out })
    }

    async fn governed(
        &self,
        guard: &mut Guard,
        principal: &str,
        name: &ResolvedTableReference,
    ) -> Result<Arc<dyn TableProvider>> {
        let (own, mut decision) =
            (self.context.table_provider(name.clone()).await, self.decide(principal, name, &["lookups", "functions"]));
        // A view that the context has, and that is the same for everyone, is read as it is.
        if own.is_err() || decision.is_err() {
            decision = self.decide(principal, name, &["lookups", "views", "functions"]);
        }
        let decision = decision?;
        let planner = self.planner(&decision)?;
        let table = match &decision.query {
            Some(query) => self.run(planner.clone(), query, &decision).await?,
            None => with_normal_timestamps(own?, &decision)?,
        };
        let (filter, outputs) = expressions(&planner, &decision, table.as_ref())?;
        guard.govern(table, filter, outputs).map_err(carry)
    }

    /// With new instances of the decision's Wasm functions.
    fn planner(&self, decision: &Decision) -> Result<SessionState> {
        let context = SessionContext::from(self.plain.clone());
        for (name, function) in &decision.functions {
            let udf = || {
                let sandbox = self
                    .sandbox
                    .get_or_init(|| Sandbox::new(Limits::default(), None))
                    .as_ref()
                    .map_err(Clone::clone)?;
                let parameters = function.parameters.iter().map(|name| arrow_type(name)).collect::<Result<_, _>>()?;
                let (returns, code) = (arrow_type(&function.returns)?, || {
                    Ok(self.policy.function_code(&function.module).unwrap_or_default())
                });
                Ok(wasm_udf(
                    name.clone(),
                    sandbox.function(&function.module, code, &function.handler, &returns)?,
                    parameters,
                    returns,
                ))
            };
            context.register_udf(udf().map_err(carry)?);
        }
        Ok(context.state())
    }

    /// Plans the module's query where there is nothing but its sources.
    async fn run(&self, planner: SessionState, query: &str, decision: &Decision) -> Result<Arc<dyn TableProvider>> {
        let (catalogs, mut guard) = (Arc::new(MemoryCatalogProviderList::new()), Guard::new(self.context.state()));
        let defaults = planner.config_options().catalog.clone();
        for (name, source) in &decision.sources {
            let missing =
                |error| plan_datafusion_err!("The policies read {name}, which the context must have too. {error}");
            let table = self.context.table_provider(resolved(&source.parts)).await.map_err(missing)?;
            let schema = table.schema();
            require_columns(&schema, &source.columns, &source.types, |_| true)?;
            // A leaf of its own keeps the optimizer from trusting statistics that leave out NaN.
            let leaf = guard
                .govern(table, Some(lit(true)), source.columns.iter().map(|name| normalized(&schema, name)).collect())
                .map_err(carry)?;
            register(
                &catalogs,
                &resolved(&[defaults.default_catalog.clone(), defaults.default_schema.clone(), name.clone()]),
                leaf,
            )?;
        }
        let planner = SessionStateBuilder::new_from_existing(planner).with_catalog_list(catalogs).build();
        Ok(Arc::new(ViewTable::new(planner.create_logical_plan(query).await?, None)))
    }

    fn decide(&self, principal: &str, name: &ResolvedTableReference, features: &[&str]) -> Result<Decision> {
        let resource = [&name.catalog, &name.schema, &name.table].map(|part| backticked(part)).join(".");
        let decision = self.policy.decide(
            &Request::new(principal, "select", &resource)
                .dialect("datafusion")
                .features(features)
                .workspace(&self.workspace),
        );
        match decision.reasons.first() {
            _ if decision.allow => Ok(decision),
            reason => plan_err!("{principal} may not read {name}. {}", reason.map_or("", String::as_str)),
        }
    }
}

fn expressions(
    planner: &SessionState,
    decision: &Decision,
    table: &dyn TableProvider,
) -> Result<(Option<Expr>, Vec<Expr>)> {
    let schema = DFSchema::try_from(table.schema())?;
    require_columns(&table.schema(), &decision.columns, &decision.types, |name| is_read(decision, name))?;
    let plan = |sql: &String| planner.create_logical_expr(sql, &schema);
    let output = |column: &String| {
        Ok(decision.masks.get(column).map(plan).transpose()?.map_or_else(|| ident(column), |mask| mask.alias(column)))
    };
    Ok((
        decision.row_filter.as_ref().map(plan).transpose()?,
        decision.columns.iter().map(output).collect::<Result<_>>()?,
    ))
}

fn resolved([catalog, schema, table]: &[String; 3]) -> ResolvedTableReference {
    ResolvedTableReference {
        catalog: catalog.as_str().into(),
        schema: schema.as_str().into(),
        table: table.as_str().into(),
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

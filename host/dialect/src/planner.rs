use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, TableReference, plan_datafusion_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result as FusionResult;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::*;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::{NullOrdering, ParserOptions, PlannerContext, SqlToRel};
use lakewarden_functions::budget;
use lakewarden_functions::coercion::{coerce_expression, coerce_plan};
use lakewarden_functions::errors::{carry, explain_error};
use lakewarden_policies::sql::ast;
use lakewarden_policies::{FullName, Name, Parameter, Result};

use super::ansi::rewrite_all;
use super::array_order::ArrayOrder;
use super::hooks::Hooks;
use super::subqueries::Subqueries;
use super::{array_order, frames, short_dates};
use crate::generated::Generated;
use crate::optimizer::fold::Simplifier;
use crate::optimizer::{Optimization, analyzer_rules};
use crate::references::too_large;
use crate::registry::REGISTRY;
use crate::relations::Relations;
use crate::relations::using::UsingJoins;
use crate::syntax::lower::lower;
use crate::time_zone::{self, SessionZone};

/// How many nodes a plan may have.
const MAX_STEPS: usize = 50_000;

/// What the names in a tree mean, keyed as they were written. Nothing else resolves.
#[derive(Clone, Default)]
pub struct Names {
    pub relations: HashMap<FullName, LogicalPlan>,
    pub functions: HashMap<FullName, Arc<ScalarUDF>>,
    /// Those of each function, for named arguments and defaults.
    pub parameters: HashMap<FullName, Vec<Parameter>>,
    /// How the columns were declared, by their lower case. `struct(*)` names its fields so.
    pub spellings: HashMap<String, String>,
    pub array_order: ArrayOrder,
    pub time_zone: SessionZone,
}

/// Plans one statement. It has no catalog: relations come only from [`Names`].
#[derive(Clone)]
pub struct Planner {
    state: Arc<SessionState>,
}

impl Planner {
    pub fn new(runtime: Arc<RuntimeEnv>) -> Self {
        Self::with_rules(runtime, Optimization::Full, None)
    }

    /// `last_rule` also reaches the plans inside leaves.
    pub fn with_rules(
        runtime: Arc<RuntimeEnv>,
        optimization: Optimization,
        last_rule: Option<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
    ) -> Self {
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let options = config.options_mut();
        options.execution.time_zone = Some("UTC".to_owned());
        options.execution.enable_ansi_mode = true;
        // Rewritten expressions may be nullable where the originals were not.
        options.execution.skip_physical_aggregate_schema_check = true;
        // In Spark, a LIMIT keeps the first rows of a sorted subquery or view.
        options.sql_parser.enable_subquery_sort_elimination = false;
        // It skips rows that a second aggregate, over an expression, still needs.
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        let builder = SessionStateBuilder::new()
            .with_analyzer_rules(analyzer_rules())
            .with_optimizer_rules(optimization.logical_rules())
            .with_physical_optimizer_rules(optimization.physical_rules())
            .with_config(config)
            .with_runtime_env(runtime)
            // Scalar functions come from `REGISTRY`. Registering them here too would cost each statement a millisecond.
            .with_expr_planners(SessionStateDefaults::default_expr_planners())
            .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
            .with_table_function_list(SessionStateDefaults::default_table_functions());
        let mut state = last_rule.into_iter().fold(builder, SessionStateBuilder::with_physical_optimizer_rule).build();
        state.mark_start_execution();
        Self { state: Arc::new(state) }
    }

    pub fn state(&self) -> &Arc<SessionState> {
        &self.state
    }

    /// The plan of a query, with its final types.
    pub fn query(&self, mut query: Box<ast::Query>, names: &Names) -> Result<LogicalPlan> {
        let context = Context::new(self, names, lower(&mut query, names)?);
        let plan = context.sql_to_rel().sql_statement_to_plan(ast::Statement::Query(query));
        let plan = plan
            .and_then(|plan| within_budget(&plan).map(|()| plan))
            .and_then(|plan| array_order::check(plan, names))
            .and_then(frames::count_in_days)
            .and_then(coerce_plan)
            .and_then(|plan| time_zone::apply(plan, &names.time_zone))
            .map_err(explain_error)?;
        short_dates::check(&plan, names).map_err(explain_error)?;
        self.check_subqueries(&plan).map(|()| plan)
    }

    /// Fails for a subquery that cannot become a join. Inside a leaf, the cause would be withheld.
    pub fn check_subqueries(&self, plan: &LogicalPlan) -> Result<()> {
        let mut is_correlated = false;
        let walk = plan.apply_with_subqueries(|node| {
            is_correlated |= node.contains_outer_reference();
            Ok(TreeNodeRecursion::Continue)
        });
        let joined = |_| {
            if is_correlated { Subqueries.analyze(plan.clone(), self.state.config_options()).map(drop) } else { Ok(()) }
        };
        walk.and_then(joined).map_err(explain_error)
    }

    /// An expression over the columns of `schema`, with its final type.
    pub fn expression(&self, mut expr: ast::Expr, schema: &DFSchemaRef, names: &Names) -> Result<Expr> {
        let context = Context::new(self, names, lower(&mut expr, names)?);
        let expr = context.sql_to_rel().sql_to_expr(expr, schema, &mut PlannerContext::new());
        let zoned = |expr| names.time_zone.expression(expr, schema);
        expr.and_then(|expr| coerce_expression(expr, schema)).and_then(zoned).map_err(explain_error)
    }

    /// Gives an expression Spark's casts and comparisons, and folds its constants. Nothing else about it changes.
    pub fn fold(&self, expr: Expr, schema: &DFSchemaRef) -> FusionResult<Expr> {
        let expr = rewrite_all(coerce_expression(expr, schema)?, schema)?;
        Simplifier::new(&self.state, schema.clone(), Optimization::None).simplify(expr)
    }
}

/// A plan shares each CTE and view among its uses, and every later pass works on each use apart.
pub(crate) fn within_budget(plan: &LogicalPlan) -> FusionResult<()> {
    let mut steps = 0;
    plan.apply_with_subqueries(|_| {
        steps += 1;
        if steps > MAX_STEPS { Err(carry(too_large())) } else { budget::check().map(|()| TreeNodeRecursion::Continue) }
    })
    .map(drop)
}

struct Context<'a> {
    planner: &'a Planner,
    names: &'a Names,
    hooks: Vec<Arc<dyn ExprPlanner>>,
    relations: [Arc<dyn RelationPlanner>; 2],
}

impl<'a> Context<'a> {
    fn new(planner: &'a Planner, names: &'a Names, joins: UsingJoins) -> Self {
        let hooks = [Arc::new(Hooks) as _].into_iter().chain(planner.state.expr_planners().iter().cloned());
        Self {
            planner,
            names,
            hooks: hooks.collect(),
            relations: [Arc::new(joins), Arc::new(Relations::new(names.spellings.clone()))],
        }
    }

    fn sql_to_rel(&self) -> SqlToRel<'_, Self> {
        // Names are in lower case already, in every script.
        let options = ParserOptions::new().with_enable_ident_normalization(false);
        SqlToRel::new_with_options(self, options.with_default_null_ordering(NullOrdering::NullsMin))
    }
}

/// DataFusion inlines such a source, so the verifier sees the plan inside.
fn inlined(plan: LogicalPlan) -> Arc<dyn TableSource> {
    provider_as_source(Arc::new(ViewTable::new(plan, None)))
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> FusionResult<Arc<dyn TableSource>> {
        let parts = name.to_vec().iter().map(|part| Name::new(part)).collect::<Result<_>>().map_err(carry)?;
        let plan = self.names.relations.get(&FullName(parts)).cloned();
        plan.map(inlined).ok_or_else(|| plan_datafusion_err!("The name {name} is not in scope here."))
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> FusionResult<Arc<dyn TableSource>> {
        let state = &self.planner.state;
        let function = state.table_functions().get(name).filter(|_| matches!(name, "range" | "generate_series"));
        let function = function.ok_or_else(|| plan_datafusion_err!("There is no table function named {name}."))?;
        let no_columns = Arc::new(DFSchema::empty());
        let constant = |argument: Expr| match argument.get_type(&no_columns)?.is_integer() {
            true => self.planner.fold(cast(argument, DataType::Int64), &no_columns),
            false => self.planner.fold(argument, &no_columns),
        };
        let arguments = arguments.into_iter().map(constant).collect::<FusionResult<Vec<_>>>()?;
        let call = datafusion::catalog::TableFunctionArgs::new(&arguments, state.as_ref());
        let series = function.create_table_provider_with_args(call)?;
        let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(Generated(series))), None)?;
        Ok(inlined(if name == "range" { scan.project([col("value").alias("id")])?.build()? } else { scan.build()? }))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> FusionResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema)) as Arc<dyn TableProvider>))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.hooks
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Hooks))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        match REGISTRY.scalar.get(name) {
            Some(function) => {
                let configured = function.inner().with_updated_config(self.options());
                Some(configured.map_or_else(|| function.clone(), Arc::new))
            }
            None => self.names.functions.get(&FullName::parse(name).ok()?).cloned(),
        }
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        REGISTRY.higher_order.get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        REGISTRY.aggregate.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        REGISTRY.window.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.planner.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}

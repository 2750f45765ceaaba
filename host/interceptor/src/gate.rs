use datafusion::physical_expr::PhysicalExpr;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as FusionResult;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarUDF, Volatility, cast};
use lakewarden_dialect::{Names, Planner, SessionZone};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::lengths::{DECLARED_TYPE, with_padding};
use lakewarden_functions::scalar::native::OPAQUE;
use lakewarden_policies::sql::ast;
use lakewarden_policies::*;
use lakewarden_sql::{arrow_type, sql_type};

use super::function::{Body, SqlFunction, parameter_schema};
use super::passage::Passage;
use super::policy::{Binder, Policy, raw, raw_column};
use super::pruned::Pruned;
use super::pushdown::has_inexact_statistics;
use super::verify::{Verified, verify};
use crate::access::{Access, CallersOwn, Unrestricted};
use crate::barrier::SecurityBarrier;
use crate::row_check::RowCheck;

/// The one door to data for one statement. It hands out governed plans, and verifies the whole.
pub struct Gate {
    planner: Planner,
    /// Providers that the caller may read as they are.
    cleared: Mutex<Vec<Arc<dyn TableProvider>>>,
    hides: AtomicBool,
    restricts: AtomicBool,
}

/// What a leaf stands for.
enum Content {
    Table(Arc<dyn TableProvider>),
    View(LogicalPlan),
}

struct Protection {
    filters: Vec<Policy>,
    masks: BTreeMap<usize, Policy>,
}

impl Gate {
    pub fn new(planner: Planner) -> Self {
        Self { planner, cleared: Mutex::default(), hides: AtomicBool::new(false), restricts: AtomicBool::new(false) }
    }

    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// Whether anything handed out so far keeps something from the caller.
    pub fn hides_anything(&self) -> bool {
        self.hides.load(Ordering::Relaxed)
    }

    /// Whether a filter or mask is part of anything handed out so far.
    pub fn restricts_anything(&self) -> bool {
        self.restricts.load(Ordering::Relaxed)
    }

    pub fn verify(&self, plan: LogicalPlan) -> Result<Verified> {
        Verified::new(plan, &self.cleared(), self.planner.state())
    }

    fn cleared(&self) -> Vec<Arc<dyn TableProvider>> {
        self.cleared.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The table as the caller may see it, with columns named in lower case.
    pub fn govern_table(&self, access: &Access, provider: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let provider: Arc<dyn TableProvider> = Arc::new(Pruned(provider));
        let source = provider_as_source(provider.clone());
        let scan = LogicalPlanBuilder::scan(reference(access.grant().verdict().object()), source, None)
            .and_then(|scan| scan.build());
        let (mut plan, stored) = (scan.and_then(fold_columns).map_err(explain_error)?, provider.schema());
        let protection = self.protection(access, &columns_of(&plan))?;
        if protection.is_empty() {
            self.cleared.lock().unwrap_or_else(PoisonError::into_inner).push(provider);
        } else {
            plan = self.protect(access, plan, protection, Content::Table(provider))?;
        }
        with_padding(plan, &stored).map_err(explain_error)
    }

    pub fn callers_own(&self, provider: Arc<impl CallersOwn>) -> Result<LogicalPlan> {
        let scan = LogicalPlanBuilder::scan("rows", provider_as_source(provider.clone()), None);
        self.cleared.lock().unwrap_or_else(PoisonError::into_inner).push(provider);
        scan.and_then(|scan| scan.build()).and_then(fold_columns).map_err(explain_error)
    }

    /// A view as the caller may see it. `sealed` makes it a leaf, for a caller who cannot read its sources.
    pub fn govern_view(&self, access: &Access, plan: LogicalPlan, sealed: bool) -> Result<LogicalPlan> {
        let view = access.grant().verdict().object();
        let mut plan = fold_columns(plan).map_err(explain_error)?;
        let protection = self.protection(access, &columns_of(&plan))?;
        let content = Content::View(plan.clone());
        plan = match sealed {
            true => self.leaf(reference(view), plan, view.to_string(), &content, Vec::new())?,
            // Lineage finds the view by this name.
            false => LogicalPlanBuilder::from(plan)
                .alias(reference(view))
                .and_then(|plan| plan.build())
                .map_err(explain_error)?,
        };
        if protection.is_empty() { Ok(plan) } else { self.protect(access, plan, protection, content) }
    }

    /// The rows that a function gives, as a leaf, for a caller who cannot read its sources.
    pub fn seal_rows(&self, function: &Securable, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = fold_columns(plan).map_err(explain_error)?;
        // With three parts, lineage would take it for a table.
        let name = TableReference::partial("function", function.name.as_str());
        self.leaf(name, plan.clone(), function.to_string(), &Content::View(plan), Vec::new())
    }

    /// Checks that the filters and masks fit these columns, and says whether any is left once folded.
    pub fn is_restricted(
        &self,
        restrictions: &Restrictions,
        names: &BTreeMap<String, Names>,
        columns: &Schema,
    ) -> Result<bool> {
        Ok(!self.bind(&[restrictions], names, &folded(columns))?.is_empty())
    }

    /// Whether a filter or mask is left for anyone who is restricted, once their identity is folded in.
    pub fn restricts_anyone(&self, access: &Access, columns: &Schema) -> Result<bool> {
        for restrictions in access.restrictions().into_iter().filter(|restrictions| !restrictions.is_empty()) {
            if self.is_restricted(restrictions, &access.names, columns)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if the access [restricts anyone](Gate::restricts_anyone).
    pub fn unrestricted(&self, access: Access, columns: &Schema) -> Result<Option<Unrestricted>> {
        Ok((!self.restricts_anyone(&access, columns)?).then(|| Unrestricted::new(access)))
    }

    /// For rows that have the table's columns, in its order.
    pub fn row_check(&self, access: &Access, columns: &Schema) -> Result<RowCheck> {
        let columns = folded(columns);
        let raw_fields = columns.iter().enumerate().map(|(position, field)| field.clone().with_name(raw(position)));
        let schema = DFSchema::try_from(Schema::new(raw_fields.collect::<Vec<_>>())).map_err(explain_error)?;
        let compile = |filter: Policy| {
            self.verify_body(&filter.body)?;
            let call = self.sealed_call(filter, "row filter");
            call.and_then(|call| self.planner.state().create_physical_expr(call, &schema)).map_err(explain_error)
        };
        self.protection(access, &columns)?.filters.into_iter().map(compile).collect::<Result<_>>().map(RowCheck)
    }

    /// A table's constraint, for rows that have its columns, in its order. It can name nothing else.
    pub fn constraint(&self, condition: ast::Expr, columns: &Schema, time_zone: SessionZone) -> Result<RowCheck> {
        Ok(RowCheck(vec![self.computed(condition, columns, time_zone, None)?]))
    }

    /// As [`Gate::constraint`]. With a type, it is the value of a generated column.
    pub fn computed(
        &self,
        condition: ast::Expr,
        columns: &Schema,
        time_zone: SessionZone,
        of_type: Option<&DataType>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        // New rows have no padding, so a comparison must not add any.
        let bare: Vec<_> = folded(columns).into_iter().map(|field| field.with_metadata(Default::default())).collect();
        let schema = Arc::new(DFSchema::try_from(Schema::new(bare)).map_err(explain_error)?);
        let mut condition =
            self.planner.expression(condition, &schema, &Names { time_zone: time_zone.clone(), ..Names::default() })?;
        let own = condition.get_type(&schema).map_err(explain_error)?;
        if let Some(wanted) = of_type.filter(|wanted| **wanted != own) {
            condition = time_zone.cast(condition, &own, wanted).map_err(explain_error)?;
        }
        let varies = |expr: &Expr| match expr {
            Expr::ScalarFunction(call) => Ok(call.func.signature().volatility != Volatility::Immutable),
            _ => Ok(false),
        };
        if of_type.is_none() && own != DataType::Boolean {
            bail!(InvalidQuery, "A constraint must be true or false for each row.");
        } else if condition.exists(varies).map_err(explain_error)? {
            bail!(
                InvalidQuery,
                "A constraint must give the same answer every time, so it cannot use the time or chance."
            );
        }
        let compiled = self
            .planner
            .fold(condition, &schema)
            .and_then(|condition| self.planner.state().create_physical_expr(condition, &schema));
        compiled.map_err(explain_error)
    }

    /// By its position, each column that is masked for the caller, with the columns that its mask reads.
    pub fn masks(&self, access: &Access, columns: &Schema) -> Result<BTreeMap<usize, Vec<usize>>> {
        let columns = folded(columns);
        let position = |name: &Name| columns.iter().position(|column| column.name() == name.as_str());
        let masks = self.protection(access, &columns)?.masks.into_iter();
        Ok(masks.map(|(own, mask)| (own, mask.restriction.columns().filter_map(position).collect())).collect())
    }

    /// A user's function, and the SQL type that it returns. `sealed` is as for a view.
    pub fn function(
        &self,
        function: &Securable,
        body: ast::Expr,
        names: &Names,
        sealed: bool,
    ) -> Result<(Arc<ScalarUDF>, String)> {
        let (definition, parameters) = signature(function)?;
        let mut expr = self.planner.expression(body, &parameters, names)?;
        let inferred = expr.get_type(&parameters).map_err(explain_error)?;
        let returns = if definition.returns.is_empty() { sql_type(&inferred) } else { definition.returns.clone() };
        let declared = arrow_type(&returns)?;
        expr.clone().cast_to(&declared, &parameters).map_err(explain_error)?;
        expr = (if inferred == declared { Ok(expr) } else { names.time_zone.cast(expr, &inferred, &declared) })
            .and_then(|expr| self.planner.fold(expr, &parameters))
            .map_err(explain_error)?;
        let body = Body { parameters, expr };
        self.verify_body(&body)?;
        self.hides.fetch_or(sealed, Ordering::Relaxed);
        let udf =
            SqlFunction::udf(&function.full_name().plain(), body, sealed.then(|| function.to_string()), &self.planner);
        Ok((Arc::new(udf.map_err(explain_error)?), returns))
    }

    /// Fails for a new function with a subquery that could not run. At a reader's query the cause would be withheld.
    pub fn check_subqueries(&self, function: &Securable, body: ast::Expr, names: &Names) -> Result<()> {
        let (_, parameters) = signature(function)?;
        let expr = self.planner.expression(body, &parameters, names)?;
        self.planner.check_subqueries(&Body { parameters, expr }.plan().map_err(explain_error)?)
    }

    /// A body runs apart from the statement's plan, so it is verified apart.
    fn verify_body(&self, body: &Body) -> Result<()> {
        verify(&body.plan().map_err(explain_error)?, &self.cleared())
    }

    fn protection(&self, access: &Access, columns: &[Field]) -> Result<Protection> {
        if !matches!(access.grant().verdict().privilege(), Privilege::Select | Privilege::Modify) {
            bail!(PermissionDenied, "{} gives no rows.", access.grant().verdict().privilege());
        }
        self.bind(&access.restrictions(), &access.names, columns)
    }

    fn bind(
        &self,
        restrictions: &[&Restrictions],
        names: &BTreeMap<String, Names>,
        columns: &[Field],
    ) -> Result<Protection> {
        let (binder, no_names) = (Binder { planner: &self.planner, columns }, Names::default());
        let names_in = |restriction: &Restriction| names.get(&restriction.name).unwrap_or(&no_names);
        let mut found = Protection { filters: Vec::new(), masks: BTreeMap::new() };
        for filter in restrictions.iter().flat_map(|each| &each.filters) {
            if !found.filters.iter().any(|known| known.restriction.same_as(filter)) {
                found.filters.extend(binder.filter(filter, names_in(filter))?);
            }
        }
        found.filters.sort_by_key(|filter| filter.restriction.scope);
        for Mask { column, with } in restrictions.iter().flat_map(|each| &each.masks) {
            let Some(mask) = binder.mask(column, with, names_in(with))? else { continue };
            let known = found.masks.entry(binder.column(column)?.0).or_insert_with(|| mask.clone());
            let same = known.restriction.same_as(with)
                || (known.body.expr == mask.body.expr && known.arguments == mask.arguments);
            if !same {
                bail!(
                    PolicyConflict,
                    "The column {column} is masked in one way for you and in another for the owner of the view or function that reads it."
                );
            }
        }
        Ok(found)
    }

    /// Each filter gets a leaf of its own, so a narrower one never runs on rows that a wider one hides.
    fn protect(
        &self,
        access: &Access,
        source: LogicalPlan,
        Protection { filters, masks }: Protection,
        content: Content,
    ) -> Result<LogicalPlan> {
        self.restricts.store(true, Ordering::Relaxed);
        let (relation, columns) = (access.grant().verdict().object(), columns_of(&source));
        let raws = || (0..columns.len()).map(raw_column);
        let renamed = source
            .schema()
            .columns()
            .into_iter()
            .enumerate()
            .map(|(position, column)| Expr::Column(column).alias(raw(position)));
        let mut plan = LogicalPlanBuilder::from(source).project(renamed).map_err(explain_error)?;
        let mut code = Vec::new();
        for filter in filters {
            // What is left of a rule cannot fail, so rules share a leaf.
            if let Some(wider) = code.pop().filter(|_| filter.restriction.function.is_some()) {
                plan = self
                    .leaf(reference(relation), plan.build().map_err(explain_error)?, wider, &content, Vec::new())?
                    .into();
            }
            code.push(format!("row filter {}", filter.restriction.name));
            plan = with_parameters(plan, raws(), &filter)
                .and_then(|plan| plan.filter(filter.body.expr)?.project(raws()))
                .map_err(explain_error)?;
        }

        let (mut outputs, mut carried): (Vec<_>, Vec<_>) = (raws().collect(), raws().collect());
        let passage = |position| {
            let Some(mask) = masks.get(&position) else { return (Passage::Unchanged, Vec::new()) };
            let read = mask
                .restriction
                .columns()
                .filter_map(|name| columns.iter().position(|column| column.name() == name.as_str()));
            let step = if mask.body.can_return(0) { Passage::PartlyUnchanged } else { Passage::Masked };
            (step, read.filter(|other| *other != position).collect())
        };
        let passages = (0..columns.len()).map(passage).collect();
        for (position, mask) in masks {
            let masked = if mask.body.reads_tables() {
                // Joined in the plan rather than run for each batch.
                code.push(format!("mask {}", mask.restriction.name));
                let name = format!("__masked_{position}");
                let computed = carried.iter().cloned().chain([mask.body.expr.clone().alias(&name)]);
                plan = with_parameters(plan, carried.iter().cloned(), &mask)
                    .and_then(|plan| plan.project(computed))
                    .map_err(explain_error)?;
                carried.push(datafusion::logical_expr::ident(&name));
                datafusion::logical_expr::ident(name)
            } else if matches!(mask.body.expr, Expr::Literal(..)) {
                // The raw column is then not read at all.
                mask.body.expr
            } else {
                self.sealed_call(mask, "mask").map_err(explain_error)?
            };
            if let Some(output) = outputs.get_mut(position) {
                *output = masked;
            }
        }
        let outputs = outputs.into_iter().zip(&columns).map(|(output, column)| output.alias(column.name()));
        let plan = plan.project(outputs).and_then(|plan| plan.build()).map_err(explain_error)?;
        let code = if code.is_empty() { "read of a masked table".to_owned() } else { code.join(" or the ") };
        self.leaf(reference(relation), plan, code, &content, passages)
    }

    /// A call that the optimizer cannot take apart, and whose failure names it.
    fn sealed_call(&self, policy: Policy, role: &str) -> FusionResult<Expr> {
        let name = policy.restriction.name;
        Ok(SqlFunction::udf(&name, policy.body, Some(format!("{role} {name}")), &self.planner)?.call(policy.arguments))
    }

    fn leaf(
        &self,
        name: TableReference,
        inside: LogicalPlan,
        code: String,
        content: &Content,
        passages: Vec<(Passage, Vec<usize>)>,
    ) -> Result<LogicalPlan> {
        let (raw, view) = match content {
            Content::Table(provider) => (Some(provider.clone()), None),
            Content::View(plan) => (None, Some(plan.clone())),
        };
        verify(&inside, &self.cleared().into_iter().chain(raw).collect::<Vec<_>>())?;
        self.hides.store(true, Ordering::Relaxed);
        let mut leaf = SecurityBarrier::new(inside, code, self.planner.state().clone(), view);
        leaf.passages = passages;
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(leaf)), None)
            .and_then(|scan| scan.build())
            .map_err(explain_error)
    }
}

impl Protection {
    fn is_empty(&self) -> bool {
        self.filters.is_empty() && self.masks.is_empty()
    }
}

fn signature(function: &Securable) -> Result<(&Function, DFSchemaRef)> {
    let Details::Function(definition) = &function.details else {
        bail!(InvalidQuery, "The {function} is not a function.")
    };
    if definition.result_columns().is_some() {
        bail!(InvalidQuery, "The {function} gives rows. Call it after FROM.");
    }
    let field =
        |parameter: &Parameter| Ok(Field::new(parameter.name.as_str(), arrow_type(&parameter.data_type)?, true));
    let fields = definition.parameters.iter().map(field).collect::<Result<_>>()?;
    Ok((definition, parameter_schema(function.name.as_str(), fields).map_err(explain_error)?))
}

fn with_parameters(
    plan: LogicalPlanBuilder,
    keep: impl Iterator<Item = Expr>,
    policy: &Policy,
) -> FusionResult<LogicalPlanBuilder> {
    let parameters = policy.body.parameters.iter().zip(&policy.arguments);
    let parameters = parameters
        .map(|((qualifier, field), argument)| argument.clone().alias_qualified(qualifier.cloned(), field.name()));
    plan.project(keep.chain(parameters))
}

fn reference(relation: &Securable) -> TableReference {
    match relation.full_name().0.as_slice() {
        [catalog, schema, table] => TableReference::full(catalog.as_str(), schema.as_str(), table.as_str()),
        _ => TableReference::bare(relation.name.as_str()),
    }
}

fn columns_of(plan: &LogicalPlan) -> Vec<Field> {
    folded(plan.schema().as_arrow())
}

fn folded(schema: &Schema) -> Vec<Field> {
    let fold = |field: &FieldRef| {
        let declared = field.metadata().clone().into_iter().filter(|(key, _)| key == DECLARED_TYPE);
        Field::new(field.name().to_lowercase(), field.data_type().clone(), true).with_metadata(declared.collect())
    };
    schema.fields().iter().map(fold).collect()
}

/// Names columns in lower case, unpacks dictionaries, whose values outlive a filter, and hides unsound statistics.
fn fold_columns(plan: LogicalPlan) -> FusionResult<LogicalPlan> {
    let is_folded = |field: &Field| {
        let is_plain =
            !matches!(field.data_type(), DataType::Dictionary(..)) && !has_inexact_statistics(field.data_type());
        is_plain && *field.name() == field.name().to_lowercase()
    };
    if plan.schema().fields().iter().all(|field| is_folded(field)) {
        return Ok(plan);
    }
    let columns = plan.schema().iter().map(|(qualifier, field)| {
        let column = Expr::from((qualifier, field));
        match field.data_type() {
            DataType::Dictionary(_, values) => cast(column, (**values).clone()),
            inexact if has_inexact_statistics(inexact) => OPAQUE.call([column]),
            _ => column,
        }
        .alias(field.name().to_lowercase())
    });
    LogicalPlanBuilder::from(plan.clone()).project(columns.collect::<Vec<_>>())?.build()
}

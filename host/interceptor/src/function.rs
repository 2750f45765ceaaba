//! A SQL function as a DataFusion function.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::compute::{can_cast_types, cast as cast_array, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, exec_err, plan_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, *,
};
use datafusion::physical_expr::PhysicalExpr;
use lakewarden_dialect::{Planner, SQL_FUNCTION, has_subquery};
use lakewarden_functions::errors::carry;
use lakewarden_sql::sql_type;

use super::as_written;
use crate::barrier_exec::{failure, redact};

/// Keeps a row's answer beside it through the joins of a subquery.
const ROW: &str = "__row";

/// A planned expression over named parameters.
#[derive(Clone)]
pub(crate) struct Body {
    pub(crate) parameters: DFSchemaRef,
    pub(crate) expr: Expr,
}

impl Body {
    pub(crate) fn reads_tables(&self) -> bool {
        has_subquery(&self.expr)
    }

    /// Whether it can give a parameter's value as it is, as `IF(region = 'EU', v, '***')` does.
    pub(crate) fn can_return(&self, parameter: usize) -> bool {
        let mut results = vec![&self.expr];
        while let Some(result) = results.pop() {
            match result {
                Expr::Column(column) if self.parameters.maybe_index_of_column(column) == Some(parameter) => {
                    return true;
                }
                Expr::ScalarSubquery(query) if !query.outer_ref_columns.is_empty() => return true,
                Expr::Cast(cast) => results.push(&cast.expr),
                Expr::Case(case) => {
                    // To give NULL for NULL shows nothing.
                    let is_it = |value: &Expr| {
                        value.try_as_col().and_then(|column| self.parameters.maybe_index_of_column(column))
                            == Some(parameter)
                    };
                    let branches = case
                        .when_then_expr
                        .iter()
                        .filter(|(test, _)| !matches!(&**test, Expr::IsNull(value) if is_it(value)));
                    let takes_all = case
                        .when_then_expr
                        .iter()
                        .any(|(test, _)| matches!(&**test, Expr::IsNotNull(value) if is_it(value)));
                    results.extend(
                        branches.map(|(_, then)| &**then).chain(case.else_expr.as_deref().filter(|_| !takes_all)),
                    )
                }
                Expr::ScalarFunction(call) => {
                    let inner = call.func.inner().downcast_ref::<SqlFunction>();
                    let passes =
                        |position| inner.map_or(call.name() == "coalesce", |inner| inner.body.can_return(position));
                    results.extend(
                        call.args.iter().enumerate().filter(|(position, _)| passes(*position)).map(|(_, value)| value),
                    )
                }
                _ => {}
            }
        }
        false
    }

    /// The body over a row that stands for its arguments, to be checked and not run.
    pub(crate) fn plan(&self) -> Result<LogicalPlan> {
        let row = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: self.parameters.clone() });
        LogicalPlanBuilder::from(row).project([self.expr.clone()])?.build()
    }

    /// Puts expressions in the place of parameters, outside subqueries.
    pub(crate) fn substitute(&self, argument: impl Fn(usize) -> Option<Expr>) -> Result<Expr> {
        let replace = |expr: Expr| {
            let position = expr.try_as_col().and_then(|column| self.parameters.maybe_index_of_column(column));
            Ok(position.and_then(&argument).map_or(Transformed::no(expr), Transformed::yes))
        };
        self.expr.clone().transform_up(replace).data()
    }
}

pub(crate) struct SqlFunction {
    name: String,
    pub(crate) body: Body,
    returns: DataType,
    signature: Signature,
    /// Set when the caller may not see inside: it names the code in the fixed text of a failure.
    sealed_as: Option<String>,
    planner: Planner,
    compiled: OnceLock<Arc<dyn PhysicalExpr>>,
}

impl SqlFunction {
    pub(crate) fn udf(name: &str, body: Body, sealed_as: Option<String>, planner: &Planner) -> Result<ScalarUDF> {
        // Volatile keeps the optimizer from running it, or from moving it.
        let opaque = sealed_as.is_some() || body.reads_tables() || body.expr.is_volatile();
        let volatility = if opaque { Volatility::Volatile } else { Volatility::Stable };
        let signature = match body.parameters.fields().len() {
            0 => Signature::nullary(volatility),
            _ => Signature::user_defined(volatility),
        };
        let returns = body.expr.get_type(&body.parameters)?;
        let (name, planner) = (name.to_owned(), planner.clone());
        Ok(ScalarUDF::new_from_impl(Self {
            name,
            body,
            returns,
            signature,
            sealed_as,
            planner,
            compiled: OnceLock::new(),
        }))
    }

    fn evaluate(&self, arguments: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.body.parameters.inner().clone(), arguments, &options)?;
        let values = if self.body.reads_tables() {
            self.query(&batch)?
        } else {
            let compiled = match self.compiled.get() {
                Some(compiled) => compiled,
                None => {
                    let compiled =
                        self.planner.state().create_physical_expr(self.body.expr.clone(), &self.body.parameters)?;
                    self.compiled.get_or_init(|| compiled)
                }
            };
            compiled.evaluate(&batch)?.into_array(rows)?
        };
        Ok(cast_array(&values, &self.returns)?)
    }

    /// Runs the body as a query of its own, so that nothing of the caller's can be pushed into it.
    fn query(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let fields = batch
            .schema()
            .fields()
            .iter()
            .cloned()
            .chain([Arc::new(Field::new(ROW, DataType::UInt64, false))])
            .collect::<Vec<_>>();
        let numbers = Arc::new(UInt64Array::from_iter_values(0..batch.num_rows() as u64));
        let numbered = RecordBatch::try_new(Arc::new(Schema::new(fields)), [batch.columns(), &[numbers]].concat())?;
        let source = provider_as_source(Arc::new(MemTable::try_new(numbered.schema(), vec![vec![numbered]])?));
        let qualifier = self.body.parameters.iter().find_map(|(qualifier, _)| qualifier.cloned());
        let plan = LogicalPlanBuilder::scan(qualifier.unwrap_or_else(|| ROW.into()), source, None)?
            .project([self.body.expr.clone().alias("value"), col(ROW)])?
            .sort_by([col(ROW)])?
            .build()?;
        let state = self.planner.state();
        let run = async {
            let physical = as_written::physical(as_written::sealed(plan, state)?, state).await?;
            let schema = physical.schema();
            Result::Ok(concat_batches(&schema, &datafusion::physical_plan::collect(physical, state.task_ctx()).await?)?)
        };
        let answer: Result<RecordBatch> = match tokio::runtime::Handle::try_current() {
            Ok(runtime) if runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread => {
                tokio::task::block_in_place(|| runtime.block_on(run))
            }
            _ => return exec_err!("A function that reads a table needs a multi-threaded runtime."),
        };
        match answer? {
            answer if answer.num_rows() == batch.num_rows() => Ok(answer.column(0).clone()),
            _ => exec_err!("A subquery of {} gave more than one row.", self.name),
        }
    }
}

impl std::fmt::Debug for SqlFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// Two calls of one name can differ in whose rights and identity they carry.
impl PartialEq for SqlFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for SqlFunction {}

/// DataFusion takes two calls for one if their names, arguments and hashes are equal.
impl std::hash::Hash for SqlFunction {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::from_ref(self).hash(state);
    }
}

impl ScalarUDFImpl for SqlFunction {
    fn documentation(&self) -> Option<&Documentation> {
        Some(&SQL_FUNCTION)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let wanted: Vec<_> = self.body.parameters.fields().iter().map(|field| field.data_type().clone()).collect();
        if given.len() != wanted.len()
            || !given.iter().zip(&wanted).all(|(given, wanted)| can_cast_types(given, wanted))
        {
            return plan_err!("{} takes ({}).", self.name, wanted.iter().map(sql_type).collect::<Vec<_>>().join(", "));
        }
        Ok(wanted)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        // Inlining copies an argument to each use, so nested calls would grow without bound.
        let is_small = |argument: &Expr| match argument {
            Expr::Cast(cast) => cast.expr.try_as_col().is_some(),
            other => matches!(other, Expr::Column(_) | Expr::Literal(..)),
        };
        if self.signature.volatility == Volatility::Volatile || !arguments.iter().all(is_small) {
            return Ok(ExprSimplifyResult::Original(arguments));
        }
        self.body.substitute(|position| arguments.get(position).cloned()).map(ExprSimplifyResult::Simplified)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows)).collect::<Result<_>>()?;
        let evaluate = || self.evaluate(arguments, call.number_rows).map(ColumnarValue::Array);
        match &self.sealed_as {
            None => evaluate(),
            Some(code) => std::panic::catch_unwind(std::panic::AssertUnwindSafe(evaluate))
                .unwrap_or_else(|_| Err(carry(failure(code))))
                .map_err(|error| redact(error, code)),
        }
    }
}

/// Parameters are qualified by the function's own name, so a body can write `f.x`.
pub(crate) fn parameter_schema(function: &str, fields: Vec<Field>) -> Result<DFSchemaRef> {
    DFSchema::try_from_qualified_schema(datafusion::common::TableReference::bare(function), &Schema::new(fields))
        .map(Arc::new)
}

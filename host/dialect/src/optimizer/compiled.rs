//! An expression as one call, into which no rule can look.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::*;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::optimizer::fold::Simplifier;
use crate::subqueries::is_subquery;

impl Simplifier {
    /// Compiles a simplified expression. The call's arguments are its columns and subqueries.
    pub fn compiled_call(&self, expr: Expr) -> Result<Expr> {
        let (returns, is_volatile) = (expr.get_type(self.context.schema())?, expr.is_volatile());
        let mut arguments = Vec::new();
        let as_parameter = |expr: Expr| {
            if !matches!(expr, Expr::Column(_)) && !is_subquery(&expr) {
                return Ok(Transformed::no(expr));
            }
            let position = arguments.iter().position(|known| *known == expr).unwrap_or_else(|| {
                arguments.push(expr);
                arguments.len() - 1
            });
            Ok(Transformed::new(ident(parameter(position)), true, TreeNodeRecursion::Jump))
        };
        let body = expr.transform_down(as_parameter).data()?;
        let field = |(position, argument): (usize, &Expr)| {
            Ok(Field::new(parameter(position), argument.get_type(self.context.schema())?, true))
        };
        let parameters = Arc::new(Schema::new(arguments.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?));
        let schema = DFSchema::try_from(parameters.clone())?;
        let compiled = create_physical_expr(&body, &schema, &self.properties, &PhysicalPlanningContext::default())?;
        let volatility = if is_volatile { Volatility::Volatile } else { Volatility::Stable };
        let signature = if arguments.is_empty() {
            Signature::nullary(volatility)
        } else {
            Signature::any(arguments.len(), volatility)
        };
        // DataFusion tells the keys of a join apart by their names.
        static MADE: AtomicU64 = AtomicU64::new(0);
        let name = format!("as_written_{}", MADE.fetch_add(1, Ordering::Relaxed));
        Ok(ScalarUDF::new_from_impl(AsWritten { name, compiled, parameters, returns, signature }).call(arguments))
    }
}

fn parameter(position: usize) -> String {
    format!("__argument_{position}")
}

#[derive(Debug)]
struct AsWritten {
    name: String,
    compiled: Arc<dyn PhysicalExpr>,
    parameters: SchemaRef,
    returns: DataType,
    signature: Signature,
}

impl PartialEq for AsWritten {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.compiled, &other.compiled)
    }
}

impl Eq for AsWritten {}

/// DataFusion computes two calls only once if their names, arguments and hashes are equal. It does not ask `eq`.
impl Hash for AsWritten {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.compiled).cast::<()>().hash(state);
    }
}

impl ScalarUDFImpl for AsWritten {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(call.number_rows)).with_match_field_names(false);
        self.compiled.evaluate(&RecordBatch::try_new_with_options(self.parameters.clone(), arguments, &options)?)
    }
}

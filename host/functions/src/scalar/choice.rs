//! Functions that pick one of their arguments, which all get one type.

use std::sync::LazyLock;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::*;

use super::native::{Native, argument, first_type};
use crate::common_type::{common_type, common_type_without_strings};
use crate::ordering::{normalized, require_order};

pub(super) const ALL: &[&Native] = &[
    &Native::strict("greatest", comparable, first_type, |arguments| extreme(arguments, std::cmp::Ordering::Greater)),
    &Native::strict("least", comparable, first_type, |arguments| extreme(arguments, std::cmp::Ordering::Less)),
];

fn comparable(types: &[DataType]) -> Result<Vec<DataType>> {
    if types.len() < 2 {
        return plan_err!("greatest and least take at least two arguments.");
    }
    let common = common_type_without_strings(types)?;
    require_order(&common).map(|()| vec![common; types.len()])
}

/// NULLs are skipped, and of equal values the first wins.
fn extreme(arguments: &[ArrayRef], wanted: std::cmp::Ordering) -> Result<ArrayRef> {
    let first = argument(arguments, 0)?;
    arguments.iter().skip(1).filter(|_| !first.data_type().is_null()).try_fold(first.clone(), |best, next| {
        let compare = make_comparator(&normalized(next)?, &normalized(&best)?, SortOptions::default())?;
        let is_better = |row| Some(next.is_valid(row) && (best.is_null(row) || compare(row, row) == wanted));
        Ok(zip(&(0..best.len()).map(is_better).collect::<BooleanArray>(), next, &best)?)
    })
}

/// It becomes a `CASE`, so that an argument is computed only for the rows that need it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Coalesce;

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        "coalesce"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![common_type(types)?; types.len()])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        first_type(types)
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn simplify(&self, mut arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let Some(last) = arguments.pop() else { return plan_err!("coalesce takes at least one argument.") };
        let branches: Vec<_> =
            arguments.into_iter().map(|value| (value.clone().is_not_null().into(), value.into())).collect();
        let case = if branches.is_empty() { last } else { Expr::Case(Case::new(None, branches, Some(last.into()))) };
        Ok(ExprSimplifyResult::Simplified(case))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("coalesce was not simplified.")
    }
}

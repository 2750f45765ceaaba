//! Functions with PostgreSQL's meanings, into which its port respells what the two dialects read differently.
//!
//! They mean the same on every port. Stored bodies hold their names, so a name stays.

mod calendar;
pub mod casts;
mod date_patterns;
mod intervals;
pub mod math;
mod number_patterns;
mod numbers;
pub mod print;
mod products;
mod regexp;
mod regexp_search;
mod regexp_syntax;
mod text;
mod time_text;
mod times;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, IntervalUnit, TimeUnit};
use datafusion::common::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::string_agg::string_agg_udaf;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use lakewarden_sql::timestamp;

use super::native::Native;

const LOCAL_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(super) fn scalar() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let plain = [
        casts::ALL,
        date_patterns::ALL,
        intervals::ALL,
        math::ALL,
        numbers::ALL,
        products::ALL,
        regexp::ALL,
        text::ALL,
        times::ALL,
    ];
    let conversions = [numbers::CONVERSIONS, text::CONVERSIONS].into_iter().flatten();
    (plain.into_iter().flatten().map(|function| function.udf()))
        .chain(conversions.map(|function| Arc::new(ScalarUDF::new_from_impl(Conversion(**function)))))
}

/// DataFusion's `array_agg` keeps NULLs, as PostgreSQL's does.
pub fn aggregate() -> [Arc<AggregateUDF>; 2] {
    [(array_agg_udaf(), "pg_array_agg"), (string_agg_udaf(), "pg_string_agg")]
        .map(|(function, name)| Arc::new(AggregateUDF::clone(&function).with_aliases([name])))
}

/// One of Arrow's layouts for each SQL type.
fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => plain(values),
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(digits, scale) | Decimal64(digits, scale) => Decimal128(*digits, *scale),
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Timestamp(_, None) => LOCAL_TIMESTAMP,
        Timestamp(_, Some(_)) => timestamp(),
        Interval(_) => INTERVAL,
        Duration(_) => Duration(TimeUnit::Microsecond),
        List(item) | LargeList(item) | FixedSizeList(item, _) => DataType::new_list(plain(item.data_type()), true),
        other => other.clone(),
    }
}

fn at<T: ArrowPrimitiveType>(values: &dyn Array, row: usize) -> T::Native {
    values.as_primitive::<T>().value(row)
}

/// Gives decimals their digits, or timestamps their zone.
fn labelled<T: ArrowPrimitiveType>(values: &ArrayRef, data_type: DataType) -> ArrayRef {
    Arc::new(values.as_primitive::<T>().clone().with_data_type(data_type))
}

/// A function that changes only floats and values of another type than its result's. Around any other value the
/// call goes, so that `name::text = 'x'` can still skip files.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Conversion(Native);

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if let [argument] = arguments.as_slice()
            && let Ok(given) = context.get_data_type(argument)
            && !given.is_floating()
            && self.return_type(std::slice::from_ref(&given))? == given
        {
            return Ok(ExprSimplifyResult::Simplified(argument.clone()));
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}

//! `sum` and `avg`, which fail on overflow and round half up, and the `min` and `max` of floats, in which NaN is greatest.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type, Int64Type, i256};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::*;

use super::fold::{DistinctValues, Fold, Step, overflow};
use super::sliding::Sliding;
use crate::decimal::{digits, divide_half_up, fitted, rescale};
use crate::scalar::arithmetic::number;
use crate::scalar::native::{argument, convert};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Total {
    Sum,
    /// A sum of `FLOAT` stays one at each step.
    PostgresSum,
    Avg,
    Min,
    Max,
}

/// Exact numbers are summed as these, whatever their scale.
const EXACT: DataType = Decimal128(38, 0);

fn is_less(left: f64, right: f64) -> bool {
    left < right || (right.is_nan() && !left.is_nan())
}

fn widened(precision: u8, scale: i8, more_digits: u8, more_places: i8) -> DataType {
    Decimal128((precision + more_digits).min(38), (scale + more_places).min(38))
}

impl Total {
    pub(super) fn udf(self) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(self))
    }

    fn of_floats(self, result: DataType) -> Fold<Float64Type> {
        let step: Step<f64> = match self {
            Self::PostgresSum if result == Float32 => |total, next| {
                let sum = f64::from((total + next) as f32);
                (sum.is_finite() || !(total + next).is_finite()).then_some(sum)
            },
            Self::Sum | Self::PostgresSum | Self::Avg => |total, next| Some(total + next),
            Self::Min => |least, next| Some(if is_less(next, least) { next } else { least }),
            Self::Max => |greatest, next| Some(if is_less(greatest, next) { next } else { greatest }),
        };
        let finish = move |totals: ArrayRef, counts: &Int64Array| {
            let pairs = totals.as_primitive::<Float64Type>().iter().zip(counts.values());
            // Spark's sum starts at zero, so it is never -0.0.
            let results = pairs.map(|(total, count)| match self {
                Self::Sum => Some(0.0 + total?),
                Self::Avg => Some((0.0 + total?) / *count as f64),
                Self::PostgresSum | Self::Min | Self::Max => total,
            });
            convert(&(Arc::new(results.collect::<Float64Array>()) as ArrayRef), &result)
        };
        Fold::new(Float64, step, None, Arc::new(finish))
    }

    fn of_exact(self, given: &DataType, result: DataType) -> Fold<Decimal128Type> {
        let (sum_precision, scale) = match *given {
            Decimal128(precision, scale) => ((precision + 10).min(38), scale.into()),
            _ => (38, 0),
        };
        let finish = move |totals: ArrayRef, counts: &Int64Array| {
            let (whole, places) = digits(&result).filter(|_| result.is_decimal()).unwrap_or((38, 0));
            let value = |total: i128, count: i64| {
                let total = rescale(i256::from_i128(fitted(total, sum_precision)?), scale, places)?;
                let value = if self == Self::Avg { divide_half_up(total, count.into())? } else { total };
                fitted(value.to_i128()?, (whole + places) as u8)
            };
            let pairs = totals.as_primitive::<Decimal128Type>().iter().zip(counts.values());
            let values =
                pairs.map(|(total, count)| total.map(|total| value(total, *count).ok_or_else(overflow)).transpose());
            let values = values.collect::<Result<Decimal128Array>>()?;
            if result.is_decimal() {
                return Ok(Arc::new(values.with_data_type(result.clone())) as ArrayRef);
            }
            let whole = values.try_unary::<_, Int64Type, _>(i64::try_from).map_err(|_| overflow())?;
            convert(&(Arc::new(whole) as ArrayRef), &result)
        };
        Fold::new(EXACT, i128::checked_add, Some(i128::checked_sub), Arc::new(finish))
    }
}

impl AggregateUDFImpl for Total {
    fn name(&self) -> &str {
        match self {
            Self::Sum => "sum",
            Self::PostgresSum => "pg_sum",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    fn aliases(&self) -> &[String] {
        static MEAN: LazyLock<[String; 1]> = LazyLock::new(|| ["mean".to_owned()]);
        if *self == Self::Avg { &*MEAN } else { &[] }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [given] = types else { return plan_err!("{} takes one argument.", self.name()) };
        if matches!(self, Self::Min | Self::Max) || matches!(given, Duration(_)) {
            return Ok(vec![given.clone()]);
        }
        Ok(vec![match number(given)? {
            exact @ Decimal128(..) => exact,
            whole if whole.is_integer() && *self != Self::Avg => Int64,
            Float32 if *self == Self::PostgresSum => Float32,
            _ => Float64,
        }])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match (self, argument(types, 0)?) {
            (Self::Sum | Self::PostgresSum, Decimal128(precision, scale)) => widened(*precision, *scale, 10, 0),
            (Self::Avg, Decimal128(precision, scale)) => widened(*precision, *scale, 4, 4),
            (_, same) => same.clone(),
        })
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let given = argument(call.input_fields, 0)?.data_type();
        let field = |part, data_type| Arc::new(Field::new(format_state_name(call.name, part), data_type, true));
        Ok(match call.is_distinct {
            true => vec![field("values", DataType::new_list(given.clone(), true))],
            false => vec![field("total", if given.is_floating() { Float64 } else { EXACT }), field("count", Int64)],
        })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let (given, result) = (argument(call.expr_fields, 0)?.data_type(), call.return_type().clone());
        let inner: Box<dyn Accumulator> =
            if given.is_floating() { Box::new(self.of_floats(result)) } else { Box::new(self.of_exact(given, result)) };
        Ok(match call.is_distinct {
            true => Box::new(DistinctValues { data_type: given.clone(), seen: Default::default(), inner }),
            false => inner,
        })
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match argument(call.expr_fields, 0)?.data_type().is_floating() {
            true => Ok(Box::new(Sliding::new(self.of_floats(call.return_type().clone())))),
            false => self.accumulator(call),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let (given, result) = (argument(call.expr_fields, 0)?.data_type(), call.return_type().clone());
        Ok(if given.is_floating() { Box::new(self.of_floats(result)) } else { Box::new(self.of_exact(given, result)) })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

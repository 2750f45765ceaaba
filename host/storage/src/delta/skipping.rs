//! Which of a table's files a scan can pass over, by their partitions and their statistics.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use delta_kernel::expressions::{Expression, Predicate, Scalar};
use futures::TryStreamExt;
use lakewarden_policies::Result;

use super::bounds::Cut;
use crate::delta::snapshot::DeltaSnapshot;

/// A longer list would cost more than the files that it saves.
const MAX_LISTED: usize = 200;

/// For each row of partition values, whether it may pass all filters. One that fails says nothing.
pub(crate) fn may_pass(filters: &[Arc<dyn PhysicalExpr>], partitions: &RecordBatch) -> Vec<bool> {
    let mut passes = vec![true; partitions.num_rows()];
    let outcomes =
        filters.iter().filter_map(|filter| filter.evaluate(partitions).ok()?.into_array(partitions.num_rows()).ok());
    for outcome in outcomes {
        for (passes, holds) in passes.iter_mut().zip(outcome.as_boolean_opt().into_iter().flatten()) {
            *passes &= holds == Some(true);
        }
    }
    passes
}

/// The paths of the files whose statistics do not rule the filters out. `None` stands for all.
pub(crate) async fn by_statistics(table: &DeltaSnapshot, filters: &[&Expr]) -> Result<Option<HashSet<String>>> {
    let cut = Cut::of(table);
    let tests: Vec<_> = filters.iter().filter_map(|filter| predicate(&cut.widened(filter)?)).collect();
    if tests.is_empty() {
        return Ok(None);
    }
    let (log, predicate) = (&table.folder.log, Some(Arc::new(Predicate::and_from(tests))));
    let files = match &table.listed {
        Some(listed) => listed.files.file_views(log, predicate),
        None => table.snapshot.file_views(log, predicate),
    };
    files
        .map_ok(|file| file.path().into_owned())
        .try_collect()
        .await
        .map(Some)
        .map_err(|error| table.folder.failed(error))
}

/// It holds wherever the filter does. `None` holds everywhere.
fn predicate(filter: &Expr) -> Option<Predicate> {
    let column = |value: &Expr| Some(Expression::column([value.try_as_col()?.name.as_str()]));
    Some(match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            return [left, right].into_iter().filter_map(|side| predicate(side)).reduce(Predicate::and);
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Predicate::or(predicate(left)?, predicate(right)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (value, test, constant) = match column(left) {
                Some(value) => (value, *op, scalar(right)?),
                None => (column(right)?, op.swap()?, scalar(left)?),
            };
            match test {
                Operator::Eq => value.eq(constant),
                Operator::NotEq => value.ne(constant),
                Operator::Lt => value.lt(constant),
                Operator::LtEq => value.le(constant),
                Operator::Gt => value.gt(constant),
                Operator::GtEq => value.ge(constant),
                _ => return None,
            }
        }
        Expr::InList(test) if !test.negated && test.list.len() <= MAX_LISTED => {
            let tests = test.list.iter().map(|constant| Some(column(&test.expr)?.eq(scalar(constant)?)));
            Predicate::or_from(tests.collect::<Option<Vec<_>>>()?)
        }
        Expr::IsNull(value) => column(value)?.is_null(),
        Expr::IsNotNull(value) => column(value)?.is_not_null(),
        _ => return None,
    })
}

fn scalar(constant: &Expr) -> Option<Scalar> {
    Some(match constant.as_literal()? {
        ScalarValue::Int8(Some(number)) => Scalar::Byte(*number),
        ScalarValue::Int16(Some(number)) => Scalar::Short(*number),
        ScalarValue::Int32(Some(number)) => Scalar::Integer(*number),
        ScalarValue::Int64(Some(number)) => Scalar::Long(*number),
        ScalarValue::Decimal128(Some(digits), precision, scale) => {
            Scalar::decimal(*digits, *precision, u8::try_from(*scale).ok()?).ok()?
        }
        ScalarValue::Date32(Some(day)) => Scalar::Date(*day),
        ScalarValue::TimestampMicrosecond(Some(time), Some(_)) => Scalar::Timestamp(*time),
        ScalarValue::TimestampMicrosecond(Some(time), None) => Scalar::TimestampNtz(*time),
        other => Scalar::String(other.try_as_str()??.to_owned()),
    })
}

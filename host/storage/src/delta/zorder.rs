//! Orders rows so that those which are near in each of several columns end up in the same file.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use futures::TryStreamExt;
use lakewarden_functions::budget;

/// A sample has at least so many rows, if there are that many, and under twice as many.
const SAMPLE_ROWS: usize = 4_096;

/// One column's sampled values, in order. A value counts by its rank among them, so skew does no harm.
struct Ranks {
    converter: RowConverter,
    sample: Vec<OwnedRow>,
}

/// The key to sort by. `rows` are sampled for it, and have the columns that `keys` read.
pub(crate) async fn z_value(
    keys: Vec<Arc<dyn PhysicalExpr>>,
    mut rows: SendableRecordBatchStream,
) -> Result<Arc<dyn PhysicalExpr>> {
    let types = keys.iter().map(|key| key.data_type(&rows.schema())).collect::<Result<Vec<_>>>()?;
    let ranks = |of: &DataType| {
        Ok(Ranks { converter: RowConverter::new(vec![SortField::new(of.clone())])?, sample: Vec::new() })
    };
    let (mut ranks, mut step, mut skipped) = (types.iter().map(ranks).collect::<Result<Vec<_>>>()?, 1, 0);
    while let Some(batch) = rows.try_next().await? {
        budget::check()?;
        let mut is_full = false;
        for (key, Ranks { converter, sample }) in keys.iter().zip(&mut ranks) {
            let values = converter.convert_columns(&[key.evaluate(&batch)?.into_array(batch.num_rows())?])?;
            sample.extend(values.iter().skip(skipped).step_by(step).map(|row| row.owned()));
            is_full = sample.len() >= 2 * SAMPLE_ROWS;
            if is_full {
                *sample = std::mem::take(sample).into_iter().step_by(2).collect();
            }
        }
        skipped = (skipped + step - batch.num_rows() % step) % step;
        step *= 1 + usize::from(is_full);
    }
    ranks.iter_mut().for_each(|ranks| ranks.sample.sort());
    let interleave = move |arguments: &[ColumnarValue]| {
        let values: ArrayRef = Arc::new(interleaved(&ranks, &ColumnarValue::values_to_arrays(arguments)?)?);
        Ok(ColumnarValue::Array(values))
    };
    let function = create_udf("z_value", types, DataType::UInt64, Volatility::Immutable, Arc::new(interleave));
    let field = Field::new("z_value", DataType::UInt64, false).into();
    Ok(Arc::new(ScalarFunctionExpr::new("z_value", function.into(), keys, field, Arc::default())))
}

fn interleaved(ranks: &[Ranks], columns: &[ArrayRef]) -> Result<UInt64Array> {
    let (count, bits) = (ranks.len(), (64 / ranks.len().max(1)).min(16));
    let mut keys = vec![0_u64; columns.first().map_or(0, |column| column.len())];
    for (place, (Ranks { converter, sample }, column)) in ranks.iter().zip(columns).enumerate() {
        for (key, value) in keys.iter_mut().zip(converter.convert_columns(std::slice::from_ref(column))?.iter()) {
            let rank = (sample.partition_point(|known| known.row() < value) << bits) / (sample.len() + 1);
            *key |= (0..bits).map(|bit| (rank as u64 >> bit & 1) << (bit * count + count - 1 - place)).sum::<u64>();
        }
    }
    Ok(keys.into())
}

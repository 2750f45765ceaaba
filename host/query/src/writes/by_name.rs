//! Matches the fields of a struct with a column's by their names. A cast goes by their order.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use lakewarden_policies::*;
use lakewarden_sql::{is_variant, sql_type};

pub(super) fn position_in(fields: &Fields, name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    fields.iter().position(|field| field.name().to_lowercase() == name)
}

/// `from`, with the fields that `to` has, in that order. `None` if they cannot be matched.
fn shape(from: &DataType, to: &DataType, may_lack: bool) -> Option<DataType> {
    let inside = |own: &FieldRef, wanted: &FieldRef| {
        Some(Arc::new(Field::clone(own).with_data_type(shape(own.data_type(), wanted.data_type(), may_lack)?)))
    };
    Some(match (from, to) {
        (DataType::Struct(own), DataType::Struct(wanted)) if !is_variant(from) && !is_variant(to) => {
            let places: Vec<_> = own.iter().map(|field| position_in(wanted, field.name())).collect();
            let field = |wanted: &FieldRef| match position_in(own, wanted.name()).and_then(|position| own.get(position))
            {
                Some(own) => inside(own, wanted),
                None => may_lack.then(|| Field::new(wanted.name(), wanted.data_type().clone(), true).into()),
            };
            match places.contains(&None) {
                false => DataType::Struct(wanted.iter().map(field).collect::<Option<_>>()?),
                // As with `struct(1, 2)`, whose names say nothing.
                true => places
                    .iter()
                    .enumerate()
                    .all(|(own, place)| place.is_none_or(|place| place == own))
                    .then(|| from.clone())?,
            }
        }
        (DataType::List(own), DataType::List(wanted)) => DataType::List(inside(own, wanted)?),
        (DataType::Map(own, is_sorted), DataType::Map(wanted, _))
            if let (DataType::Struct(pair), DataType::Struct(wanted)) = (own.data_type(), wanted.data_type()) =>
        {
            let pair = pair.iter().zip(wanted).map(|(own, wanted)| inside(own, wanted)).collect::<Option<_>>()?;
            DataType::Map(Field::clone(own).with_data_type(DataType::Struct(pair)).into(), *is_sorted)
        }
        _ => from.clone(),
    })
}

fn reshaped(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match to {
        _ if values.data_type() == to => values.clone(),
        DataType::Struct(fields) if let Some(own) = values.as_struct_opt() => {
            let column = |field: &FieldRef| match position_in(own.fields(), field.name()) {
                Some(position) => reshaped(own.column(position), field.data_type()),
                None => Ok(new_null_array(field.data_type(), own.len())),
            };
            Arc::new(StructArray::try_new(
                fields.clone(),
                fields.iter().map(column).collect::<Result<_, _>>()?,
                own.nulls().cloned(),
            )?)
        }
        DataType::List(item) if let Some(own) = values.as_list_opt::<i32>() => Arc::new(ListArray::try_new(
            item.clone(),
            own.offsets().clone(),
            reshaped(own.values(), item.data_type())?,
            own.nulls().cloned(),
        )?),
        DataType::Map(entry, is_sorted) if let Some(own) = values.as_map_opt() => {
            let entries = reshaped(&(Arc::new(own.entries().clone()) as ArrayRef), entry.data_type())?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                own.offsets().clone(),
                entries.as_struct().clone(),
                own.nulls().cloned(),
                *is_sorted,
            )?)
        }
        _ => datafusion::arrow::compute::cast(values, to)?,
    })
}

/// The value and its type, once its structs have the column's order. With `may_lack`, a field that is missing is NULL.
pub(super) fn by_name(value: Expr, from: &DataType, column: &Field, may_lack: bool) -> Result<(Expr, DataType)> {
    let Some(to) = shape(from, column.data_type(), may_lack) else {
        let (from, to) = (sql_type(from), sql_type(column.data_type()));
        bail!(
            InvalidQuery,
            "The column {} is {to}, and the fields of {from} do not match those by name.",
            column.name()
        )
    };
    if to == *from {
        return Ok((value, to));
    }
    let wanted = to.clone();
    let run = move |given: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(given)?;
        let values = arrays.first().ok_or_else(|| ArrowError::InvalidArgumentError("no value".to_owned()))?;
        Ok(ColumnarValue::Array(reshaped(values, &wanted)?))
    };
    Ok((
        create_udf("fields_by_name", vec![from.clone()], to.clone(), Volatility::Stable, Arc::new(run))
            .call(vec![value]),
        to,
    ))
}

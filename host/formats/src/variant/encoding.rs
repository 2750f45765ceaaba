//! To and from Parquet's encoding of a `VARIANT`.

use chrono::{DateTime, NaiveDate};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::common::{Result, exec_err, not_impl_err};
use lakewarden_functions::scalar::cells::bytes_at;
use lakewarden_functions::scalar::instants::{micros, out_of_range};
use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt, VariantDecimal16};

use crate::options::clock;
use crate::value::{Value, shortest_decimal};

/// As deep as JSON can be.
const MAX_DEPTH: usize = 1000;

pub(crate) fn at(variants: &ArrayRef, row: usize) -> Result<Variant<'_, '_>> {
    let parts = variants.as_struct().columns();
    // Only `encode` makes these bytes, so they need no check.
    Ok(Variant::new(bytes_at(parts, 0, row)?, bytes_at(parts, 1, row)?))
}

pub(crate) fn decode(variant: &Variant) -> Result<Value> {
    let decimal = |digits: i128, scale: u8| {
        let (digits, scale) = shortest_decimal(digits, scale as i8);
        Value::Decimal(digits, scale)
    };
    Ok(match variant {
        Variant::Null => Value::Null,
        Variant::BooleanTrue | Variant::BooleanFalse => Value::Bool(*variant == Variant::BooleanTrue),
        Variant::Int8(number) => Value::Int((*number).into()),
        Variant::Int16(number) => Value::Int((*number).into()),
        Variant::Int32(number) => Value::Int((*number).into()),
        Variant::Int64(number) => Value::Int(*number),
        Variant::Float(number) => Value::Float(*number),
        Variant::Double(number) => Value::Double(*number),
        Variant::Decimal4(number) => decimal(number.integer().into(), number.scale()),
        Variant::Decimal8(number) => decimal(number.integer().into(), number.scale()),
        Variant::Decimal16(number) => decimal(number.integer(), number.scale()),
        Variant::String(text) => Value::Text((*text).to_owned()),
        Variant::ShortString(text) => Value::Text(text.as_str().to_owned()),
        Variant::Binary(bytes) => Value::Bytes(bytes.to_vec()),
        Variant::Date(date) => Value::Date(date.to_epoch_days()),
        Variant::TimestampMicros(time) => Value::Timestamp(time.timestamp_micros()),
        Variant::TimestampNtzMicros(time) => Value::Local(micros(*time)),
        Variant::List(items) => Value::List(items.iter().map(|item| decode(&item)).collect::<Result<_>>()?),
        Variant::Object(members) => Value::Struct(
            members.iter().map(|(key, value)| Ok((key.to_owned(), decode(&value)?))).collect::<Result<_>>()?,
        ),
        Variant::TimestampNanos(_) | Variant::TimestampNtzNanos(_) | Variant::Time(_) | Variant::Uuid(_) => {
            return not_impl_err!("The VARIANT holds a type that SQL lacks.");
        }
    })
}

/// Its metadata and its value.
pub(crate) fn encode(value: &Value) -> Result<[Vec<u8>; 2]> {
    let mut builder = VariantBuilder::new().with_validate_unique_fields(true);
    append(&mut builder, value, 0)?;
    Ok(builder.finish().into())
}

fn append(builder: &mut impl VariantBuilderExt, value: &Value, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return exec_err!("A VARIANT may nest at most {MAX_DEPTH} deep.");
    }
    let plain = match value {
        Value::Null => Variant::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Double(number) => (*number).into(),
        Value::Decimal(digits, scale) => VariantDecimal16::try_new(*digits, scale.unsigned_abs())?.into(),
        Value::Text(text) => text.as_str().into(),
        Value::Bytes(bytes) => bytes.as_slice().into(),
        Value::Date(days) => NaiveDate::from_epoch_days(*days).ok_or_else(out_of_range)?.into(),
        Value::Timestamp(micros) => {
            Variant::TimestampMicros(DateTime::from_timestamp_micros(*micros).ok_or_else(out_of_range)?)
        }
        Value::Local(micros) => Variant::TimestampNtzMicros(clock(*micros)?),
        Value::Variant(inner) => return append(builder, inner, depth),
        Value::List(items) => {
            let mut list = builder.try_new_list()?;
            items.iter().try_for_each(|item| append(&mut list, item, depth + 1))?;
            list.finish();
            return Ok(());
        }
        Value::Struct(fields) => {
            return append_object(
                builder,
                fields.iter().map(|(key, value)| Ok((key.as_str(), value))).collect(),
                depth,
            );
        }
        Value::Map(entries) => {
            let members = entries.iter().map(|entry| match entry {
                (Value::Text(key), value) => Ok((key.as_str(), value)),
                _ => not_impl_err!("In a VARIANT, a map's keys must be strings. CAST them."),
            });
            return append_object(builder, members.collect(), depth);
        }
    };
    builder.append_value(plain);
    Ok(())
}

fn append_object(
    builder: &mut impl VariantBuilderExt,
    members: Result<Vec<(&str, &Value)>>,
    depth: usize,
) -> Result<()> {
    let mut members = members?;
    members.sort_by_key(|(key, _)| *key);
    if members.windows(2).any(|pair| matches!(pair, [(left, _), (right, _)] if left == right)) {
        return exec_err!("An object in a VARIANT cannot have the same key twice.");
    }
    let mut object = builder.try_new_object()?;
    for (key, value) in members {
        append(&mut ObjectFieldBuilder::new(key, &mut object), value, depth + 1)?;
    }
    object.finish();
    Ok(())
}

//! Casts to and from `VARIANT`.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{Expr, lit};
use lakewarden_functions::nested::{holds, map_parts, parts};
use lakewarden_functions::scalar::native::{Native, argument, as_is};
use lakewarden_sql::{is_variant, sql_type, variant};

use super::lookups::one_variant;
use crate::json::writer::variant_text;
use crate::options::schema;
use crate::value::{Value, each_value};

pub(super) const TO_VARIANT: Native = Native::strict(
    "to_variant_object",
    as_is,
    |_| Ok(variant()),
    |arguments| {
        each_value(arguments, 1, &variant(), |row| Ok(Value::Variant(Value::at(argument(arguments, 0)?, row)?.into())))
    },
);

macro_rules! from_variant {
    ($name:literal, $is_try:literal) => {
        Native::shaped($name, variant_and_type, schema, |arguments, to| {
            each_value(arguments, 1, to, |row| cast_content(Value::at(argument(arguments, 0)?, row)?, to, $is_try))
        })
    };
}

fn variant_and_type(types: &[DataType]) -> Result<Vec<DataType>> {
    Ok([one_variant(types.get(..1).unwrap_or_default())?, vec![DataType::Utf8]].concat())
}

/// `None` unless exactly one of the types is `VARIANT`.
pub fn variant_cast(value: &Expr, from: &DataType, to: &DataType, is_try: bool) -> Result<Option<Expr>> {
    let has_keys = |part: &DataType| matches!(part, DataType::Map(..) | DataType::Struct(_)) && !is_variant(part);
    Ok(match (is_variant(from), is_variant(to)) {
        (true, false) => {
            let function =
                if is_try { from_variant!("try_cast_variant", true) } else { from_variant!("cast_variant", false) };
            Some(function.call([value.clone(), lit(sql_type(to))]))
        }
        (false, true) if holds(from, has_keys) => {
            return plan_err!("A struct or map cannot be cast to VARIANT. Use to_variant_object.");
        }
        (false, true) if !from.is_null() => Some(TO_VARIANT.call([value.clone()])),
        _ => None,
    })
}

/// What a `VARIANT` holds, as a value of the type. With `is_try`, each part that does not fit is NULL.
pub(super) fn cast_content(value: Value, to: &DataType, is_try: bool) -> Result<Value> {
    let part = |value, field: &FieldRef| cast_content(value, field.data_type(), is_try);
    let cast = match (value, to) {
        (Value::Variant(inner), _) => return cast_content(*inner, to, is_try),
        (value, _) if is_variant(to) => Some(Value::Variant(value.into())),
        (Value::Null, _) => Some(Value::Null),
        (nested @ (Value::List(_) | Value::Struct(_)), _) if to.is_string() => {
            Some(Value::Text(variant_text(&nested)?))
        }
        (Value::List(items), DataType::List(item)) => {
            Some(Value::List(items.into_iter().map(|one| part(one, item)).collect::<Result<_>>()?))
        }
        (Value::Struct(members), DataType::Struct(fields)) => {
            let member = |field: &FieldRef| {
                let found = members.iter().find(|(key, _)| key == field.name());
                Ok((String::new(), found.map_or(Ok(Value::Null), |(_, one)| part(one.clone(), field))?))
            };
            Some(Value::Struct(fields.iter().map(member).collect::<Result<_>>()?))
        }
        (Value::Struct(members), DataType::Map(entry, _))
            if let [key, item] = parts(entry.data_type())
                && key.data_type().is_string() =>
        {
            let entries = members.into_iter().map(|(key, one)| Ok((Value::Text(key), part(one, item)?)));
            Some(Value::Map(entries.collect::<Result<_>>()?))
        }
        (plain, _) => plain.cast(to)?,
    };
    match cast {
        None if !is_try => {
            exec_err!(
                "A VARIANT holds a value that is no {}. try_cast and try_variant_get give NULL instead.",
                sql_type(to)
            )
        }
        cast => Ok(cast.unwrap_or_default()),
    }
}

/// For a result: each `VARIANT` in it as its JSON, which every client can show. `None` if there is none.
pub fn as_json(value: Expr, of: &DataType) -> Option<Expr> {
    static AS_JSON: Native = Native::strict(
        "_as_json",
        as_is,
        |types| Ok(shown_type(argument(types, 0)?)),
        |values| shown(argument(values, 0)?),
    );
    holds(of, is_variant).then(|| AS_JSON.call([value]))
}

fn shown_type(of: &DataType) -> DataType {
    let part = |field: &FieldRef| FieldRef::from(Field::clone(field).with_data_type(shown_type(field.data_type())));
    match of {
        _ if is_variant(of) => DataType::Utf8,
        DataType::List(item) => DataType::List(part(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(part(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(part).collect()),
        other => other.clone(),
    }
}

fn shown(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        own if is_variant(own) => each_value(std::slice::from_ref(values), 1, &DataType::Utf8, |row| {
            variant_text(&Value::at(values, row)?).map(Value::Text)
        }),
        own if holds(own, is_variant) => map_parts(values, &shown_type(own), |_, part| shown(part)),
        _ => Ok(values.clone()),
    }
}

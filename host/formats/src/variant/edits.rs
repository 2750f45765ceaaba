//! Gives a `VARIANT` with something set, added or taken out.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_functions::scalar::elements::checked_length;
use lakewarden_functions::scalar::native::{Native, argument, text_at};
use lakewarden_functions::scalar::parameters::Parameter;
use lakewarden_sql::variant;

use super::casts::TO_VARIANT;
use super::encoding::{at, decode};
use super::lookups::{one_variant, path_steps, variant_and_texts};
use crate::path::Step;
use crate::value::{Value, each_value};

pub(crate) const ALL: &[&Native] = &[
    &TO_VARIANT,
    &SET,
    &SET.tried("try_variant_set"),
    &INSERT,
    &INSERT.tried("try_variant_insert"),
    &APPEND,
    &APPEND.tried("try_variant_array_append"),
    &Native::nullable("variant_delete", variant_and_texts, same, |arguments| {
        edit(arguments, 1, |root, row| {
            for position in
                (1..arguments.len()).filter(|at| arguments.get(*at).is_some_and(|paths| paths.is_valid(row)))
            {
                delete(root, &inner_path(text_at(arguments, position, row)?)?);
            }
            Ok(())
        })
    }),
    &Native::strict("variant_strip_nulls", variant_and_flag, same, |arguments| {
        edit(arguments, 2, |root, row| flag(arguments, 1, row).map(|in_arrays| strip_nulls(root, in_arrays)))
    }),
];

const SET: Native = Native::strict("variant_set", with_value, same, |arguments| {
    edit(arguments, 4, |root, row| {
        let steps = inner_path(text_at(arguments, 1, row)?)?;
        let place = if flag(arguments, 3, row)? { Some(make(root, &steps)?) } else { find(root, &steps)? };
        place.map_or(Ok(()), |place| Value::at(argument(arguments, 2)?, row).map(|value| *place = value))
    })
});

const INSERT: Native = Native::strict("variant_insert", with_value, same, |arguments| {
    edit(arguments, 3, |root, row| {
        let (steps, value) = (inner_path(text_at(arguments, 1, row)?)?, Value::at(argument(arguments, 2)?, row)?);
        let Some((last, before)) = steps.split_last() else { return Ok(()) };
        match (find(root, before)?, last) {
            (Some(Value::List(items)), Step::Index(index)) if *index <= items.len() => items.insert(*index, value),
            (Some(Value::Struct(members)), Step::Key(key)) if members.iter().any(|(own, _)| own == key) => {
                return exec_err!("The object has that key already. variant_set replaces its value.");
            }
            _ => *make(root, &steps)? = value,
        }
        Ok(())
    })
});

const APPEND: Native = Native::strict("variant_array_append", with_value, same, |arguments| {
    edit(arguments, 3, |root, row| match find(root, &path_steps(text_at(arguments, 1, row)?, false)?)? {
        Some(Value::List(items)) => Value::at(argument(arguments, 2)?, row).map(|value| items.push(value)),
        Some(_) => mismatch(),
        None => Ok(()),
    })
});

fn same(_: &[DataType]) -> Result<DataType> {
    Ok(variant())
}

/// A `VARIANT`, a path, a value, and perhaps a flag.
fn with_value(types: &[DataType]) -> Result<Vec<DataType>> {
    let Some((first, [value, flags @ ..])) = types.split_at_checked(2) else {
        return plan_err!("Expected a VARIANT, a path and a value.");
    };
    let flags = flags.iter().map(|flag| Parameter::Boolean.accept(flag)).collect::<Result<_>>()?;
    Ok([variant_and_texts(first)?, vec![value.clone()], flags].concat())
}

fn variant_and_flag(types: &[DataType]) -> Result<Vec<DataType>> {
    Ok([one_variant(types.get(..1).unwrap_or_default())?, vec![Parameter::Boolean.accept(argument(types, 1)?)?]]
        .concat())
}

fn flag(arguments: &[ArrayRef], position: usize, row: usize) -> Result<bool> {
    Ok(argument(arguments, position)?.as_boolean().value(row))
}

fn edit(arguments: &[ArrayRef], required: usize, change: impl Fn(&mut Value, usize) -> Result<()>) -> Result<ArrayRef> {
    each_value(arguments, required, &variant(), |row| {
        let mut root = decode(&at(argument(arguments, 0)?, row)?)?;
        change(&mut root, row).map(|()| Value::Variant(root.into()))
    })
}

/// Past that, the value could not be encoded.
const MAX_STEPS: usize = 1000;

fn inner_path(path: &str) -> Result<Vec<Step>> {
    match path_steps(path, false)? {
        steps if (1..=MAX_STEPS).contains(&steps.len()) => Ok(steps),
        _ => plan_err!("The path must lead to a part of the VARIANT, in at most {MAX_STEPS} steps."),
    }
}

fn mismatch<T>() -> Result<T> {
    exec_err!("The path takes a value of the VARIANT for an object or an array, and it is none.")
}

fn find<'a>(within: &'a mut Value, steps: &[Step]) -> Result<Option<&'a mut Value>> {
    let Some((step, rest)) = steps.split_first() else { return Ok(Some(within)) };
    let inner = match (within, step) {
        (Value::Struct(members), Step::Key(key)) => {
            members.iter_mut().find(|(own, _)| own == key).map(|(_, value)| value)
        }
        (Value::List(items), Step::Index(index)) => items.get_mut(*index),
        _ => return mismatch(),
    };
    inner.map_or(Ok(None), |inner| find(inner, rest))
}

/// Adds the objects, arrays and nulls that the path needs.
fn make<'a>(within: &'a mut Value, steps: &[Step]) -> Result<&'a mut Value> {
    let Some((step, rest)) = steps.split_first() else { return Ok(within) };
    let new = match rest.first() {
        Some(Step::Index(_)) => Value::List(Vec::new()),
        _ => Value::Struct(Vec::new()),
    };
    match (&mut *within, step) {
        (Value::Struct(members), Step::Key(key)) if members.iter().all(|(own, _)| own != key) => {
            members.push((key.clone(), new))
        }
        (Value::List(items), Step::Index(index)) if *index >= items.len() => {
            checked_length(index.saturating_mul(size_of::<Value>() / 8))?;
            items.resize(*index, Value::Null);
            items.push(new);
        }
        _ => {}
    }
    find(within, std::slice::from_ref(step))?.map_or_else(mismatch, |inner| make(inner, rest))
}

fn delete(root: &mut Value, steps: &[Step]) {
    let Some((last, before)) = steps.split_last() else { return };
    match (find(root, before), last) {
        (Ok(Some(Value::Struct(members))), Step::Key(key)) => members.retain(|(own, _)| own != key),
        (Ok(Some(Value::List(items))), Step::Index(index)) if *index < items.len() => drop(items.remove(*index)),
        _ => {}
    }
}

fn strip_nulls(value: &mut Value, in_arrays: bool) {
    match value {
        Value::Struct(members) => {
            members.retain(|(_, value)| *value != Value::Null);
            members.iter_mut().for_each(|(_, value)| strip_nulls(value, in_arrays));
        }
        Value::List(items) => {
            items.retain(|item| !in_arrays || *item != Value::Null);
            items.iter_mut().for_each(|item| strip_nulls(item, in_arrays));
        }
        _ => {}
    }
}

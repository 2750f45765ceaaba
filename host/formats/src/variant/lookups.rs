//! Makes a `VARIANT` of JSON, and looks into one.

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use lakewarden_functions::scalar::cells::Compiled;
use lakewarden_functions::scalar::elements::element_of;
use lakewarden_functions::scalar::native::{Native, argument, as_is, each_row, first_type, text_at};
use lakewarden_functions::scalar::parameters::Parameter;
use lakewarden_functions::takes;
use lakewarden_sql::{is_variant, sql_type, variant};
use parquet_variant::Variant;

use super::casts::cast_content;
use super::encoding::{at, decode};
use crate::json::reader::{Kind, Leniency, Node, read};
use crate::options::{string, texts};
use crate::path::{Step, steps};
use crate::shape::{Shape, Words};
use crate::value::{Value, each_value, exact_decimal};

const WORDS: Words = Words(["OBJECT", "VOID", "VARIANT"]);

pub(crate) const ALL: &[&Native] = &[
    &PARSE,
    &PARSE.tried("try_parse_json"),
    &Native::shaped("variant_get", variant_and_texts, wanted_type, |arguments, to| get(arguments, to, false, false)),
    &Native::shaped("try_variant_get", variant_and_texts, wanted_type, |arguments, to| get(arguments, to, true, false)),
    // `payload:a.b`, which gives a `VARIANT` for one, and a string for a string.
    &Native::nullable(
        "_extract",
        |types| if is_variant(argument(types, 0)?) { variant_and_texts(types) } else { texts(types) },
        first_type,
        |arguments| match argument(arguments, 0)?.data_type() {
            own if is_variant(own) => get(arguments, own, false, true),
            _ => crate::json::lookups::extract(arguments),
        },
    ),
    &Native::nullable("is_variant_null", one_variant, boolean, |arguments| {
        let variants = argument(arguments, 0)?;
        let is_null = |row| Ok(Some(variants.is_valid(row) && at(variants, row)? == Variant::Null));
        Ok(std::sync::Arc::new((0..variants.len()).map(is_null).collect::<Result<BooleanArray>>()?))
    }),
    &Native::strict("is_valid_variant", one_variant, boolean, |arguments| {
        each_row::<BooleanArray, _>(arguments, |row| {
            Ok(Some(at(argument(arguments, 0)?, row)?.with_full_validation().is_ok()))
        })
    }),
    &Native::strict("schema_of_variant", one_variant, string, schema),
    // Of an array of them, which is a group's.
    &Native::strict(
        "_schema_of_variants",
        |types| one_variant(&[element_of(argument(types, 0)?)?]).and(as_is(types)),
        string,
        schema,
    ),
    &Native::nullable("_variant_entries", one_variant, |_| Ok(entries_type()), entries),
];

const PARSE: Native = Native::strict("parse_json", takes![OnlyText], |_| Ok(variant()), parse);

fn parse(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_value(arguments, 1, &variant(), |row| {
        let root = read(text_at(arguments, 0, row)?, Leniency::default()).and_then(|(root, _)| from_node(&root));
        let malformed =
            || exec_datafusion_err!("A text is not JSON, or has a key twice. try_parse_json gives NULL instead.");
        root.map(|root| Value::Variant(root.into())).ok_or_else(malformed)
    })
}

/// What `parse_json` gives for these texts.
pub fn parse_variants(texts: &[Option<&str>]) -> Result<ArrayRef> {
    parse(&[std::sync::Arc::new(datafusion::arrow::array::StringArray::from(texts.to_vec()))])
}

fn boolean(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Boolean)
}

pub(super) fn one_variant(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [given] if is_variant(given) || given.is_null() => Ok(vec![variant()]),
        [other] => plan_err!("Expected a VARIANT, not a value of type {}. parse_json makes one.", sql_type(other)),
        _ => plan_err!("Expected one argument."),
    }
}

pub(super) fn variant_and_texts(types: &[DataType]) -> Result<Vec<DataType>> {
    let Some((first, rest)) = types.split_at_checked(1).filter(|(_, rest)| !rest.is_empty()) else {
        return plan_err!("Expected a VARIANT and a path.");
    };
    Ok([one_variant(first)?, rest.iter().map(|text| Parameter::OnlyText.accept(text)).collect::<Result<_>>()?].concat())
}

fn wanted_type(types: &[DataType], constants: &[Option<&ScalarValue>]) -> Result<DataType> {
    match types.len() {
        2 => Ok(variant()),
        3 => crate::options::schema(types, constants.get(1..).unwrap_or_default()),
        _ => plan_err!("Expected a VARIANT, a path, and perhaps a type."),
    }
}

/// `None` if an object has a key twice.
pub(crate) fn from_node(node: &Node) -> Option<Value> {
    Some(match &node.kind {
        Kind::Null => Value::Null,
        Kind::Bool(flag) => Value::Bool(*flag),
        Kind::Whole if let Ok(number) = node.text.parse() => Value::Int(number),
        Kind::Whole | Kind::Fraction => {
            exact_decimal(node.text).or_else(|| node.text.parse().ok().map(Value::Double))?
        }
        Kind::Text(text) => Value::Text(text.to_string()),
        Kind::Array(items) => Value::List(items.iter().map(from_node).collect::<Option<_>>()?),
        Kind::Object(members) => {
            let mut keys = std::collections::HashSet::new();
            let members = members
                .iter()
                .map(|(key, value)| keys.insert(key).then(|| Some((key.to_string(), from_node(value)?)))?);
            Value::Struct(members.collect::<Option<_>>()?)
        }
    })
}

pub(super) fn path_steps(path: &str, is_planners: bool) -> Result<Vec<Step>> {
    match steps(path, is_planners) {
        Some(steps) if !steps.contains(&Step::Each) => Ok(steps),
        _ => plan_err!("A path into a VARIANT is made of keys and indexes, as in $.items[0].sku. It takes no [*]."),
    }
}

fn get(arguments: &[ArrayRef], to: &DataType, is_try: bool, is_planners: bool) -> Result<ArrayRef> {
    let mut paths =
        Compiled::new(if is_planners { |path| path_steps(path, true) } else { |path| path_steps(path, false) });
    each_value(arguments, 2, to, |row| {
        let mut steps = paths.get(text_at(arguments, 1, row)?)?.iter();
        let found = steps.try_fold(at(argument(arguments, 0)?, row)?, |within, step| match step {
            Step::Key(key) | Step::LooseKey(key) => within.get_object_field(key),
            Step::Index(index) => within.get_list_element(*index),
            Step::Each => None,
        });
        found.map_or(Ok(Value::Null), |found| cast_content(decode(&found)?, to, is_try))
    })
}

fn schema(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_value(arguments, 1, &DataType::Utf8, |row| {
        let shape = match Value::at(argument(arguments, 0)?, row)? {
            Value::List(group) => merged(&group),
            one => shape(&one),
        };
        Ok(Value::Text(shape.spelled(&WORDS)))
    })
}

fn merged(values: &[Value]) -> Shape {
    values.iter().map(shape).fold(Shape::Void, Shape::merged)
}

fn shape(value: &Value) -> Shape {
    Shape::Plain(match value {
        Value::Null => return Shape::Void,
        Value::Variant(inner) => return shape(inner),
        Value::Decimal(digits, scale) => return Shape::of_decimal(*digits, *scale),
        Value::List(items) => return Shape::Array(merged(items).into()),
        Value::Struct(members) => {
            return Shape::Object(members.iter().map(|(key, one)| (key.clone(), shape(one))).collect());
        }
        Value::Map(_) => return Shape::Mixed,
        Value::Bool(_) => "BOOLEAN",
        Value::Int(_) => "BIGINT",
        Value::Float(_) => "FLOAT",
        Value::Double(_) => "DOUBLE",
        Value::Text(_) => "STRING",
        Value::Bytes(_) => "BINARY",
        Value::Date(_) => "DATE",
        Value::Timestamp(_) => "TIMESTAMP",
        Value::Local(_) => "TIMESTAMP_NTZ",
    })
}

fn entries_type() -> DataType {
    let fields = [("pos", DataType::Int32), ("key", DataType::Utf8), ("value", variant())];
    DataType::new_list(DataType::Struct(fields.map(|(name, of)| Field::new(name, of, true)).to_vec().into()), true)
}

/// The rows of `variant_explode`.
fn entries(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_value(arguments, 1, &entries_type(), |row| {
        let members: Vec<_> = match decode(&at(argument(arguments, 0)?, row)?)? {
            Value::List(items) => items.into_iter().map(|item| (Value::Null, item)).collect(),
            Value::Struct(members) => members.into_iter().map(|(key, value)| (Value::Text(key), value)).collect(),
            _ => Vec::new(),
        };
        if i32::try_from(members.len()).is_err() {
            return exec_err!("The VARIANT has too many members.");
        }
        let entry = |((key, value), position)| {
            Value::Struct(
                [Value::Int(position), key, Value::Variant(Box::new(value))].map(|one| (String::new(), one)).into(),
            )
        };
        Ok(Value::List(members.into_iter().zip(0..).map(entry).collect()))
    })
}

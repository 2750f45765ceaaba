//! A table's schema as its log spells it, and the changes to one column or field.

use datafusion::arrow::datatypes::{DataType, Field};
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_functions::nested::parts;
use lakewarden_policies::{Error, ErrorClass, Result, bail};
use lakewarden_sql::{FieldChange, Lengths, Position, arrow_type, digits, is_variant, sql_type};
use serde_json::{Map, Value, json};

use super::identity;

pub(crate) const ID: &str = "delta.columnMapping.id";
pub(crate) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
pub(crate) const TYPE_CHANGES: &str = "delta.typeChanges";
/// The keys under which a column keeps the SQL of its value.
pub const GENERATED: &str = "delta.generationExpression";
pub const DEFAULT: &str = "CURRENT_DEFAULT";

/// Delta's names for the types that SQL spells otherwise.
const SPELLINGS: [(&str, &str); 4] =
    [("byte", "tinyint"), ("short", "smallint"), ("integer", "int"), ("long", "bigint")];
/// The steps of a path that lead into an array or a map, and the keys of their types.
const INSIDE: [(&str, &str); 3] = [("element", "elementType"), ("key", "keyType"), ("value", "valueType")];

fn type_as_json(of: &DataType) -> Value {
    match (of, parts(of)) {
        (DataType::Struct(_), fields) if !is_variant(of) => {
            json!({"type": "struct", "fields": fields.iter().map(|field| field_as_json(field)).collect::<Vec<_>>()})
        }
        (DataType::Map(..), [entries]) if let [key, value] = parts(entries.data_type()) => {
            let [key, value] = [key, value].map(|side| type_as_json(side.data_type()));
            json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
        }
        (DataType::List(element), _) => {
            json!({"type": "array", "elementType": type_as_json(element.data_type()), "containsNull": true})
        }
        _ => {
            let name = sql_type(of);
            json!(SPELLINGS.into_iter().find(|(_, sql)| *sql == name).map_or(name.as_str(), |(own, _)| own))
        }
    }
}

pub(crate) fn field_as_json(field: &Field) -> Value {
    json!({"name": field.name(), "type": type_as_json(field.data_type()), "nullable": field.is_nullable(), "metadata": field.metadata()})
}

/// `None` for a struct, an array and a map.
fn plain_type(of: &Value) -> Option<DataType> {
    let name = of.as_str()?;
    arrow_type(SPELLINGS.into_iter().find(|(own, _)| *own == name).map_or(name, |(_, sql)| sql)).ok()
}

/// Whether the protocol lets files of the one type be read as the other.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to, digits(from), digits(to)) {
        (Int8 | Int16 | Int32 | Float32, Float64, ..) | (Date32, Timestamp(_, None), ..) => true,
        (_, Decimal128(..), Some(own), Some(room)) if from.is_integer() => room.0 >= if own.0 > 10 { 20 } else { 10 },
        (Decimal128(..), Decimal128(..), Some(own), Some(room)) => room != own && room.0 >= own.0 && room.1 >= own.1,
        (_, _, Some(own), Some(room)) => from.is_integer() && to.is_integer() && own.0 < room.0,
        _ => false,
    }
}

/// Under the feature's preview, Spark widened small integers to decimals that the protocol now finds too narrow.
fn has_room(from: &DataType, to: &DataType) -> bool {
    from.is_integer() && to.is_decimal() && digits(from).zip(digits(to)).is_some_and(|(own, room)| room.0 >= own.0)
}

fn name_of(field: &Value) -> &str {
    field.get("name").and_then(Value::as_str).unwrap_or_default()
}

fn is_named(field: &Value, name: &str) -> bool {
    name_of(field).to_lowercase() == name.to_lowercase()
}

pub(crate) fn has_lengths(schema: &Value, column: &str) -> bool {
    let mut columns = schema.get("fields").and_then(Value::as_array).into_iter().flatten();
    columns.any(|field| {
        is_named(field, column) && field.get("metadata").is_some_and(|own| own.get(DECLARED_TYPE).is_some())
    })
}

pub(crate) fn metadata_of(field: &mut Value) -> Option<&mut Map<String, Value>> {
    field.as_object_mut()?.entry("metadata").or_insert(json!({})).as_object_mut()
}

/// Visits each field of a type, however deep it lies.
pub(crate) fn each_field(of: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    for field in of.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        visit(field);
        field.get_mut("type").into_iter().for_each(|own| each_field(own, visit));
    }
    for (_, key) in INSIDE {
        of.get_mut(key).into_iter().for_each(|own| each_field(own, visit));
    }
}

/// The first change of a type that the protocol does not allow.
pub(crate) fn unknown_change(schema: &mut Value) -> Option<String> {
    let mut found = None;
    each_field(schema, &mut |field| {
        let changes = metadata_of(field).and_then(|own| own.get(TYPE_CHANGES)?.as_array().cloned());
        for (from, to) in changes.iter().flatten().filter_map(|change| change.get("fromType").zip(change.get("toType")))
        {
            if !plain_type(from)
                .zip(plain_type(to))
                .is_some_and(|(from, to)| from == to || widens(&from, &to) || has_room(&from, &to))
            {
                found.get_or_insert(format!("from {from} to {to}"));
            }
        }
    });
    found
}

/// A path under its other names. `from` and `to` are each `/name`, or the pointer to a field's physical name.
pub(crate) fn translated(schema: &Value, path: &[String], [from, to]: [&str; 2]) -> Option<Vec<String>> {
    let (mut of, mut found) = (schema, Vec::new());
    for step in path {
        let spelled =
            |field: &Value, key| field.pointer(key).and_then(Value::as_str).unwrap_or(name_of(field)).to_owned();
        let field = of
            .get("fields")?
            .as_array()?
            .iter()
            .find(|field| spelled(field, from).to_lowercase() == step.to_lowercase())?;
        found.push(spelled(field, to));
        of = field.get("type")?;
    }
    Some(found)
}

fn missing(path: &[String]) -> Error {
    ErrorClass::NotFound("COLUMN").error(format_args!("The table has no column or field {}.", path.join(".")))
}

fn index_of(fields: &[Value], name: &str, path: &[String]) -> Result<usize> {
    fields.iter().position(|field| is_named(field, name)).ok_or_else(|| missing(path))
}

/// `of` is a struct, and `rest` the part of `path` that leads on from it.
pub(crate) fn change_field(of: &mut Value, rest: &[String], path: &[String], change: &FieldChange) -> Result<()> {
    let (Some((name, mut rest)), Some(fields)) =
        (rest.split_first(), of.get_mut("fields").and_then(Value::as_array_mut))
    else {
        return Err(missing(path));
    };
    if let (FieldChange::Add(data_type, declared), []) = (change, rest) {
        if fields.iter().any(|field| is_named(field, name)) {
            bail!(AlreadyExists("COLUMN"), "The table has a column or field {} already.", path.join("."));
        }
        let declared = declared.iter().map(|declared| (DECLARED_TYPE.to_owned(), declared.clone()));
        fields.push(field_as_json(&Field::new(name, arrow_type(data_type)?, true).with_metadata(declared.collect())));
        return Ok(());
    }
    let index = index_of(fields, name, path)?;
    let (mut pointer, mut inside) = (format!("/{index}/type"), Vec::new());
    let mut list = Value::Array(std::mem::take(fields));
    while let Some((step, later)) = rest.split_first()
        && let Some((step, key)) = INSIDE
            .into_iter()
            .find(|(own, key)| step.eq_ignore_ascii_case(own) && list.pointer(&format!("{pointer}/{key}")).is_some())
    {
        (pointer, rest) = (format!("{pointer}/{key}"), later);
        inside.push(step);
    }
    let outcome = match (rest, change, list.pointer_mut(&pointer)) {
        ([_, ..], _, Some(own)) => change_field(own, rest, path, change),
        ([], FieldChange::Type(to, _), Some(own)) => retype(own, to, path).and_then(|step| {
            let field = list.get_mut(index).ok_or_else(|| missing(path))?;
            note_type(field, step, &inside, change, path)
        }),
        ([], ..) if inside.is_empty() => {
            list.as_array_mut().map_or(Ok(()), |fields| change_in(fields, index, change, path))
        }
        _ => Err(ErrorClass::InvalidArgument
            .error(format_args!("{} is no field of a struct, so only its type can change.", path.join(".")))),
    };
    *fields = if let Value::Array(list) = list { list } else { Vec::new() };
    outcome
}

/// Gives the entry for the field's list of changes, unless the type stays as it is.
fn retype(own: &mut Value, to: &str, path: &[String]) -> Result<Option<Value>> {
    let (wanted, name) = (arrow_type(to)?, path.join("."));
    match plain_type(own) {
        Some(from) if from == wanted => Ok(None),
        Some(from) if widens(&from, &wanted) => {
            let to = type_as_json(&wanted);
            Ok(Some(json!({"fromType": std::mem::replace(own, to.clone()), "toType": to})))
        }
        Some(from) => bail!(
            UnsupportedStatement,
            "{name} is {}, and {to} is no wider form of that. Use CREATE OR REPLACE TABLE … AS SELECT with a CAST.",
            sql_type(&from)
        ),
        None => bail!(
            UnsupportedStatement,
            "{name} has parts. Change the type of one, as in {name}.field or {name}.element."
        ),
    }
}

fn note_type(
    field: &mut Value,
    step: Option<Value>,
    inside: &[&str],
    change: &FieldChange,
    path: &[String],
) -> Result<()> {
    let (Some(metadata), FieldChange::Type(_, declared)) = (metadata_of(field), change) else {
        return Err(missing(path));
    };
    if let Some(Value::Object(mut step)) = step {
        if metadata.contains_key(GENERATED) || metadata.contains_key(identity::START) {
            bail!(UnsupportedStatement, "{} is generated, and so keeps its type.", path.join("."));
        }
        step.extend((!inside.is_empty()).then(|| ("fieldPath".to_owned(), json!(inside.join(".")))));
        metadata
            .entry(TYPE_CHANGES)
            .or_insert(json!([]))
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.push(json!(step)));
        return Ok(());
    }
    let lengths = |declared: Option<&str>| declared.map_or(Ok(Lengths::Any), Lengths::parse);
    let old = metadata.get(DECLARED_TYPE).and_then(Value::as_str);
    match (lengths(old)?, lengths(declared.as_deref())?) {
        _ if old == declared.as_deref() => {}
        (Lengths::AtMost(_), Lengths::Any) if inside.is_empty() => drop(metadata.remove(DECLARED_TYPE)),
        (Lengths::AtMost(old), Lengths::AtMost(new)) if old < new && inside.is_empty() => {
            drop(metadata.insert(DECLARED_TYPE.to_owned(), json!(declared)))
        }
        _ => bail!(
            UnsupportedStatement,
            "Of the lengths of strings, only that of a VARCHAR column can change, and only grow."
        ),
    }
    Ok(())
}

fn change_in(fields: &mut Vec<Value>, index: usize, change: &FieldChange, path: &[String]) -> Result<()> {
    let mut field = fields.remove(index);
    let mut set = |key: &str, value: Option<Value>| match (metadata_of(&mut field), value) {
        (Some(metadata), Some(value)) => drop(metadata.insert(key.to_owned(), value)),
        (Some(metadata), None) => drop(metadata.remove(key)),
        (None, _) => {}
    };
    let (mut index, mut own) = (index, None);
    match change {
        FieldChange::Drop if fields.is_empty() => {
            bail!(InvalidArgument, "{} is the last of its kind, and must stay.", path.join("."))
        }
        FieldChange::Drop => return Ok(()),
        FieldChange::Rename(name) if fields.iter().any(|other| is_named(other, name)) => {
            bail!(AlreadyExists("COLUMN"), "The table has a column or field {name} there already.")
        }
        FieldChange::Rename(name) => own = Some(("name", json!(name))),
        FieldChange::Nullable(is_nullable) => own = Some(("nullable", json!(is_nullable))),
        FieldChange::Position(Position::First) => index = 0,
        FieldChange::Position(Position::After(other)) => {
            index = index_of(fields, other, std::slice::from_ref(other))? + 1
        }
        FieldChange::Comment(text) => set("comment", text.as_ref().map(|text| json!(text))),
        FieldChange::Default(sql) => set(DEFAULT, sql.as_ref().map(|sql| json!(sql))),
        FieldChange::Generated(sql) => set(GENERATED, Some(json!(sql))),
        FieldChange::Identity { start, step, takes_values } => {
            set(identity::START, Some(json!(start)));
            set(identity::STEP, Some(json!(step)));
            set(identity::TAKES_VALUES, Some(json!(takes_values)));
        }
        FieldChange::Add(..) | FieldChange::Type(..) | FieldChange::SyncIdentity => {}
    }
    if let (Some(field), Some((key, value))) = (field.as_object_mut(), own) {
        field.insert(key.to_owned(), value);
    }
    fields.insert(index, field);
    Ok(())
}

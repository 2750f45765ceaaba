//! An object, as the API's JSON.

use datafusion::arrow::datatypes::{DataType, Field};
use lakewarden_engine::{Entry, EntryColumn, Kind};
use lakewarden_policies::{FullName, Name};
use lakewarden_sql::{arrow_type, sql_type};
use serde_json::{Value, json};
use uuid::Uuid;

fn spark_name(data_type: &DataType) -> String {
    match sql_type(data_type).as_str() {
        "tinyint" => "byte",
        "smallint" => "short",
        "int" => "integer",
        "bigint" => "long",
        other => other,
    }
    .to_owned()
}

fn spark_field(field: &Field) -> Value {
    json!({"name": field.name(), "type": spark_type(field.data_type()), "nullable": field.is_nullable(), "metadata": {}})
}

fn spark_type(data_type: &DataType) -> Value {
    match data_type {
        DataType::List(item) => {
            json!({"type": "array", "elementType": spark_type(item.data_type()), "containsNull": true})
        }
        DataType::Struct(fields) => {
            json!({"type": "struct", "fields": fields.iter().map(|field| spark_field(field)).collect::<Vec<_>>()})
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let [key, value] = [pair.first(), pair.last()].map(|part| part.map(|part| spark_type(part.data_type())));
            json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
        }
        simple => spark_name(simple).into(),
    }
}

pub(super) fn type_name(sql: &str) -> String {
    let name = arrow_type(sql).map_or(String::new(), |data_type| spark_name(&data_type));
    match name.split(['(', '<']).next().unwrap_or_default() {
        "integer" => "int",
        "void" => "null",
        "" | "time" => "user_defined_type",
        other => other,
    }
    .to_uppercase()
}

fn column(entry: &Entry, position: usize, column: &EntryColumn) -> Value {
    let data_type = arrow_type(&column.data_type).unwrap_or(DataType::Null);
    let digits = if let DataType::Decimal128(precision, scale) = data_type { Some((precision, scale)) } else { None };
    json!({
        "name": column.name,
        "type_text": column.data_type,
        "type_name": type_name(&column.data_type),
        "type_json": spark_field(&Field::new(&column.name, data_type, column.nullable)).to_string(),
        "type_precision": digits.map_or(0, |digits| digits.0),
        "type_scale": digits.map_or(0, |digits| digits.1),
        "position": position,
        "comment": column.comment,
        "nullable": column.nullable,
        "partition_index": entry.partition_columns.iter().position(|name| name.eq_ignore_ascii_case(&column.name)),
    })
}

pub(super) fn describe(entry: &Entry) -> Value {
    let id = Uuid::from_u128(entry.id.unsigned_abs().into()).to_string();
    let columns: Vec<_> =
        entry.columns.iter().enumerate().map(|(position, each)| column(entry, position, each)).collect();
    let own = match entry.kind {
        Kind::Catalog => json!({"id": id}),
        Kind::Schema => json!({"schema_id": id}),
        Kind::Function => json!({
            "function_id": id,
            "input_params": {"parameters": columns},
            "data_type": entry.returns.as_deref().map(type_name),
            "full_data_type": entry.returns,
            "routine_body": "SQL",
            "routine_definition": entry.definition,
            "parameter_style": "S",
            "security_type": "DEFINER",
            "specific_name": entry.name.last(),
            "properties": null,
        }),
        kind => json!({
            "table_id": id,
            "table_type": match kind {
                Kind::View => "VIEW",
                Kind::MaterializedView => "MATERIALIZED_VIEW",
                _ if entry.is_managed => "MANAGED",
                _ => "EXTERNAL",
            },
            "data_source_format": kind.stores_rows().then_some("DELTA"),
            "columns": columns,
            "storage_location": entry.location,
            "view_definition": entry.definition,
        }),
    };
    let above = entry.name.split_last().map_or(&[][..], |(_, above)| above);
    let full_name = FullName(entry.name.iter().filter_map(|part| Name::new(part).ok()).collect()).plain();
    // The metastore keeps no times. Polars needs their keys all the same.
    let common = json!({
        "name": entry.name.last(), "catalog_name": above.first(), "schema_name": above.get(1), "full_name": full_name,
        "owner": entry.owner, "comment": entry.comment, "properties": entry.properties,
        "created_at": null, "created_by": null, "updated_at": null, "updated_by": null,
    });
    [common, own]
        .into_iter()
        .flat_map(|part| if let Value::Object(fields) = part { fields } else { Default::default() })
        .collect()
}

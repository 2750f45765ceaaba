//! Columns in Iceberg's types. Iceberg finds a column in a file by its id, so every field gets one.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use lakewarden_engine::sql_type;
use lakewarden_policies::{ErrorClass, Result};
use serde_json::{Value, json};

pub(crate) struct Columns {
    /// As data files are written.
    pub(crate) arrow: SchemaRef,
    /// As a table's metadata holds them.
    pub(crate) json: Value,
    pub(crate) last_id: i32,
}

impl Columns {
    pub(crate) fn of(schema: &Schema) -> Result<Self> {
        let mut ids = Ids(0);
        let (fields, json) = ids.fields(schema.fields()).map_err(|Unheld { column, data_type }| {
            ErrorClass::UnsupportedStatement.error(format_args!(
                "Iceberg cannot hold the type {data_type} of the column {column}. Read a view that casts it or leaves it out."
            ))
        })?;
        let json = json!({"type": "struct", "schema-id": 0, "fields": json});
        Ok(Self { arrow: Schema::new(fields).into(), json, last_id: ids.0 })
    }
}

struct Unheld {
    column: String,
    data_type: String,
}

/// The last id that was given.
struct Ids(i32);

fn numbered(id: i32, name: &str, data_type: DataType, nullable: bool) -> Field {
    Field::new(name, data_type, nullable)
        .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]))
}

impl Ids {
    fn next(&mut self) -> i32 {
        self.0 += 1;
        self.0
    }

    /// Every field is optional, since a mask can make any of them NULL.
    fn fields(&mut self, fields: &Fields) -> Result<(Fields, Vec<Value>), Unheld> {
        let ids: Vec<_> = fields.iter().map(|_| self.next()).collect();
        let (mut arrow, mut json) = (Vec::new(), Vec::new());
        for (field, id) in fields.iter().zip(ids) {
            let (data_type, spelled) = self.convert(field.data_type()).map_err(|mut unheld| {
                unheld.column =
                    [field.name(), &unheld.column].map(String::as_str).join(".").trim_end_matches('.').to_owned();
                unheld
            })?;
            arrow.push(numbered(id, field.name(), data_type, true));
            json.push(json!({"id": id, "name": field.name(), "required": false, "type": spelled}));
        }
        Ok((arrow.into(), json))
    }

    fn convert(&mut self, data_type: &DataType) -> Result<(DataType, Value), Unheld> {
        use DataType::*;
        let unheld = || Unheld { column: String::new(), data_type: sql_type(data_type).to_uppercase() };
        let (arrow, name) = match data_type {
            Boolean => (Boolean, "boolean"),
            Int8 | Int16 | Int32 | UInt8 | UInt16 => (Int32, "int"),
            Int64 | UInt32 | UInt64 => (Int64, "long"),
            Float32 => (Float32, "float"),
            Float64 => (Float64, "double"),
            Utf8 | LargeUtf8 | Utf8View => (Utf8, "string"),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => (Binary, "binary"),
            Date32 => (Date32, "date"),
            Timestamp(TimeUnit::Nanosecond, _) => return Err(unheld()),
            Timestamp(_, None) => (Timestamp(TimeUnit::Microsecond, None), "timestamp"),
            Timestamp(_, Some(_)) => (Timestamp(TimeUnit::Microsecond, Some("+00:00".into())), "timestamptz"),
            Decimal32(digits, scale @ 0..) | Decimal64(digits, scale @ 0..) | Decimal128(digits, scale @ 0..) => {
                return Ok((Decimal128(*digits, *scale), format!("decimal({digits}, {scale})").into()));
            }
            Dictionary(_, values) => return self.convert(values),
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                let id = self.next();
                let (arrow, json) = self.convert(element.data_type())?;
                let json = json!({"type": "list", "element-id": id, "element": json, "element-required": false});
                return Ok((List(numbered(id, "element", arrow, true).into()), json));
            }
            Map(entries, is_sorted) => {
                let Struct(pair) = entries.data_type() else { return Err(unheld()) };
                let [key, value] = &pair[..] else { return Err(unheld()) };
                let (key_id, value_id) = (self.next(), self.next());
                let (key, value) = (self.convert(key.data_type())?, self.convert(value.data_type())?);
                let json = json!({
                    "type": "map", "key-id": key_id, "key": key.1, "value-id": value_id, "value": value.1, "value-required": false,
                });
                let pair = vec![numbered(key_id, "key", key.0, false), numbered(value_id, "value", value.0, true)];
                return Ok((Map(Arc::new(Field::new_struct("key_value", pair, false)), *is_sorted), json));
            }
            Struct(fields) if !fields.is_empty() && sql_type(data_type) != "variant" => {
                let (arrow, json) = self.fields(fields)?;
                return Ok((Struct(arrow), json!({"type": "struct", "fields": json})));
            }
            _ => return Err(unheld()),
        };
        Ok((arrow, name.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_fields_are_numbered_after_their_level() {
        let tags = Field::new_list("tags", Field::new("item", DataType::Int8, false), true);
        let columns = Columns::of(&Schema::new(vec![tags, Field::new("name", DataType::Utf8View, false)])).unwrap();
        let list = json!({"type": "list", "element-id": 3, "element": "int", "element-required": false});
        let fields = json!([
            {"id": 1, "name": "tags", "required": false, "type": list},
            {"id": 2, "name": "name", "required": false, "type": "string"},
        ]);
        assert_eq!((&columns.json["fields"], columns.last_id), (&fields, 3));
    }

    #[test]
    fn a_type_that_iceberg_lacks_is_refused_with_its_column() {
        let shift = Field::new_struct(
            "shift",
            vec![Field::new("length", DataType::Duration(TimeUnit::Microsecond), true)],
            true,
        );
        let message = Columns::of(&Schema::new(vec![shift])).err().unwrap().message;
        assert!(message.contains("the type INTERVAL of the column shift.length."), "{message}");
    }
}

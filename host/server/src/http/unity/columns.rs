//! The columns of a new table or view, and the parameters of a new function.

use datafusion::arrow::datatypes::DataType;
use lakewarden_policies::{Result, bail};
use lakewarden_sql::{arrow_type, parse_column_type};
use serde_json::Value;

use super::describe::type_name;
use super::fields::Fields;

pub(super) struct Column {
    pub(super) name: String,
    pub(super) data_type: String,
    /// Set for a `CHAR` or `VARCHAR`, whose `data_type` has lost its length.
    pub(super) declared_type: Option<String>,
    pub(super) comment: Option<String>,
    pub(super) nullable: bool,
    pub(super) partition_index: Option<usize>,
    position: Option<usize>,
}

/// As [`parse_column_type`], if `name` is the API's name for the type.
pub(super) fn checked_type(text: &str, name: Option<String>) -> Result<(String, Option<String>)> {
    let (plain, declared) = parse_column_type(text)?;
    let own = type_name(&plain);
    if name.is_some_and(|name| name != own && !(name == "CHAR" && own == "STRING")) {
        bail!(InvalidArgument, "The type {plain} has the name {own}, and the request gives it another.");
    }
    Ok((plain, declared))
}

impl Column {
    /// In the order of their positions.
    pub(super) fn list(all: Option<Vec<Fields>>) -> Result<Vec<Self>> {
        let mut columns = all.into_iter().flatten().map(Self::read).collect::<Result<Vec<_>>>()?;
        columns.sort_by_key(|column| column.position);
        Ok(columns)
    }

    fn read(mut fields: Fields) -> Result<Self> {
        let name = fields.required("name")?;
        let (data_type, declared_type) =
            checked_type(&fields.required::<String>("type_text")?, fields.optional("type_name")?)?;
        let mut column = Self {
            name,
            data_type,
            declared_type,
            comment: fields.optional("comment")?,
            nullable: fields.optional("nullable")?.unwrap_or(true),
            partition_index: fields.optional("partition_index")?,
            position: fields.optional("position")?,
        };
        // Clients send 0 for digits that they have not set.
        let (precision, scale) = match arrow_type(&column.data_type)? {
            DataType::Decimal128(precision, scale) => (precision, scale),
            _ => (0, 0),
        };
        fields.only("type_precision", &[precision, 0])?;
        fields.only("type_scale", &[scale, 0])?;
        fields.only("parameter_mode", &["IN"])?;
        fields.only("parameter_type", &["PARAM"])?;
        if let Some(text) = fields.optional::<String>("type_json")? {
            column.read_spark_field(&serde_json::from_str(&text).unwrap_or_default())?;
        }
        fields.finish().map(|()| column)
    }

    /// It repeats the column in Spark's form, whose metadata can ask for a default, a generated value or a length.
    fn read_spark_field(&mut self, field: &Value) -> Result<()> {
        let simple = field.get("type").and_then(Value::as_str).and_then(|name| arrow_type(name).ok());
        if simple.is_some_and(|simple| arrow_type(&self.data_type).is_ok_and(|own| own != simple)) {
            bail!(InvalidArgument, "The type_json of {} has another type than its type_text.", self.name);
        }
        self.nullable &= field.get("nullable").and_then(Value::as_bool).unwrap_or(true);
        for (key, value) in field.get("metadata").and_then(Value::as_object).into_iter().flatten() {
            match (key.as_str(), value.as_str()) {
                ("comment", Some(comment)) => self.comment = self.comment.take().or_else(|| Some(comment.to_owned())),
                ("__CHAR_VARCHAR_TYPE_STRING", Some(text)) if arrow_type(text)? == arrow_type(&self.data_type)? => {
                    (self.data_type, self.declared_type) = checked_type(text, None)?;
                }
                _ => bail!(
                    UnsupportedStatement,
                    "The metadata {key:?} in the type_json of {} is not supported.",
                    self.name
                ),
            }
        }
        Ok(())
    }

    pub(super) fn record(&self) -> lakewarden_policies::Column {
        let mut column = lakewarden_policies::Column::new(self.name.clone(), self.data_type.clone());
        (column.nullable, column.comment) = (self.nullable, self.comment.clone());
        column
    }
}

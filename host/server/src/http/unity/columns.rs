//! The columns of a new table or view, and the parameters of a new function.

use datafusion::arrow::datatypes::DataType;
use lakewarden_policies::sql::backticked;
use lakewarden_policies::{Result, bail};
use lakewarden_sql::{arrow_type, sql_type};
use serde_json::Value;

use super::describe::type_name;
use super::fields::Fields;
use super::sql::clause;

pub(super) struct Column {
    pub(super) name: String,
    /// In SQL.
    pub(super) data_type: String,
    pub(super) comment: Option<String>,
    pub(super) nullable: bool,
    pub(super) partition_index: Option<usize>,
    position: Option<usize>,
}

/// A type as it goes into a statement, if `name` is the API's name for it.
pub(super) fn checked_type(text: &str, name: Option<String>) -> Result<String> {
    let plain = sql_type(&arrow_type(text)?);
    let own = type_name(&plain);
    if name.is_some_and(|name| name != own && !(name == "CHAR" && own == "STRING")) {
        bail!(InvalidArgument, "The type {plain} has the name {own}, and the request gives it another.");
    }
    // Arrow's type has lost the length of a CHAR or VARCHAR.
    let has_length = text.to_lowercase().contains("char") && !text.contains(['-', '/', ';']);
    Ok(if has_length { text.to_owned() } else { plain })
}

impl Column {
    /// In the order of their positions.
    pub(super) fn list(all: Option<Vec<Fields>>) -> Result<Vec<Self>> {
        let mut columns = all.into_iter().flatten().map(Self::read).collect::<Result<Vec<_>>>()?;
        columns.sort_by_key(|column| column.position);
        Ok(columns)
    }

    fn read(mut fields: Fields) -> Result<Self> {
        let mut column = Self {
            name: fields.required("name")?,
            data_type: checked_type(&fields.required::<String>("type_text")?, fields.optional("type_name")?)?,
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
                    self.data_type = checked_type(text, None)?;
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

    pub(super) fn declaration(&self) -> String {
        let not_null = if self.nullable { "" } else { " NOT NULL" };
        format!("{} {}{not_null}{}", backticked(&self.name), self.data_type, clause("COMMENT", &self.comment))
    }
}

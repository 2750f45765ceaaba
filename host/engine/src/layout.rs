//! The columns and partitions with which a table can be stored.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::Schema;
use lakewarden_catalog::require_distinct;
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_policies::*;
use lakewarden_sql::schema_of;

/// A mark in the Delta log. It names the table's list of loaded files, so that rows and list change in one commit.
pub(crate) const LOADED_FILES: &str = "lakewarden.copy-into";

/// With the columns' comments and declared lengths, as other readers and writers of the table expect them.
pub(crate) fn delta_schema(columns: &[Column], declared_types: &BTreeMap<String, String>) -> Result<Schema> {
    let plain = schema_of(columns)?;
    let fields = plain.fields().iter().zip(columns).map(|(field, column)| {
        let metadata = [("comment", column.comment.as_ref()), (DECLARED_TYPE, declared_types.get(&column.name))];
        let metadata = metadata.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone())));
        (**field).clone().with_metadata(metadata.collect())
    });
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn require_storable(columns: &[Column]) -> Result<()> {
    require_distinct(columns.iter().map(|column| column.name.as_str()))?;
    for Column { name, data_type, .. } in columns {
        let mut types = data_type.split(['<', '>', ',']).filter_map(|part| part.rsplit(':').next());

        if let Some(unstorable) = types.find(|part| matches!(*part, "void" | "interval" | "time")) {
            bail!(
                InvalidArgument,
                "Delta cannot store the column {name}, of type {unstorable}. CAST it to another type."
            );
        }
    }
    Ok(())
}

pub(crate) fn partition_columns(columns: &[Column], names: &[Name]) -> Result<Vec<String>> {
    require_distinct(names.iter().map(Name::as_str))?;
    if !names.is_empty() && names.len() >= columns.len() {
        bail!(InvalidArgument, "A table needs at least one column that it is not partitioned by.");
    }
    let declared = |name: &Name| match columns.iter().find(|column| name.is(&column.name)) {
        Some(column) if column.data_type == "binary" => {
            bail!(UnsupportedStatement, "A table cannot be partitioned by the binary column {name}.")
        }
        Some(column)
            if ["array", "map", "struct", "variant"].iter().any(|nested| column.data_type.starts_with(nested)) =>
        {
            bail!(UnsupportedStatement, "A table cannot be partitioned by the nested column {name}.")
        }
        Some(column) => Ok(column.name.clone()),
        None => bail!(NotFound("COLUMN"), "PARTITIONED BY names {name}, which is not a column of the table."),
    };
    names.iter().map(declared).collect()
}

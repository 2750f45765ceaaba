//! A table that holds the rows of a test, in place of its own.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::*;
use lakewarden_policy_files::TestRows;
use lakewarden_sql::schema_of;

/// A table that holds only the rows given for it. Columns that a row leaves out are NULL.
pub(crate) fn fixture_table(table: &Securable, given: &TestRows) -> Result<Arc<dyn TableProvider>> {
    let fields = schema_of(&table.columns)?.fields;
    let schema =
        Arc::new(Schema::new(fields.iter().map(|field| (**field).clone().with_nullable(true)).collect::<Vec<_>>()));
    let decode = |rows: &Vec<serde_json::Value>| {
        let reader = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true).with_strict_mode(true);
        let mut decoder = reader.with_batch_size(rows.len()).build_decoder()?;
        decoder.serialize(rows).and_then(|()| decoder.flush())
    };
    let batch = given.get(&table.id).map(decode).transpose().map_err(|error| {
        ErrorClass::InvalidArgument.error(format_args!("The rows given for {table} do not fit its columns: {error}"))
    })?;
    Ok(Arc::new(MemTable::try_new(schema.clone(), vec![batch.flatten().into_iter().collect()]).map_err(explain_error)?))
}
